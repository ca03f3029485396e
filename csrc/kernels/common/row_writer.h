// Writes the rows of an output on the CPU. An ordinary store first reads its line from memory,
// which is wasted on an output too large to stay in the cache. That kind is written past the cache.
#pragma once

#include "kernels/common/simd.h"

namespace opregistry::kernels {
namespace {

template <class T>
class RowWriter {
 public:
  // For one task's part of an output of that many elements. The next row is `ahead` further on.
  RowWriter(int64_t elements, int64_t ahead)
      : streams_(kCanStream && elements * sizeof(T) >= (16 << 20)), ahead_(ahead) {}
  RowWriter(const RowWriter&) = delete;

  ~RowWriter() {
#ifdef __AVX2__
    if (streams_) _mm_sfence();
#endif
  }

  // Stores value(place in the row, lanes) for each vector. Places need not be multiples of
  // anything.
  template <class Value>
  OPREGISTRY_INLINE void write(T* row, int64_t count, Value value) const {
    constexpr int kCount = kLanes<T>, kLine = 64 / sizeof(T);
    const int64_t ahead = ahead_;
    int64_t at = 0;
    if (kCanStream && streams_ && count >= 16 * kLine) {
      // Only whole lines go past the cache.
      const int64_t head = -reinterpret_cast<uintptr_t>(row) % 64 / sizeof(T);
      for (; at < head; at += kCount) store(row + at, value(at, kCount), head - at);
      for (at = head; at + kLine <= count; at += kLine) {
#pragma GCC unroll 2
        for (int i = 0; i < kLine; i += kCount) stream(row + at + i, value(at + i, kCount));
      }
      prefetch<1>(row, ahead), prefetch<1>(row, ahead + count - 1);
    }
    for_each_vector<T>(at, count, [&](int64_t at, auto lanes) {
      prefetch<1>(row, at + ahead);
      store(row + at, value(at, lanes), lanes);
    });
  }

 private:
#ifdef __AVX2__
  static constexpr bool kCanStream = std::is_same_v<T, float>;
#else
  static constexpr bool kCanStream = false;
#endif

  OPREGISTRY_INLINE static void stream([[maybe_unused]] T* to, [[maybe_unused]] Vec<T> value) {
#if defined(__AVX512F__)
    if constexpr (kCanStream) _mm512_stream_ps(to, value);
#elif defined(__AVX2__)
    if constexpr (kCanStream) _mm256_stream_ps(to, value);
#endif
  }

  const bool streams_;
  const int64_t ahead_;
};

}  // namespace
}  // namespace opregistry::kernels
