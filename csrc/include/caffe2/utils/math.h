// The common functions of caffe2::math. Each takes whatever template arguments its era's callers
// wrote, and reads the types from its operands.
#pragma once

#include <cmath>

#include "caffe2/core/context_gpu.h"
#include "caffe2/core/tensor.h"
#include "caffe2/utils/conversions.h"
#include "caffe2/utils/math_matrices.h"

#ifdef OPREGISTRY_WITH_EIGEN
#include "caffe2/utils/eigen_utils.h"
#endif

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
    opregistry::for_each_index(*c, n, 1, [=] OPREGISTRY_BOTH(int64_t i) { y[i] = value; });
  }
  static void scale(int64_t n, Factor<T> a, const T* x, bool add, T* y, Context* c) {
    opregistry::for_each_index(*c, n, 1, [=] OPREGISTRY_BOTH(int64_t i) {
      y[i] = T(add ? a() * x[i] + y[i] : a() * x[i]);
    });
  }
  static void dot(int64_t n, const T* a, const T* b, T* y, Context* c) {
    opregistry::sum_over_indices(
        *c, n, y, [=] OPREGISTRY_BOTH(int64_t i) { return b ? a[i] * b[i] : +a[i]; });
  }
  template <class Formula>
  static void map(int64_t n, const T* a, const T* b, T* y, Context* c, Formula formula) {
    opregistry::for_each_index(*c, n, 4,
                               [=] OPREGISTRY_BOTH(int64_t i) { y[i] = T(formula(a[i], b[i])); });
  }
  static void blend(int64_t n, Factor<T> a, const T* x, Factor<T> b, T* y, Context* c) {
    opregistry::for_each_index(
        *c, n, 1, [=] OPREGISTRY_BOTH(int64_t i) { y[i] = T(a() * x[i] + b() * y[i]); });
  }
  // Of `lines` runs of `length` elements, which start `apart` and whose elements lie `step` apart.
  static void extreme(int64_t lines, int64_t apart, int64_t length, int64_t step, bool least,
                      const T* x, T* y, Context* c) {
    opregistry::for_each_index(*c, lines, length, [=] OPREGISTRY_BOTH(int64_t line) {
      T best = length ? x[line * apart] : T(0);
      for (int64_t i = 1; i < length; ++i) {
        const T value = x[line * apart + i * step];
        if (least ? value < best : value > best) best = value;
      }
      y[line] = best;
    });
  }
  static void select(int64_t n, int64_t d, const T* x, const int* index, T* y, Context* c) {
    opregistry::for_each_index(*c, n, 1,
                               [=] OPREGISTRY_BOTH(int64_t i) { y[i] = x[i * d + index[i]]; });
  }
  template <class Distribution>
  static void draw(int64_t n, Distribution distribution, T* y, Context* c) {
    vector<T> values(n);
    for (T& value : values) value = T(distribution(c->RandGenerator()));
    c->CopyFromCPU(n, values.data(), y);
  }
};

struct AtLeast {
  float least;
  template <class T>
  OPREGISTRY_BOTH T operator()(T x, T) const {
    return x < T(least) ? T(least) : x;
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
OPREGISTRY_UNARY(InvSqrt, 1 / std::sqrt(a))
OPREGISTRY_UNARY(Rsqrt, 1 / std::sqrt(a))
OPREGISTRY_UNARY(Inv, 1 / a)
OPREGISTRY_UNARY(Cube, (a * a * a))
OPREGISTRY_UNARY(Sign, (a > 0) - (a < 0))
OPREGISTRY_BINARY(ElemwiseMax, a < b ? b : a)
OPREGISTRY_BINARY(Max, a < b ? b : a)
OPREGISTRY_BINARY(Min, b < a ? b : a)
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

OPREGISTRY_MATH Axpby(int64_t n, detail::Given<detail::Factor<T>> alpha, const T* x,
                      detail::Given<detail::Factor<T>> beta, T* y, Context* c) {
  detail::Loops<T, Context>::blend(n, alpha, x, beta, y, c);
}
OPREGISTRY_MATH Maximum(int64_t n, float least, const T* x, T* y, Context* c) {
  detail::Loops<T, Context>::map(n, x, x, y, c, detail::AtLeast{least});
}
OPREGISTRY_MATH RowwiseMax(int64_t n, int64_t d, const T* x, T* y, Context* c) {
  detail::Loops<T, Context>::extreme(n, d, d, 1, false, x, y, c);
}
OPREGISTRY_MATH ColwiseMax(int64_t n, int64_t d, const T* x, T* y, Context* c) {
  detail::Loops<T, Context>::extreme(d, 1, n, d, false, x, y, c);
}
OPREGISTRY_MATH ReduceMax(int64_t n, const T* x, T* y, TensorBase* /*scratch*/, Context* c) {
  detail::Loops<T, Context>::extreme(1, 0, n, 1, false, x, y, c);
}
OPREGISTRY_MATH ReduceMin(int64_t n, const T* x, T* y, TensorBase* /*scratch*/, Context* c) {
  detail::Loops<T, Context>::extreme(1, 0, n, 1, true, x, y, c);
}
OPREGISTRY_MATH Select(int64_t n, int64_t d, const T* x, const int* index, T* y, Context* c) {
  detail::Loops<T, Context>::select(n, d, x, index, y, c);
}
OPREGISTRY_MATH RandUniform(int64_t n, detail::Given<T> low, detail::Given<T> high, T* y,
                            Context* c) {
  using Uniform = std::conditional_t<std::is_integral_v<T>, std::uniform_int_distribution<int64_t>,
                                     std::uniform_real_distribution<double>>;
  detail::Loops<T, Context>::draw(n, Uniform(low, high), y, c);
}
OPREGISTRY_MATH RandGaussian(int64_t n, detail::Given<T> mean, detail::Given<T> deviation, T* y,
                             Context* c) {
  detail::Loops<T, Context>::draw(n, std::normal_distribution<double>(mean, deviation), y, c);
}

template <class T>
OPREGISTRY_BOTH constexpr T DivUp(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
OPREGISTRY_BOTH constexpr T divUp(T a, T b) {
  return DivUp(a, b);
}

#undef OPREGISTRY_MATH
#undef OPREGISTRY_FORMULA
#undef OPREGISTRY_UNARY
#undef OPREGISTRY_BINARY

}  // namespace caffe2::math
