// The p-norm along the middle axis of an (outer, length, inner) tensor.
#pragma once

#include "kernels/common/launcher.h"

namespace opregistry::kernels {

struct PNorm {
  DType dtype;
  int64_t outer, length, inner;
  double order;
  const void* x;
  void* out;  // the norm, or the gradient of x
  // Backward only.
  const void* norm = nullptr;
  const void* norm_grad = nullptr;
};

OPREGISTRY_DECLARE_LAUNCHER(p_norm_forward, PNorm);
OPREGISTRY_DECLARE_LAUNCHER(p_norm_backward, PNorm);

}  // namespace opregistry::kernels
