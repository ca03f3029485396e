// Turns a failure of CUDA's runtime into an Error.
#pragma once

#include <cuda_runtime_api.h>

#include "opregistry/error.h"

namespace opregistry {

inline void check_status(cudaError_t status) {
  if (status == cudaErrorNoKernelImageForDevice) {
    int device = 0;
    cudaDeviceProp gpu = {};
    cudaGetDevice(&device);
    cudaGetDeviceProperties(&gpu, device);
    throw Error(text("it was not built for this GPU, ", std::string(gpu.name),
                     ". Build it again on this machine, or with CUDAARCHS=", gpu.major, gpu.minor));
  }
  OPREGISTRY_CHECK(
      status != cudaErrorUnsupportedPtxVersion && status != cudaErrorJitCompilerNotFound,
      "it has no machine code for this GPU, and the driver cannot compile any, being older than "
      "the nvcc of the build. Build it again on this machine, or name the GPU in CUDAARCHS");
  OPREGISTRY_CHECK(status == cudaSuccess, "CUDA failed: ", cudaGetErrorString(status));
}

}  // namespace opregistry
