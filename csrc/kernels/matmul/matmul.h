// Batched matrix products. The core links no BLAS.
#pragma once

#include "kernels/common/launcher.h"
#include "opregistry/blas.h"

namespace opregistry::kernels {

// The columns of `out` have a stride of 1. The CPU takes float32 and float64. CUDA takes every
// float type, and prefers the host's library to its own plain kernel.
OPREGISTRY_DECLARE_LAUNCHER(multiply, MatrixProduct);

}  // namespace opregistry::kernels
