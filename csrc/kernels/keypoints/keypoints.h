// Finds the peak of each square heat map, to a fraction of a cell.
#pragma once

#include <cmath>

#include "kernels/common/launcher.h"

namespace opregistry::kernels {

struct Keypoints {
  const float* maps;  // [rois, keypoints, size, size], where size is at least 2
  const float* boxes;
  float* out;  // [rois, 4, keypoints]: x, y, score and probability
  int64_t rois, keypoints, size, box_columns;
  bool with_probability;
};

OPREGISTRY_DECLARE_FOR_BOTH(find_keypoints, const Keypoints&);

// Takes one Newton step from a map's first largest cell, on the quadratic through its neighbours.
// `total` is the sum of exp(cell - largest) over the map, if the probability is wanted.
OPREGISTRY_INLINE void store_peak(const Keypoints& p, int64_t index, int64_t best, double total) {
  constexpr float kFlat = 1e-4f, kLongestStep = 1.5f;
  const int64_t size = p.size, row = best / size, column = best % size;
  const float* map = p.maps + index * size * size;
  const auto mirrored = [size](int64_t i) { return i < 0 ? 1 : i == size ? size - 2 : i; };
  const auto at = [&](int down, int right) {
    return map[mirrored(row + down) * size + mirrored(column + right)];
  };
  const float top = map[best];
  const float slope_x = (at(0, 1) - at(0, -1)) / 2, slope_y = (at(1, 0) - at(-1, 0)) / 2;
  const float xx = at(0, -1) - 2 * top + at(0, 1), yy = at(-1, 0) - 2 * top + at(1, 0);
  const float xy = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / 4;
  const float determinant = xx * yy - xy * xy;

  float dx = 0, dy = 0, score = top;
  if (!(std::abs(determinant) < kFlat)) {
    dx = (xy * slope_y - yy * slope_x) / determinant;
    dy = (xy * slope_x - xx * slope_y) / determinant;
    const float excess = std::max(std::max(std::abs(dx), std::abs(dy)) / kLongestStep, 1.0f);
    dx /= excess;
    dy /= excess;
    score += slope_x * dx + slope_y * dy + (xx * dx * dx + yy * dy * dy) / 2 + xy * dx * dy;
  }

  const float* box = p.boxes + index / p.keypoints * p.box_columns;
  float* out = p.out + index / p.keypoints * 4 * p.keypoints + index % p.keypoints;
  out[0] = box[0] + (column + dx + 0.5f) * std::max(box[2] - box[0], 1.0f) / size;
  out[p.keypoints] = box[1] + (row + dy + 0.5f) * std::max(box[3] - box[1], 1.0f) / size;
  out[2 * p.keypoints] = score;
  out[3 * p.keypoints] = p.with_probability ? float(1 / total) : 0;
}

}  // namespace opregistry::kernels
