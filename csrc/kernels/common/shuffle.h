// Moves values between the lanes of vectors, with no instruction named, so any width will do.
#pragma once

#include <utility>

#include "kernels/common/simd.h"

namespace opregistry::kernels {
namespace {

template <class V>
constexpr size_t kLanesOf = sizeof(V) / sizeof(Lane<V>);

template <class V, class Index, size_t... kLane>
OPREGISTRY_INLINE V pick_lanes(V a, V b, Index index, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, index(kLane)...);
#else
  return __builtin_shuffle(a, b, Bits<V>{static_cast<Bits<Lane<V>>>(index(kLane))...});
#endif
}

// Lane i is lane index(i) of a followed by b.
template <class V, class Index>
OPREGISTRY_INLINE V pick_lanes(V a, V b, Index index) {
  return pick_lanes(a, b, index, std::make_index_sequence<kLanesOf<V>>{});
}

// Half a vector's worth of elements, each in two lanes. It may read a whole vector's worth.
template <class Real>
OPREGISTRY_INLINE Vec<Real> load_doubled(const Real* from) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // A shuffle across the two halves of a vector is slow on AMD processors.
  if constexpr (sizeof(Real) == 4) {
    const __m256 twice = _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
    return _mm256_permutevar_ps(twice, _mm256_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3));
  }
#endif
  return pick_lanes(load(from), load(from), [](size_t i) { return i / 2; });
}

// Within each kSpan lanes, alternates units of kUnit lanes from the same half of a and of b.
template <size_t kUnit, size_t kSpan, size_t kHalf, class V>
OPREGISTRY_INLINE V zip(V a, V b) {
  return pick_lanes(a, b, [](size_t i) {
    const size_t unit = i % kSpan / kUnit;
    return unit % 2 * kLanesOf<V> + i - i % kSpan + kHalf * kSpan / 2 + unit / 2 * kUnit +
           i % kUnit;
  });
}

// Transposes each square of kSpan / kUnit units, whose rows are kUnit vectors apart.
template <size_t kUnit, size_t kSpan, class V>
OPREGISTRY_INLINE void transpose_units(V (&rows)[kLanesOf<V>]) {
#pragma GCC unroll 4
  for (size_t step = kUnit; step < kSpan; step *= 2) {
    V zipped[kLanesOf<V>];
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanesOf<V>; ++i) {
      const size_t unit = i % kSpan / kUnit, from = i - i % kSpan + unit / 2 * kUnit + i % kUnit;
      const V a = rows[from], b = rows[from + kSpan / 2];
      zipped[i] = unit % 2 ? zip<kUnit, kSpan, 1>(a, b) : zip<kUnit, kSpan, 0>(a, b);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanesOf<V>; ++i) rows[i] = zipped[i];
  }
}

// In two steps, since shuffles that stay within 16 bytes are the cheapest.
template <class V>
OPREGISTRY_INLINE void transpose(V (&rows)[kLanesOf<V>]) {
  constexpr size_t kNear = 16 / sizeof(Lane<V>);
  transpose_units<1, kNear>(rows);
  if constexpr (kNear < kLanesOf<V>) transpose_units<kNear, kLanesOf<V>>(rows);
}

}  // namespace
}  // namespace opregistry::kernels
