// Finds the peak of a square heat map, to a fraction of a cell.
#pragma once

#include <cstdint>

namespace opregistry::kernels {

struct Peak {
  float x, y;  // in cells, from the map's edge
  float score;
  float probability;  // the softmax over the map at its largest cell, or 0 if not wanted
};

// `size` is at least 2.
Peak find_peak(const float* map, int64_t size, bool with_probability);

}  // namespace opregistry::kernels
