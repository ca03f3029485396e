// Vector loads and stores for the instruction set that the including file is compiled for.
// Every element type is widened to float or double on its way in.
#pragma once

#include <cstring>

#include "kernels/common/launcher.h"
#include "kernels/common/math.h"

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace opregistry::kernels {
// Each instruction set gets its own copy of everything here.
namespace {

#if defined(__AVX512F__)
using SimdCpu = CpuWith<Isa::Avx512>;
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
using SimdCpu = CpuWith<Isa::Avx2>;
constexpr int kVectorBytes = 32;
#else
using SimdCpu = CpuWith<Isa::Baseline>;
constexpr int kVectorBytes = 16;
#endif

typedef float Floats32 __attribute__((vector_size(kVectorBytes)));
typedef double Floats64 __attribute__((vector_size(kVectorBytes)));

template <class T>
struct VectorOf {
  using Type = Floats32;
};
template <>
struct VectorOf<double> {
  using Type = Floats64;
};

template <class T>
using Vec = typename VectorOf<T>::Type;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(Wide<T>);

template <class V, class T>
OPREGISTRY_INLINE V read_as(const T* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V, class T>
OPREGISTRY_INLINE void write_as(T* to, V value) {
  std::memcpy(static_cast<void*>(to), &value, sizeof value);
}

OPREGISTRY_INLINE Floats32 load(const float* from) { return read_as<Floats32>(from); }
OPREGISTRY_INLINE Floats64 load(const double* from) { return read_as<Floats64>(from); }
OPREGISTRY_INLINE void store(float* to, Floats32 value) { write_as(to, value); }
OPREGISTRY_INLINE void store(double* to, Floats64 value) { write_as(to, value); }

#if defined(__AVX2__) || defined(__aarch64__)
// A bfloat16 in the low half of each word, rounded to nearest even.
OPREGISTRY_INLINE Bits<Floats32> bfloat16_words(Floats32 value) {
  const auto word = bit_cast<Bits<Floats32>>(value);
  return value == value ? (word + 0x7fff + (word >> 16 & 1)) >> 16 : Bits<Floats32>{} + 0x7fc0;
}
#endif

#if defined(__AVX512F__)

OPREGISTRY_INLINE Floats32 load(const Half* from) {
  return _mm512_cvtph_ps(read_as<__m256i>(from));
}
OPREGISTRY_INLINE Floats32 load(const BFloat16* from) {
  return bit_cast<Floats32>(_mm512_slli_epi32(_mm512_cvtepu16_epi32(read_as<__m256i>(from)), 16));
}
OPREGISTRY_INLINE void store(Half* to, Floats32 value) {
  write_as(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}
OPREGISTRY_INLINE void store(BFloat16* to, Floats32 value) {
  write_as(to, _mm512_cvtepi32_epi16(bit_cast<__m512i>(bfloat16_words(value))));
}

#elif defined(__AVX2__)

OPREGISTRY_INLINE Floats32 load(const Half* from) {
  return _mm256_cvtph_ps(read_as<__m128i>(from));
}
OPREGISTRY_INLINE Floats32 load(const BFloat16* from) {
  return bit_cast<Floats32>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(read_as<__m128i>(from)), 16));
}
OPREGISTRY_INLINE void store(Half* to, Floats32 value) {
  write_as(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}
OPREGISTRY_INLINE void store(BFloat16* to, Floats32 value) {
  const auto words = bit_cast<__m256i>(bfloat16_words(value));
  write_as(to, _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

#elif defined(__aarch64__)

OPREGISTRY_INLINE Floats32 load(const Half* from) {
  return bit_cast<Floats32>(vcvt_f32_f16(read_as<float16x4_t>(from)));
}
OPREGISTRY_INLINE Floats32 load(const BFloat16* from) {
  return bit_cast<Floats32>(vshll_n_u16(read_as<uint16x4_t>(from), 16));
}
OPREGISTRY_INLINE void store(Half* to, Floats32 value) {
  write_as(to, vcvt_f16_f32(bit_cast<float32x4_t>(value)));
}
OPREGISTRY_INLINE void store(BFloat16* to, Floats32 value) {
  write_as(to, vmovn_u32(bit_cast<uint32x4_t>(bfloat16_words(value))));
}

#else

template <class T>
OPREGISTRY_INLINE Floats32 load(const T* from) {
  return Floats32{from[0], from[1], from[2], from[3]};
}
template <class T>
OPREGISTRY_INLINE void store(T* to, Floats32 value) {
  for (int i = 0; i < kLanes<T>; ++i) to[i] = T(value[i]);
}

#endif

// True in the first `count` lanes.
template <class V>
OPREGISTRY_INLINE auto first_lanes(int count) {
  static constexpr Lane<V> kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers) < Lane<V>(count);
}

// Reads `count` elements, at most a vector's worth. The other lanes are zero.
template <class T>
OPREGISTRY_INLINE Vec<T> load(const T* from, int64_t count) {
  if (count >= kLanes<T>) return load(from);
#if defined(__AVX512F__)
  const unsigned mask = (1u << count) - 1;
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps(mask, from);
  else if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd(mask, from);
#elif defined(__AVX2__)
  const auto mask = bit_cast<__m256i>(first_lanes<Vec<T>>(count));
  if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(from, mask);
  else if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(from, mask);
#endif
  T padded[kLanes<T>] = {};
  std::memcpy(padded, from, count * sizeof(T));
  return load(padded);
}

// Writes `count` elements, at most a vector's worth.
template <class T>
OPREGISTRY_INLINE void store(T* to, Vec<T> value, int64_t count) {
  if (count >= kLanes<T>) return store(to, value);
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
  else if constexpr (sizeof(T) == 8) return _mm512_mask_storeu_pd(to, (1u << count) - 1, value);
#endif
  // AVX2's masked store is very slow on AMD processors, so copy in pieces of fixed size.
  T padded[kLanes<T>];
  store(padded, value);
  int done = 0;
#pragma GCC unroll 4
  for (int piece = kLanes<T> / 2; piece > 0; piece /= 2) {
    if (!(count & piece)) continue;
    std::memcpy(static_cast<void*>(to + done), padded + done, piece * sizeof(T));
    done += piece;
  }
}

// Asks for the kBytes from base[ahead] on, which need not exist.
template <int kBytes, class T>
OPREGISTRY_INLINE void prefetch(const T* base, int64_t ahead) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + ahead * sizeof(T);
#pragma GCC unroll 16
  for (int line = 0; line < kBytes; line += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 2);
}

template <class V, class Combine>
OPREGISTRY_INLINE Lane<V> reduce_lanes(V value, Combine combine) {
  constexpr int kCount = sizeof(V) / sizeof(Lane<V>);
  Lane<V> lanes[kCount];
  store(lanes, value);
#pragma GCC unroll 4
  for (int width = kCount / 2; width > 0; width /= 2) {
    for (int i = 0; i < width; ++i) lanes[i] = combine(lanes[i], lanes[i + width]);
  }
  return lanes[0];
}

template <class V>
OPREGISTRY_INLINE Lane<V> sum_lanes(V value) {
  return reduce_lanes(value, [](auto a, auto b) { return a + b; });
}

template <class V>
OPREGISTRY_INLINE V square_root(V x) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm256_sqrt_ps(x);
#endif
  for (int i = 0; i < kLanes<Lane<V>>; ++i) x[i] = std::sqrt(x[i]);
  return x;
}

// Hides from the compiler where a vector came from.
template <class V>
OPREGISTRY_INLINE V in_register(V value) {
#ifdef __x86_64__
  asm("" : "+v"(value));
#endif
  return value;
}

// Of the result of a comparison.
template <class Mask>
OPREGISTRY_INLINE bool any_lane(Mask mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(bit_cast<__m512i>(mask));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(bit_cast<__m256>(mask));
#else
  uint64_t words[sizeof mask / 8], all = 0;
  std::memcpy(words, &mask, sizeof mask);
  for (uint64_t word : words) all |= word;
  return all;
#endif
}

// Calls body(offset, count) for each vector of [begin, end). The count is a compile-time constant
// for all but the last, which keeps the masking out of the main loop.
template <class T, class Body>
OPREGISTRY_INLINE void for_each_vector(int64_t begin, int64_t end, Body body) {
  for (; begin + kLanes<T> <= end; begin += kLanes<T>) {
    body(begin, std::integral_constant<int, kLanes<T>>{});
  }
  if (begin < end) body(begin, static_cast<int>(end - begin));
}

}  // namespace
}  // namespace opregistry::kernels
