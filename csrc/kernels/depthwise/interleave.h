// Moves pixels between neighbouring planes and vectors that hold one plane in each lane.
#pragma once

#include "kernels/common/shuffle.h"

namespace opregistry::kernels {
namespace {

// `count` planes, at most a vector's worth, that lie `size` elements apart.
template <class T>
struct Planes {
  T* data;
  int64_t size;
  int count;

  Planes from(int64_t pixel) const { return {data + pixel, size, count}; }
};

struct InOrder {
  int operator[](int pixel) const { return pixel; }
};

// The processor's own prefetcher cannot follow many short streams. Bands of a plane are long
// enough.
template <class T>
OPREGISTRY_INLINE void prefetch_next_group(Planes<T> planes, int pixels, int done) {
  constexpr int kCount = kLanes<std::remove_const_t<T>>;
  if (pixels == planes.size)
    prefetch<kCount * kCount * sizeof(T)>(planes.data, (planes.size + done) * kCount);
}

// Pixel i goes to to[places[i]]. Lanes with no plane are zero.
template <class T, class Places>
void interleave(Planes<const T> planes, int pixels, Vec<T>* to, Places places) {
  constexpr int kCount = kLanes<T>;
  Vec<T> block[kCount];
  if (pixels >= kCount) {
    for (int next = 0; next < pixels; next += kCount) {
      // A last block that overlaps the one before is cheaper than a partial one.
      const int first = std::min(next, pixels - kCount);
      const T* from = planes.data + first;
#pragma GCC unroll 16
      for (int k = 0; k < kCount; ++k)
        block[k] = k < planes.count ? load(from + k * planes.size) : Vec<T>{};
      prefetch_next_group(planes, pixels, next);
      transpose(block);
#pragma GCC unroll 16
      for (int k = 0; k < kCount; ++k) to[places[first + k]] = block[k];
    }
    return;
  }
  for (int i = 0; i < pixels; ++i) {
    Vec<T>& pixel = to[places[i]] = Vec<T>{};
    for (int k = 0; k < planes.count; ++k) pixel[k] = planes.data[k * planes.size + i];
  }
}

// The way back.
template <class T, class Places>
void deinterleave(const Vec<T>* from, Places places, int pixels, Planes<T> planes, bool add) {
  constexpr int kCount = kLanes<T>;
  Vec<T> block[kCount];
  const int in_blocks = pixels < kCount ? 0 : add ? pixels - pixels % kCount : pixels;
  for (int next = 0; next < in_blocks; next += kCount) {
    const int first = std::min(next, in_blocks - kCount);
#pragma GCC unroll 16
    for (int k = 0; k < kCount; ++k) block[k] = from[places[first + k]];
    transpose(block);
    T* to = planes.data + first;
    prefetch_next_group(planes, pixels, next);
#pragma GCC unroll 16
    for (int k = 0; k < kCount; ++k, to += planes.size) {
      if (k < planes.count) store(to, add ? block[k] + load(to) : block[k]);
    }
  }
  for (int i = in_blocks; i < pixels; ++i) {
    for (int k = 0; k < planes.count; ++k) {
      T& to = planes.data[k * planes.size + i];
      to = T(from[places[i]][k] + (add ? Wide<T>(to) : 0));
    }
  }
}

}  // namespace
}  // namespace opregistry::kernels
