// From an anchor and regression deltas to a box, and back. `one` is 1 where both ends of a side
// count, and otherwise 0.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/nms/overlap.h"

namespace opregistry::kernels {

// Detectron's cap on a logarithmic size delta: log(1000 / 16).
constexpr double kLargestGrowth = 4.135166556742356;

template <class T>
struct Centred {
  T x, y, width, height;
};

// dx, dy, dw, dh.
template <class T>
using Deltas = std::array<T, 4>;

template <class T>
OPREGISTRY_INLINE std::array<T, 4> read_four(const T* from, int64_t stride = 1) {
  return {from[0], from[stride], from[2 * stride], from[3 * stride]};
}

template <class T>
OPREGISTRY_INLINE Corners<T> shifted(const T* box, T x, T y) {
  return {box[0] + x, box[1] + y, box[2] + x, box[3] + y};
}

// The box is taken to end at x2 + one.
template <class T>
OPREGISTRY_INLINE Centred<T> centred(const Corners<T>& box, T one) {
  const T width = box[2] - box[0] + one, height = box[3] - box[1] + one;
  return {box[0] + width / 2, box[1] + height / 2, width, height};
}

template <class T>
OPREGISTRY_INLINE Corners<T> corners(const Centred<T>& box, T one) {
  return {box.x - box.width / 2, box.y - box.height / 2, box.x + box.width / 2 - one,
          box.y + box.height / 2 - one};
}

// The centre lies midway between the corners, whatever `one` is.
template <class T>
OPREGISTRY_INLINE Centred<T> centred_evenly(const Corners<T>& box, T one) {
  return {(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0] + one,
          box[3] - box[1] + one};
}

template <class T>
OPREGISTRY_INLINE Corners<T> corners_evenly(const Centred<T>& box, T one) {
  return corners<T>({box.x, box.y, box.width - one, box.height - one}, 0);
}

template <class T>
OPREGISTRY_INLINE Deltas<T> scaled(const Deltas<T>& deltas, const T* factors) {
  return {deltas[0] * factors[0], deltas[1] * factors[1], deltas[2] * factors[2],
          deltas[3] * factors[3]};
}

template <class T>
OPREGISTRY_INLINE Centred<T> decode(const Centred<T>& anchor, const Deltas<T>& deltas,
                                    double growth = INFINITY) {
  return {deltas[0] * anchor.width + anchor.x, deltas[1] * anchor.height + anchor.y,
          portable_exp(std::min(deltas[2], T(growth))) * anchor.width,
          portable_exp(std::min(deltas[3], T(growth))) * anchor.height};
}

template <class T>
OPREGISTRY_INLINE Deltas<T> encode(const Centred<T>& anchor, const Centred<T>& box) {
  return {(box.x - anchor.x) / anchor.width, (box.y - anchor.y) / anchor.height,
          portable_log(std::abs(box.width / anchor.width)),
          portable_log(std::abs(box.height / anchor.height))};
}

// A NaN stays one.
template <class T>
OPREGISTRY_INLINE Corners<T> clipped(Corners<T> box, T right, T bottom) {
  for (int i = 0; i < 4; ++i) box[i] = std::max(std::min(box[i], i % 2 ? bottom : right), T(0));
  return box;
}

}  // namespace opregistry::kernels
