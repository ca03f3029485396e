// Exponentials and powers of several vectors at once, on the CPU. Each is one long chain of
// dependent steps, and the processor overlaps only those that stand close together in the code.
#pragma once

#include "kernels/common/simd.h"

namespace opregistry::kernels {
namespace {

template <int N, class Step>
OPREGISTRY_INLINE void for_each_of(Step step) {
#pragma GCC unroll 8
  for (int k = 0; k < N; ++k) step(k);
}

// NaN stays NaN. With constant bounds, GCC compares and blends instead.
template <class V>
OPREGISTRY_INLINE V clamp_lanes(V x, Lane<V> least, Lane<V> most) {
  const V low = in_register(splat<V>(least)), high = in_register(splat<V>(most));
  x = low > x ? low : x;
  return high < x ? high : x;
}

// sum = exp(r * base), by Taylor's series, for |r * base| <= log(2) / 2.
template <class V, int N>
OPREGISTRY_INLINE void exp_series(const V (&r)[N], double base, V (&sum)[N]) {
  double factor = 1;
  constexpr int kDegree = math::Format<V>::kDouble ? 13 : 7;
#pragma GCC unroll 16
  for (int i = 1; i <= kDegree; ++i) factor *= base / i;
  for_each_of<N>([&](int k) { sum[k] = splat<V>(factor); });
#pragma GCC unroll 16
  for (int i = kDegree; i > 0; --i) {
    factor *= i / base;
    for_each_of<N>([&](int k) { sum[k] = sum[k] * r[k] + Lane<V>(factor); });
  }
}

// exp(x) * 2^kScale, in place. Results outside the normal range stop at about its ends.
template <int kScale, class V, int N>
OPREGISTRY_INLINE void scaled_exp(V (&x)[N]) {
  using F = math::Format<V>;
  constexpr Lane<V> kLeast = (1.1 - F::kBias - kScale) * math::kLn2,
                    kMost = (F::kBias - kScale) * math::kLn2;
  constexpr Lane<V> kRounder = F::kShift * Lane<V>(1.5) + F::kBias + kScale;
  V rounded[N], series[N];
  for_each_of<N>([&](int k) { x[k] = clamp_lanes(x[k], kLeast, kMost); });
  for_each_of<N>([&](int k) { rounded[k] = x[k] * Lane<V>(1 / math::kLn2) + kRounder; });
  for_each_of<N>([&](int k) {
    const V n = rounded[k] - kRounder;
    x[k] = (x[k] - n * Lane<V>(math::kLn2High)) - n * Lane<V>(math::kLn2Low);
  });
  exp_series(x, 1, series);
  for_each_of<N>([&](int k) {
    x[k] = series[k] * bit_cast<V>(bit_cast<Bits<V>>(rounded[k]) << F::kMantissa);
  });
}

// Raises numbers that are not negative to one exponent, which is not 0.
template <class V>
class Power {
  using F = math::Format<V>;
  using Real = Lane<V>;
  using Word = typename F::Word;
  static constexpr int kTerms = F::kDouble ? 10 : 4;

 public:
  explicit Power(Real exponent)
      : exponent_(exponent),
        halves_(exponent > 0 && exponent <= 8 && 2 * exponent == int(2 * exponent) ? 2 * exponent
                                                                                   : 0),
        passes_zero_(exponent > 0) {
    const Real bound = std::exp2((F::kBias - 2) / std::max<Real>(std::abs(exponent), 1));
    least_ = bit_cast<Word>(1 / bound), most_ = std::isnan(exponent) ? 0 : bit_cast<Word>(bound);
    for (int i = 0; i < kTerms; ++i) series_[i] = 2 / math::kLn2 / (2 * i + 1) * exponent;
  }

  template <int N>
  OPREGISTRY_INLINE void operator()(V (&x)[N]) const {
    V bases[N];
    for_each_of<N>([&](int k) { bases[k] = x[k]; });
    if (halves_) {
      if (halves_ % 2) for_each_of<N>([&](int k) { x[k] = square_root(x[k]); });
      for (int i = 2; i < halves_; i += 2) for_each_of<N>([&](int k) { x[k] *= bases[k]; });
    } else if (__builtin_expect(are_ordinary(x), true)) {
      raise_ordinary(x);
    } else {
      raise_any(bases, N);
      for_each_of<N>([&](int k) { x[k] = bases[k]; });
    }
  }

 private:
  // Whether each number and its power are both normal, or both zero. Their bits sort as they do,
  // and taking one away sends zero to the top.
  template <int N>
  OPREGISTRY_INLINE bool are_ordinary(const V (&x)[N]) const {
    Bits<V> high = bit_cast<Bits<V>>(x[0]), low = high - passes_zero_;
    for_each_of<N - 1>([&](int k) {
      const auto bits = bit_cast<Bits<V>>(x[k + 1]), lowered = bits - passes_zero_;
      high = bits > high ? bits : high, low = lowered < low ? lowered : low;
    });
    return !any_lane((low < least_) | (high > most_));
  }

  // 2^(exponent * log2 x), with the series of math::log_of_normal.
  template <int N>
  OPREGISTRY_INLINE void raise_ordinary(V (&x)[N]) const {
    constexpr Real kRounder = F::kShift * Real(1.5) + F::kBias;
    V s[N], t[N], square[N], sum[N];
    for_each_of<N>([&](int k) {
      const auto [mantissa, exponent] = math::split(x[k]);
      s[k] = (mantissa - 1) / (mantissa + 1), t[k] = exponent * exponent_;
    });
    for_each_of<N>([&](int k) { square[k] = s[k] * s[k], sum[k] = splat<V>(series_[kTerms - 1]); });
#pragma GCC unroll 16
    for (int i = kTerms - 2; i >= 0; --i)
      for_each_of<N>([&](int k) { sum[k] = sum[k] * square[k] + series_[i]; });
    for_each_of<N>([&](int k) { t[k] += sum[k] * s[k]; });
    for_each_of<N>([&](int k) {
      const V rounded = t[k] + kRounder;
      t[k] -= rounded - kRounder;
      x[k] = x[k] == 0 ? V{} : bit_cast<V>(bit_cast<Bits<V>>(rounded) << F::kMantissa);
    });
    exp_series(t, math::kLn2, sum);
    for_each_of<N>([&](int k) { x[k] *= sum[k]; });
  }

  [[gnu::noinline]] void raise_any(V* x, int count) const {
    for (int k = 0; k < count; ++k) x[k] = math::power(x[k], exponent_);
  }

  Real exponent_, series_[kTerms];
  int halves_;  // twice the exponent if that is a small whole number, or else 0
  Word passes_zero_, least_, most_;
};

}  // namespace
}  // namespace opregistry::kernels
