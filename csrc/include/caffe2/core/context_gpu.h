#pragma once

#include "caffe2/core/context.h"

namespace caffe2 {

class CUDAContext : public opregistry::Cuda {
 public:
  using Cuda::Cuda;
  static constexpr DeviceType GetDeviceType() { return CUDA; }
  CUstream_st* cuda_stream() const { return stream(); }
};

}  // namespace caffe2
