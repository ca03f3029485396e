// The common functions of caffe2::math, as plain loops. Each takes whatever template arguments its
// era's callers wrote, and reads the types from its operands.
#pragma once

#include <cmath>

#include "caffe2/core/context_gpu.h"
#include "caffe2/core/tensor.h"

enum CBLAS_TRANSPOSE { CblasNoTrans = 111, CblasTrans = 112 };

namespace caffe2::math {
namespace detail {

// A factor that was given by value, or that lies on the device.
template <class T>
struct Factor {
  Factor(double value) : value(value) {}
  template <class Pointer, class = std::enable_if_t<std::is_pointer_v<Pointer>>>
  Factor(Pointer pointer) : pointer(pointer) {}
  OPREGISTRY_BOTH opregistry::Wide<T> operator()() const {
    return pointer ? opregistry::Wide<T>(*pointer) : value;
  }

  opregistry::Wide<T> value = 0;
  const T* pointer = nullptr;
};

template <class T>
using Given = std::common_type_t<T>;

// The loops stand apart, because nvcc takes no lambda in a function whose parameter pack comes
// first.
template <class T, class Context>
struct Loops {
  static void set(int64_t n, T value, T* y, Context* c) {
    opregistry::for_each_index(*c, n, [=] OPREGISTRY_BOTH(int64_t i) { y[i] = value; });
  }
  static void scale(int64_t n, Factor<T> a, const T* x, bool add, T* y, Context* c) {
    opregistry::for_each_index(
        *c, n, [=] OPREGISTRY_BOTH(int64_t i) { y[i] = T(add ? a() * x[i] + y[i] : a() * x[i]); });
  }
  static void dot(int64_t n, const T* a, const T* b, T* y, Context* c) {
    opregistry::sum_over_indices(
        *c, n, y, [=] OPREGISTRY_BOTH(int64_t i) { return b ? a[i] * b[i] : +a[i]; });
  }
  template <class Formula>
  static void map(int64_t n, const T* a, const T* b, T* y, Context* c, Formula formula) {
    opregistry::for_each_index(*c, n,
                               [=] OPREGISTRY_BOTH(int64_t i) { y[i] = T(formula(a[i], b[i])); });
  }
  static void multiply(bool flip_a, bool flip_b, int64_t m, int64_t n, int64_t k, float alpha,
                       const T* a, const T* b, float beta, T* y, Context* c) {
    opregistry::for_each_index(*c, m * n, [=] OPREGISTRY_BOTH(int64_t at) {
      const int64_t i = at / n, j = at % n;
      opregistry::Wide<T> total = 0;
      for (int64_t d = 0; d < k; ++d)
        total += a[flip_a ? d * m + i : i * k + d] * b[flip_b ? j * k + d : d * n + j];
      y[at] = T(beta == 0 ? alpha * total : alpha * total + beta * y[at]);
    });
  }
};

struct Power {
  float exponent;
  template <class T>
  OPREGISTRY_BOTH T operator()(T x, T) const {
    return std::pow(x, T(exponent));
  }
};

}  // namespace detail

#define OPREGISTRY_MATH                       \
  template <class..., class T, class Context> \
  void
#define OPREGISTRY_FORMULA(Name, expression)                           \
  namespace detail {                                                   \
  struct Name {                                                        \
    template <class T>                                                 \
    OPREGISTRY_BOTH auto operator()(T a, [[maybe_unused]] T b) const { \
      return expression;                                               \
    }                                                                  \
  };                                                                   \
  }
#define OPREGISTRY_UNARY(Name, expression)                         \
  OPREGISTRY_FORMULA(Name, expression)                             \
  OPREGISTRY_MATH Name(int64_t n, const T* x, T* y, Context* c) {  \
    detail::Loops<T, Context>::map(n, x, x, y, c, detail::Name{}); \
  }
#define OPREGISTRY_BINARY(Name, expression)                                   \
  OPREGISTRY_FORMULA(Name, expression)                                        \
  OPREGISTRY_MATH Name(int64_t n, const T* a, const T* b, T* y, Context* c) { \
    detail::Loops<T, Context>::map(n, a, b, y, c, detail::Name{});            \
  }

OPREGISTRY_UNARY(Abs, std::abs(a))
OPREGISTRY_UNARY(Neg, -a)
OPREGISTRY_UNARY(Sqr, (a * a))
OPREGISTRY_UNARY(Sqrt, std::sqrt(a))
OPREGISTRY_UNARY(Exp, std::exp(a))
OPREGISTRY_UNARY(Log, std::log(a))
OPREGISTRY_UNARY(Sin, std::sin(a))
OPREGISTRY_UNARY(Cos, std::cos(a))
OPREGISTRY_UNARY(Tanh, std::tanh(a))
OPREGISTRY_BINARY(Add, a + b)
OPREGISTRY_BINARY(Sub, a - b)
OPREGISTRY_BINARY(Mul, (a * b))
OPREGISTRY_BINARY(Div, a / b)

OPREGISTRY_MATH Set(int64_t n, detail::Given<T> value, T* y, Context* c) {
  detail::Loops<T, Context>::set(n, value, y, c);
}
OPREGISTRY_MATH Scale(int64_t n, detail::Given<detail::Factor<T>> alpha, const T* x, T* y,
                      Context* c) {
  detail::Loops<T, Context>::scale(n, alpha, x, false, y, c);
}
OPREGISTRY_MATH Axpy(int64_t n, detail::Given<detail::Factor<T>> alpha, const T* x, T* y,
                     Context* c) {
  detail::Loops<T, Context>::scale(n, alpha, x, true, y, c);
}
OPREGISTRY_MATH Powx(int64_t n, const T* x, float exponent, T* y, Context* c) {
  detail::Loops<T, Context>::map(n, x, x, y, c, detail::Power{exponent});
}
OPREGISTRY_MATH Dot(int64_t n, const T* a, const T* b, T* y, Context* c) {
  detail::Loops<T, Context>::dot(n, a, b, y, c);
}
OPREGISTRY_MATH Sum(int64_t n, const T* x, T* y, Context* c, TensorBase* /*scratch*/ = nullptr) {
  detail::Loops<T, Context>::dot(n, x, nullptr, y, c);
}
OPREGISTRY_MATH SumSqr(int64_t n, const T* x, T* y, Context* c, TensorBase* /*scratch*/ = nullptr) {
  detail::Loops<T, Context>::dot(n, x, x, y, c);
}
OPREGISTRY_MATH CopyVector(int64_t n, const T* x, T* y, Context* c) { c->CopySameDevice(n, x, y); }

OPREGISTRY_MATH Gemm(CBLAS_TRANSPOSE flip_a, CBLAS_TRANSPOSE flip_b, int64_t m, int64_t n,
                     int64_t k, float alpha, const T* a, const T* b, float beta, T* y, Context* c) {
  detail::Loops<T, Context>::multiply(flip_a == CblasTrans, flip_b == CblasTrans, m, n, k, alpha, a,
                                      b, beta, y, c);
}

OPREGISTRY_MATH Gemv(CBLAS_TRANSPOSE flip, int64_t m, int64_t n, float alpha, const T* a,
                     const T* x, float beta, T* y, Context* c) {
  const bool flips = flip == CblasTrans;
  detail::Loops<T, Context>::multiply(flips, false, flips ? n : m, 1, flips ? m : n, alpha, a, x,
                                      beta, y, c);
}

#undef OPREGISTRY_MATH
#undef OPREGISTRY_FORMULA
#undef OPREGISTRY_UNARY
#undef OPREGISTRY_BINARY

}  // namespace caffe2::math
