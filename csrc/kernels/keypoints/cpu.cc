#include <algorithm>
#include <cmath>

#include "kernels/keypoints/keypoints.h"

namespace opregistry::kernels {

// One Newton step from the first largest cell, on the quadratic through its neighbours.
Peak find_peak(const float* map, int64_t size, bool with_probability) {
  constexpr float kFlat = 1e-4f, kLongestStep = 1.5f;
  const int64_t best = std::max_element(map, map + size * size) - map;
  const int64_t row = best / size, column = best % size;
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

  double total = 0;
  for (int64_t i = 0; with_probability && i < size * size; ++i) total += std::exp(map[i] - top);
  return {column + dx + 0.5f, row + dy + 0.5f, score, with_probability ? float(1 / total) : 0};
}

}  // namespace opregistry::kernels
