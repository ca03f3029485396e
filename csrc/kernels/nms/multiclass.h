// NMS of each class of each image, then a limit on the image's detections.
#pragma once

#include "kernels/nms/nms.h"

namespace opregistry::kernels {

struct MulticlassNms {
  // [images, classes, boxes], or [rois, columns, ...] with the classes from `first_column` on.
  const Tensor& scores;
  BoxTable boxes;  // its rows count through all the images
  NmsMethod method;
  float score_threshold;  // a candidate scores more
  int64_t skipped_class = -1;
  int64_t candidates_per_class = kNoLimit;
  int64_t detections = kNoLimit;
  Sorting sorting = Sorting::Stable;
  int first_column = 0;
  // The number of rois of each image, and its name for an error. Absent: there is one image.
  Tensor counts = {};
  const char* counts_name = "";
};

// Each framework's outputs. An image's detections come by class, and then in the order that they
// were picked, except that matrix NMS gives them by score.

struct Caffe2Detections {
  Tensor &scores, &boxes, &classes, &batch_splits, &keeps, &keeps_size;
  int first_class;
};

// With scores of [rois, classes], each class's detections come by roi.
struct PaddleDetections {
  Tensor& rows;
  // Both null for the first version, which gives [[-1]] if there is no detection.
  Tensor *index, *counts;
};

// Rows of image, class and box.
struct SelectedIndices {
  Tensor& rows;
};

OPREGISTRY_DECLARE_FOR_BOTH(multiclass_nms, const MulticlassNms&, const Caffe2Detections&);
OPREGISTRY_DECLARE_FOR_BOTH(multiclass_nms, const MulticlassNms&, const PaddleDetections&);
OPREGISTRY_DECLARE_FOR_BOTH(multiclass_nms, const MulticlassNms&, const SelectedIndices&);

}  // namespace opregistry::kernels
