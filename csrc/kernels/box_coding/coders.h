// Operators that make or code each box by itself. None waits for the device.
#pragma once

#include "kernels/box_coding/box_transform.h"
#include "kernels/common/launcher.h"

namespace opregistry::kernels {

// Caffe2's BBoxTransform.
struct RoiDecoding {
  BoxTransform transform;
  const float *rois, *deltas, *image_info;
  float *boxes, *batch_splits;
  int64_t rows, classes, images;
  bool is_indexed;  // a roi begins with its image
  bool scales_back;
  std::array<float, 4> weights;
};

// Paddle's box_coder, in float or double. Its result is [rows, columns, 4].
struct BoxCoder {
  DType dtype;
  const void *priors, *targets;
  const void* variances;  // one for each prior, or null
  void* out;
  int64_t rows, columns;
  bool encodes, plus_one, has_prior_for_each_row;
  std::array<float, 4> shared_variance;
};

// Paddle's prior_box, in float or double.
struct PriorGrid {
  DType dtype;
  void *boxes, *variances;
  int64_t rows, columns, image_height, image_width;
  float step_x, step_y, offset;  // if either step is 0, the cells spread over the image
  bool clips;
  std::array<float, 4> variance;
};

// The width and height of each of a cell's priors.
using PriorSizes = std::vector<std::array<float, 2>>;

OPREGISTRY_DECLARE_FOR_BOTH(decode_rois, const RoiDecoding&);
OPREGISTRY_DECLARE_FOR_BOTH(code_boxes, const BoxCoder&);
OPREGISTRY_DECLARE_FOR_BOTH(make_priors, const PriorGrid&, const PriorSizes&);

}  // namespace opregistry::kernels
