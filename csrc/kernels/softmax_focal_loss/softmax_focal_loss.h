// A softmax over the classes of each cell, and the focal loss of the cell's label.
#pragma once

#include "kernels/common/launcher.h"

namespace opregistry::kernels {

// Scores are (groups, classes, cells), where a group is one anchor of one image.
struct SoftmaxFocalLoss {
  DType dtype, label_dtype, normalizer_dtype;
  int64_t groups, cells;
  int classes;
  double gamma, alpha, scale;
  const void* labels;
  const void* normalizer;
  const void* input;  // the scores, or backward, the probabilities
  void* output;       // the probabilities, or backward, the scores' gradient
  void* loss = nullptr;
  const void* loss_grad = nullptr;
};

OPREGISTRY_DECLARE_LAUNCHER(softmax_focal_loss_forward, SoftmaxFocalLoss);
OPREGISTRY_DECLARE_LAUNCHER(softmax_focal_loss_backward, SoftmaxFocalLoss);

}  // namespace opregistry::kernels
