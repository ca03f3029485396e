// CUDAContext and the launch macros.
#pragma once

#include "caffe2/core/context.h"
#include "opregistry/launch.h"

namespace caffe2 {

class CUDAContext : public BasicContext<opregistry::Cuda> {
 public:
  using BasicContext::BasicContext;
  CUstream_st* cuda_stream() const { return stream(); }
  int cuda_gpu_id() const { return device_id(); }
};

constexpr int CAFFE_CUDA_NUM_THREADS = 128;
constexpr int CAFFE_MAXIMUM_NUM_BLOCKS = 4096;

inline int CAFFE_GET_BLOCKS(int64_t count) {
  const int64_t blocks = (count + CAFFE_CUDA_NUM_THREADS - 1) / CAFFE_CUDA_NUM_THREADS;
  return static_cast<int>(std::clamp<int64_t>(blocks, 1, CAFFE_MAXIMUM_NUM_BLOCKS));
}

}  // namespace caffe2

#ifdef __CUDACC__
#include <cassert>

namespace c10::cuda::compat {
using ::abs;
using ::ceil;
using ::exp;
using ::floor;
using ::log;
using ::max;
using ::min;
using ::pow;
using ::sqrt;
using ::tanh;
}  // namespace c10::cuda::compat

#define CUDA_1D_KERNEL_LOOP(i, n) \
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#define CUDA_2D_KERNEL_LOOP(i, n, j, m) \
  CUDA_1D_KERNEL_LOOP(i, n)             \
  for (size_t j = blockIdx.y * blockDim.y + threadIdx.y; j < (m); j += blockDim.y * gridDim.y)
#define CUDA_ENFORCE(call, ...) ::opregistry::check_cuda(call)
#define CUDA_CHECK CUDA_ENFORCE
#define C10_CUDA_CHECK CUDA_ENFORCE
#define C10_CUDA_KERNEL_LAUNCH_CHECK() CUDA_ENFORCE(cudaGetLastError())
#define CUDA_KERNEL_ASSERT assert

namespace caffe2 {
template <class T>
__device__ T gpu_atomic_add(T* address, T value) {
  return atomicAdd(address, value);
}
}  // namespace caffe2
#endif
