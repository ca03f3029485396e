// The losses of Detectron's Caffe2 module, and the softmax that RetinaNet uses at test time.
#pragma once

#include "kernels/common/launcher.h"
#include "opregistry/tensor.h"

namespace opregistry::kernels {

// Without `out_grad` a launcher writes the operator's output, and with it the gradient of `input`.
struct DetectronCall {
  Tensor input, out_grad;
  void* out;
};

// The input is [N, anchors * classes, H, W], and the labels are int32 [N, anchors, H, W].
struct SigmoidFocal : DetectronCall {
  Tensor labels, normalizer;
  int classes;
  double gamma, alpha, scale;
};

// Backward takes the probabilities as `input`.
struct GroupSoftmax : DetectronCall {
  int classes;
};

struct SmoothL1 : DetectronCall {
  Tensor target, inside, outside;
  double beta, scale;
};

// A location is (image, first of four channels, y, x). One outside the input is an Error on the
// CPU. On CUDA it makes the loss NaN, and the first element of the gradient.
struct SelectSmoothL1 : DetectronCall {
  Tensor target, locations, normalizer;
  double beta, scale;
};

struct SigmoidCrossEntropy : DetectronCall {
  Tensor labels;
  bool normalize;
  double scale;
};

OPREGISTRY_DECLARE_LAUNCHER(run_detectron, SigmoidFocal);
OPREGISTRY_DECLARE_LAUNCHER(run_detectron, GroupSoftmax);
OPREGISTRY_DECLARE_LAUNCHER(run_detectron, SmoothL1);
OPREGISTRY_DECLARE_LAUNCHER(run_detectron, SelectSmoothL1);
OPREGISTRY_DECLARE_LAUNCHER(run_detectron, SigmoidCrossEntropy);

}  // namespace opregistry::kernels
