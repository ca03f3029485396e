// Collects the proposals of a feature pyramid's levels, and routes regions to the levels by size.
#pragma once

#include "kernels/common/launcher.h"
#include "opregistry/tensor.h"

namespace opregistry::kernels {

// Each level halves the image, so no real pyramid comes near this.
constexpr int kMostLevels = 64;

struct Collection {
  std::vector<Tensor> rois, scores;  // of each level
  int64_t limit;                     // negative: none
};

struct Pyramid {
  int min_level, max_level, canonical_level;
  float canonical_scale;
  bool plus_one;
};

// Row i of the result is row indices[i]. On CUDA every bit is set in a row whose index is out of
// range, which makes a float NaN.
struct RowPermutation {
  const void* from;
  const int32_t* indices;
  void* to;
  int64_t rows, row_bytes;
};

// The best rois of all the levels. It does not wait for the device.
OPREGISTRY_DECLARE_FOR_BOTH(collect_rois, const Collection&, Tensor& rois);
// Each level gets its rois in their order. `restore` gets each one's place among them all.
OPREGISTRY_DECLARE_FOR_BOTH(distribute_rois, const Pyramid&, const Tensor& rois,
                            const std::vector<Tensor*>& levels, Tensor& restore);
OPREGISTRY_DECLARE_FOR_BOTH(permute_rows, const RowPermutation&);

}  // namespace opregistry::kernels
