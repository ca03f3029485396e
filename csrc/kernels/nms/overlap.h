// Upright boxes and their intersection over union, for CPU scalars, CPU vectors and CUDA alike.
#pragma once

#include <array>

#include "kernels/common/math.h"

namespace opregistry::kernels {

// Worked out in double and then rounded, so that a float has the same bits on every device.
template <class T>
OPREGISTRY_INLINE T portable_exp(T x) {
  return static_cast<T>(std::exp(double{x}));
}

template <class T>
OPREGISTRY_INLINE T portable_log(T x) {
  return static_cast<T>(std::log(double{x}));
}

// x1, y1, x2, y2.
template <class T>
using Corners = std::array<T, 4>;

// How a framework measures boxes.
struct Measure {
  // Both ends of a side count, so that it is x2 - x1 + 1 long.
  bool plus_one = false;
  // Paddle's rule. Boxes that do not touch have no overlap even where `plus_one` would give them
  // some, others are not clamped, and a box that is inside out has no area.
  bool by_contact = false;
};

template <class V>
struct Box {
  V x1, y1, x2, y2, area;
};

template <class T>
OPREGISTRY_INLINE Box<T> measured(const T* corners, Measure measure) {
  const T x1 = corners[0], y1 = corners[1], x2 = corners[2], y2 = corners[3];
  const T one = measure.plus_one;
  const bool empty = measure.by_contact && (x2 < x1 || y2 < y1);
  return {x1, y1, x2, y2, empty ? T(0) : (x2 - x1 + one) * (y2 - y1 + one)};
}

// NaN for two boxes with no area, as in every legacy kernel.
template <class V>
OPREGISTRY_INLINE V overlap(const Box<V>& a, const Box<V>& b, Measure measure) {
  const V one = splat<V>(measure.plus_one), zero = V{};
  V width = (a.x2 < b.x2 ? a.x2 : b.x2) - (a.x1 > b.x1 ? a.x1 : b.x1) + one;
  V height = (a.y2 < b.y2 ? a.y2 : b.y2) - (a.y1 > b.y1 ? a.y1 : b.y1) + one;
  if (!measure.by_contact) {
    width = width > zero ? width : zero;
    height = height > zero ? height : zero;
  }
  const V shared = width * height, total = a.area + b.area - shared;
#ifdef __CUDA_ARCH__
  if (shared == 0 && total > 0) return 0;  // most pairs, and they need no division
#endif
  const V ratio = shared / total;
  if (!measure.by_contact) return ratio;
  return ((b.x1 > a.x2) | (b.x2 < a.x1) | (b.y1 > a.y2) | (b.y2 < a.y1)) ? zero : ratio;
}

}  // namespace opregistry::kernels
