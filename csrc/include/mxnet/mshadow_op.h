// The functions that F<> and op_with_req apply to each element. As in MXNet, the gradients of
// sigmoid, tanh, softrelu, square_root and elu take the function's output.
#pragma once

#include <cmath>

#include "mxnet/tuple.h"

namespace mxnet::op::mshadow_op {

using mshadow::op::div;
using mshadow::op::identity;
using mshadow::op::minus;
using mshadow::op::mul;
using mshadow::op::plus;
using mshadow::op::right;
using mshadow::red::sum;

#define OPREGISTRY_UNARY(Name, expression)               \
  struct Name {                                          \
    template <class T, class Real = opregistry::Wide<T>> \
    MSHADOW_XINLINE static T Map(T value) {              \
      [[maybe_unused]] const Real a = value;             \
      return T(expression);                              \
    }                                                    \
  };
#define OPREGISTRY_BINARY(Name, expression)                   \
  struct Name {                                               \
    template <class T, class Real = opregistry::Wide<T>>      \
    MSHADOW_XINLINE static T Map(T a, [[maybe_unused]] T b) { \
      return T(expression);                                   \
    }                                                         \
  };

OPREGISTRY_UNARY(negation, -a)
OPREGISTRY_UNARY(reciprocal, 1 / a)
OPREGISTRY_UNARY(identity_grad, 1)
OPREGISTRY_UNARY(sigmoid, 1 / (1 + std::exp(-a)))
OPREGISTRY_UNARY(sigmoid_grad, a * (1 - a))
OPREGISTRY_UNARY(relu, a != a || a > 0 ? a : 0)
OPREGISTRY_UNARY(relu_grad, a > 0)
OPREGISTRY_UNARY(tanh, std::tanh(a))
OPREGISTRY_UNARY(tanh_grad, 1 - a * a)
OPREGISTRY_UNARY(softrelu, a > 20 ? a : std::log1p(std::exp(a)))
OPREGISTRY_UNARY(softrelu_grad, -std::expm1(-a))
OPREGISTRY_UNARY(exp, std::exp(a))
OPREGISTRY_UNARY(expm1, std::expm1(a))
OPREGISTRY_UNARY(log, std::log(a))
OPREGISTRY_UNARY(log_grad, 1 / a)
OPREGISTRY_UNARY(log1p, std::log1p(a))
OPREGISTRY_UNARY(log2, std::log2(a))
OPREGISTRY_UNARY(log10, std::log10(a))
OPREGISTRY_UNARY(sin, std::sin(a))
OPREGISTRY_UNARY(cos, std::cos(a))
OPREGISTRY_UNARY(tan, std::tan(a))
OPREGISTRY_UNARY(arcsin, std::asin(a))
OPREGISTRY_UNARY(arccos, std::acos(a))
OPREGISTRY_UNARY(arctan, std::atan(a))
OPREGISTRY_UNARY(square, (a * a))
OPREGISTRY_UNARY(square_grad, 2 * a)
OPREGISTRY_UNARY(square_root, std::sqrt(a))
OPREGISTRY_UNARY(square_root_grad, Real(0.5) / a)
OPREGISTRY_UNARY(reciprocal_square_root, 1 / std::sqrt(a))
OPREGISTRY_UNARY(abs, std::abs(a))
OPREGISTRY_UNARY(sign, (a > 0) - (a < 0))
OPREGISTRY_UNARY(sign_grad, 0)
OPREGISTRY_UNARY(round, std::round(a))
OPREGISTRY_UNARY(floor, std::floor(a))
OPREGISTRY_UNARY(ceil, std::ceil(a))
OPREGISTRY_UNARY(trunc, std::trunc(a))

OPREGISTRY_BINARY(power, std::pow(Real(a), Real(b)))
OPREGISTRY_BINARY(power_grad, std::pow(Real(a), Real(b) - 1) * Real(b))
OPREGISTRY_BINARY(maximum, a != a || a > b ? a : b)
OPREGISTRY_BINARY(minimum, a != a || a < b ? a : b)
OPREGISTRY_BINARY(eq, a == b)
OPREGISTRY_BINARY(ne, a != b)
OPREGISTRY_BINARY(gt, a > b)
OPREGISTRY_BINARY(ge, a >= b)
OPREGISTRY_BINARY(lt, a < b)
OPREGISTRY_BINARY(le, a <= b)
OPREGISTRY_BINARY(threshold, a < b)
OPREGISTRY_BINARY(left, a)
OPREGISTRY_BINARY(rminus, b - a)
OPREGISTRY_BINARY(rdiv, b / a)
OPREGISTRY_BINARY(xelu, a > T(0) ? a : T(a * b))
OPREGISTRY_BINARY(xelu_grad, a > T(0) ? T(1) : b)
OPREGISTRY_BINARY(elu, a > T(0) ? Real(a) : Real(b) * std::expm1(Real(a)))
OPREGISTRY_BINARY(elu_grad, a > T(0) ? T(1) : T(a + b))
OPREGISTRY_BINARY(hypot, std::hypot(Real(a), Real(b)))

#undef OPREGISTRY_UNARY
#undef OPREGISTRY_BINARY

struct identity_with_cast {
  template <class To, class From>
  MSHADOW_XINLINE static void Map(index_t i, To* out, const From* in) {
    out[i] = To(in[i]);
  }
};

struct clip {
  template <class T>
  MSHADOW_XINLINE static T Map(T x, T low, T high) {
    return x > high ? high : x < low ? low : x;
  }
  template <class T>
  MSHADOW_XINLINE static T Map(T x, T bound) {
    return Map(x, T(-bound), bound);
  }
};

}  // namespace mxnet::op::mshadow_op
