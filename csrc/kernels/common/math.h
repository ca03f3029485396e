// Arithmetic that reads the same on a CUDA scalar and on a CPU vector, so that each formula is
// written once. V is float, double, or one of the compiler's vectors of them.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "opregistry/half.h"

namespace opregistry::kernels {

template <class Integer>
OPREGISTRY_INLINE constexpr Integer ceil_div(Integer a, std::common_type_t<Integer> b) {
  return (a + b - 1) / b;
}

template <class Integer>
OPREGISTRY_INLINE constexpr Integer round_up(Integer a, std::common_type_t<Integer> b) {
  return ceil_div(a, b) * b;
}

template <class V, class = void>
struct LaneTraits {
  using Lane = V;
  using Bits = std::conditional_t<sizeof(V) == 8, uint64_t, uint32_t>;
};

#ifndef __CUDACC__
template <class V>
struct LaneTraits<V, std::void_t<decltype(std::declval<V>()[0])>> {
  using Lane = std::decay_t<decltype(std::declval<V>()[0])>;
  typedef typename LaneTraits<Lane>::Bits Bits __attribute__((vector_size(sizeof(V))));
};
#endif

template <class V>
using Lane = typename LaneTraits<V>::Lane;
template <class V>
using Bits = typename LaneTraits<V>::Bits;

template <class V, class Number>
OPREGISTRY_INLINE V splat(Number value) {
  return static_cast<Lane<V>>(value) - V{};  // subtracting zero is free, adding it is not
}

namespace math {

template <class V>
struct Format {
  using Word = Bits<Lane<V>>;
  static constexpr bool kDouble = sizeof(Word) == 8;
  static constexpr int kMantissa = kDouble ? 52 : 23;
  static constexpr int kBias = kDouble ? 1023 : 127;
  static constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
  static constexpr Word kOne = Word{kBias} << kMantissa;
  static constexpr Word kRootHalf = Word(kDouble ? 0x3fe6a09e667f3bcd : 0x3f3504f3);
  // Adding this to a small whole number leaves that number in the low bits.
  static constexpr Lane<V> kShift = Lane<V>(Word{1} << kMantissa);
  static constexpr Lane<V> kSmallestNormal = Lane<V>(kDouble ? 0x1p-1022 : 0x1p-126);
};

constexpr double kLn2 = 0.693147180559945309417;
// In two parts. The first is short, so that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1, kLn2Low = 1.42860682030941723212e-6;

template <class V>
OPREGISTRY_INLINE V abs(V x) {
#ifdef __CUDA_ARCH__
  return ::fabs(x);
#else
  return bit_cast<V>(bit_cast<Bits<V>>(x) & ~Format<V>::kSign);
#endif
}

// 0 for zero and for NaN.
template <class V>
OPREGISTRY_INLINE V sign(V x) {
  return x > 0 ? splat<V>(1) : x < 0 ? splat<V>(-1) : V{};
}

template <class V>
struct Split {
  V mantissa, exponent;
};

// Only for positive, finite, normal x. The mantissa is within a factor of root 2 of 1.
template <class V>
OPREGISTRY_INLINE Split<V> split(V x) {
  using F = Format<V>;
  const Bits<V> moved = bit_cast<Bits<V>>(x) + (F::kOne - F::kRootHalf);
  return {bit_cast<V>((moved & ((typename F::Word{1} << F::kMantissa) - 1)) + F::kRootHalf),
          bit_cast<V>(moved >> F::kMantissa | bit_cast<Bits<V>>(splat<V>(F::kShift))) -
              Lane<V>(F::kShift + F::kBias)};
}

// For the same x. With x = m * 2^e, log m is the odd series 2 * (s + s^3/3 + ...) in
// s = (m - 1) / (m + 1).
template <class V>
OPREGISTRY_INLINE V log_of_normal(V x) {
  using F = Format<V>;
  const auto [m, e] = split(x);
  V s;
#ifdef __CUDA_ARCH__
  if constexpr (F::kDouble) s = (m - 1) / (m + 1);
  else s = __fdividef(m - 1, m + 1);
#else
  s = (m - 1) / (m + 1);
#endif
  constexpr int kTerms = F::kDouble ? 10 : 4;
  V series = splat<V>(2.0 / (2 * kTerms - 1));
#ifndef __CUDACC__
#pragma GCC unroll 16
#endif
  for (int k = kTerms - 1; k > 0; --k) series = series * (s * s) + Lane<V>(2.0 / (2 * k - 1));
  return series * s + e * Lane<V>(kLn2);
}

#ifdef __CUDACC__

OPREGISTRY_INLINE float log(float x) { return ::logf(x); }
OPREGISTRY_INLINE double log(double x) { return ::log(x); }
OPREGISTRY_INLINE float exp(float x) { return ::expf(x); }
OPREGISTRY_INLINE double exp(double x) { return ::exp(x); }

// For x >= 0 and exponent != 0.
OPREGISTRY_INLINE float power(float x, float exponent) {
#ifdef __CUDA_ARCH__
  return ::exp2f(exponent * __log2f(x));
#else
  return ::powf(x, exponent);
#endif
}
OPREGISTRY_INLINE double power(double x, double exponent) { return ::exp(exponent * ::log(x)); }

#else

template <class V>
OPREGISTRY_INLINE V log(V x) {
  using F = Format<V>;
  const auto subnormal = x < F::kSmallestNormal;
  const V result = log_of_normal(subnormal ? x * F::kShift : x) -
                   (subnormal ? splat<V>(F::kMantissa * kLn2) : V{});
  const V special = x == 0 ? splat<V>(-INFINITY) : x > 0 ? x : splat<V>(NAN);
  return ((x > 0) & (x < Lane<V>(INFINITY))) ? result : special;
}

// 2^n for whole n in the normal range.
template <class V>
OPREGISTRY_INLINE V two_to_the(V n) {
  using F = Format<V>;
  return bit_cast<V>(bit_cast<Bits<V>>(n + Lane<V>(F::kShift + F::kBias)) << F::kMantissa);
}

// With x = n * log 2 + r, exp x is 2^n times Taylor's series in r.
template <class V>
OPREGISTRY_INLINE V exp(V x) {
  using F = Format<V>;
  constexpr Lane<V> kLimit = F::kDouble ? 760 : 110, kRounder = F::kShift * Lane<V>(1.5);
  x = x > kLimit ? splat<V>(kLimit) : x;
  x = x < -kLimit ? splat<V>(-kLimit) : x;
  const V n = (x * Lane<V>(1 / kLn2) + kRounder) - kRounder;
  const V r = (x - n * Lane<V>(kLn2High)) - n * Lane<V>(kLn2Low);
  constexpr int kDegree = F::kDouble ? 13 : 7;
  double coefficient = 1;
#pragma GCC unroll 16
  for (int k = 2; k <= kDegree; ++k) coefficient /= k;
  V series = splat<V>(coefficient);
#pragma GCC unroll 16
  for (int k = kDegree; k > 0; --k) series = series * r + Lane<V>(coefficient *= k);
  // Two factors, so that overflow and subnormal results come out right.
  const V half = (n * Lane<V>(0.5) + kRounder) - kRounder;
  return series * two_to_the(half) * two_to_the(n - half);
}

// For x >= 0 and exponent != 0.
template <class V>
OPREGISTRY_INLINE V power(V x, Lane<V> exponent) {
  return exp(log(x) * exponent);
}

#endif

}  // namespace math
}  // namespace opregistry::kernels
