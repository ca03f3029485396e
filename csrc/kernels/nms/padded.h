// MXNet's box_nms and MultiBoxDetection. Both give a row for every box, and mark the losers with
// -1, so neither waits for the device. They take any float type.
#pragma once

#include "kernels/nms/nms.h"

namespace opregistry::kernels {

struct BoxNms {
  DType dtype;
  const void* data;  // [images, rows, columns]
  void* out;
  int64_t images, rows, columns;
  int box_column, score_column, id_column;  // the last is negative if there is none
  float valid_threshold;                    // as `dtype` holds it
  float overlap_threshold;
  int64_t background, topk;
  bool by_class, from_centre, to_centre;
};

struct MultiBoxDetection {
  DType dtype;
  const void *scores, *deltas, *priors;
  void* out;
  int64_t images, classes, anchors;
  std::array<double, 4> variances;
  float score_threshold, overlap_threshold;
  int64_t topk;
  bool clips, by_class;
};

OPREGISTRY_DECLARE_FOR_BOTH(box_nms, const BoxNms&);
OPREGISTRY_DECLARE_FOR_BOTH(multibox_detection, const MultiBoxDetection&);

}  // namespace opregistry::kernels
