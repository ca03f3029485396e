// Routes regions to the levels of a feature pyramid, by their size.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "opregistry/error.h"

namespace opregistry::kernels {

struct Pyramid {
  int min_level, max_level, canonical_level;
  float canonical_scale;
  bool plus_one;

  // Counted from min_level.
  int level_of(const float* box) const {
    const float area = (box[2] - box[0] + plus_one) * (box[3] - box[1] + plus_one);
    OPREGISTRY_CHECK(area >= 0, "the roi ", std::vector<float>(box, box + 4), " has the area ",
                     area);
    const float octaves = std::log(std::sqrt(area) / canonical_scale + 1e-6f) / float(M_LN2);
    const double level = std::floor(canonical_level + octaves);
    return level > min_level ? static_cast<int>(std::min<double>(level, max_level) - min_level) : 0;
  }

  // The rows of each level, in their order. A row ends with its box.
  std::vector<std::vector<int64_t>> route(const float* rois, int64_t rows, int64_t columns) const {
    std::vector<std::vector<int64_t>> levels(max_level - min_level + 1);
    for (int64_t row = 0; row < rows; ++row) {
      levels[level_of(rois + (row + 1) * columns - 4)].push_back(row);
    }
    return levels;
  }
};

}  // namespace opregistry::kernels
