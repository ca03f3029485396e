// Losses that compare two tensors element by element, and may then sum.
#pragma once

#include "kernels/common/launcher.h"
#include "kernels/common/operand.h"

namespace opregistry::kernels {

struct PointwiseLoss {
  DType dtype;
  int64_t count;
  const void* input;
  const void* target;
  void* out;         // the loss, or the input's gradient
  bool reduce;       // forward: `out` is one element
  double factor;     // scales the sum, and every gradient
  Operand out_grad;  // backward only
};

struct KlDiv : PointwiseLoss {
  bool log_target;
};

struct BinaryCrossEntropy : PointwiseLoss {
  Operand weights;
};

OPREGISTRY_DECLARE_LAUNCHER(kl_div_forward, KlDiv);
OPREGISTRY_DECLARE_LAUNCHER(kl_div_backward, KlDiv);
OPREGISTRY_DECLARE_LAUNCHER(binary_cross_entropy_forward, BinaryCrossEntropy);
OPREGISTRY_DECLARE_LAUNCHER(binary_cross_entropy_backward, BinaryCrossEntropy);

}  // namespace opregistry::kernels
