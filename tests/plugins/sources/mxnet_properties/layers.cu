#include "./layers-inl.h"

namespace mxnet::op {

__global__ void multiply_all(float* y, float scale) { y[threadIdx.x] *= scale; }

// It names no stream, checks nothing, and fails to launch on more than 1024 numbers.
void Multiply(Tensor<gpu, 1> y, float scale) { multiply_all<<<1, y.size(0)>>>(y.dptr_, scale); }

template <>
Operator* CreateOp<gpu>(LayerParam param, int dtype) {
  return MakeLayer<gpu>(param, dtype);
}

}  // namespace mxnet::op
