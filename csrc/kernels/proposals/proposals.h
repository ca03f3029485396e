// Region proposals. Each framework ranks an image's anchors, decodes the best, and suppresses those
// that overlap.
#pragma once

#include "kernels/box_coding/box_transform.h"
#include "kernels/nms/nms.h"

namespace opregistry::kernels {

// Scores are [images, per_cell, height, width], and deltas have a box's numbers for each channel.
struct AnchorMaps {
  DType dtype;
  const void *scores, *deltas;
  const void* image_info;  // rows of height, width and perhaps scale
  int64_t images, per_cell, height, width, info_columns;

  static AnchorMaps of(const Tensor& scores, const Tensor& deltas, const Tensor& image_info) {
    return {scores.dtype(), scores.raw(),   deltas.raw(),   image_info.raw(),  scores.size(0),
            scores.size(1), scores.size(2), scores.size(3), image_info.size(1)};
  }

  OPREGISTRY_INLINE int64_t cells() const { return height * width; }
  OPREGISTRY_INLINE int64_t anchors() const { return per_cell * cells(); }
};

struct Caffe2Proposals {
  AnchorMaps maps;
  const float* anchors;  // of the first cell
  BoxTransform transform;
  float stride, min_size;
  int64_t before_nms;
  HardNms nms;
};

// In float or double.
struct PaddleProposals {
  AnchorMaps maps;
  const void *anchors, *variances;  // of every cell
  int64_t before_nms;
  HardNms nms;  // a threshold of 0 or less turns it off, with its limit
  float min_size;
  bool plus_one, unscales;
};

// Each image gets as many rois as the limit of `nms`, so this does not wait for the device.
struct MxnetProposals {
  AnchorMaps maps;  // the scores have `per_cell` channels of background first
  float stride, min_size;
  bool moves_corners;
  int64_t before_nms;
  HardNms nms;
  float *rois, *scores;  // the second may be null
};

OPREGISTRY_DECLARE_FOR_BOTH(propose, const Caffe2Proposals&, Tensor& rois, Tensor& scores);
OPREGISTRY_DECLARE_FOR_BOTH(propose, const PaddleProposals&, Tensor& rois, Tensor& scores,
                            Tensor& counts);
OPREGISTRY_DECLARE_FOR_BOTH(propose, const MxnetProposals&,
                            const std::vector<Corners<float>>& anchors_of_first_cell);

}  // namespace opregistry::kernels
