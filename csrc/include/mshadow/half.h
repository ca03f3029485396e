// mshadow's half type. With any other number it gives a half, rounded at each step.
#pragma once

#include <type_traits>

#include "opregistry/half.h"

#define MSHADOW_XINLINE OPREGISTRY_INLINE

namespace mshadow::half {

struct half_t {
  half_t() = default;
  MSHADOW_XINLINE half_t(float value) : half_(opregistry::Half(value).bits) {}

  // Reductions keep their totals in volatile variables.
  MSHADOW_XINLINE operator float() const volatile {
    return opregistry::bit_cast<opregistry::Half>(uint16_t{half_});
  }
  template <class Other, class = std::enable_if_t<std::is_convertible_v<const Other&, float>>>
  MSHADOW_XINLINE half_t operator=(const Other& other) volatile {
    const half_t value(static_cast<float>(other));
    return half_ = value.half_, value;
  }
  MSHADOW_XINLINE half_t operator-() const volatile { return -float(*this); }

  uint16_t half_;
};

template <class T>
constexpr bool is_half = std::is_same_v<std::decay_t<T>, half_t>;
template <class T>
constexpr bool is_number = is_half<T> || std::is_arithmetic_v<std::decay_t<T>>;
// A half and a float give a float, so that the result may stand beside a plain 0 in a conditional.
template <class A, class B>
using IfEitherIsHalf = std::enable_if_t<
    (is_half<A> && is_number<B>) || (is_number<A> && is_half<B>),
    std::conditional_t<std::is_floating_point_v<A> || std::is_floating_point_v<B>, float, half_t>>;

#define OPREGISTRY_HALF_OPERATOR(op)                                                \
  template <class A, class B>                                                       \
  MSHADOW_XINLINE IfEitherIsHalf<A, B> operator op(const A& a, const B& b) {        \
    return float(a) op float(b);                                                    \
  }                                                                                 \
  template <class A, class B, class = std::enable_if_t<is_half<A> && is_number<B>>> \
  MSHADOW_XINLINE half_t operator op## = (A & a, const B& b) {                      \
    const half_t result = float(a) op float(b);                                     \
    return a.half_ = result.half_, result;                                          \
  }
OPREGISTRY_HALF_OPERATOR(+)
OPREGISTRY_HALF_OPERATOR(-)
OPREGISTRY_HALF_OPERATOR(*)
OPREGISTRY_HALF_OPERATOR(/)
#undef OPREGISTRY_HALF_OPERATOR

}  // namespace mshadow::half
