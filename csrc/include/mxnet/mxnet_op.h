// mxnet_op::Kernel, and the small kernels that go with it.
#pragma once

#include "mxnet/op_attr_types.h"
#include "mxnet/switches.h"
#include "opregistry/checks.h"
#include "opregistry/launch.h"
#include "opregistry/running_call.h"

#define KERNEL_ASSIGN(out, req, value)                   \
  {                                                      \
    if ((req) == ::mxnet::kAddTo) (out) += (value);      \
    else if ((req) != ::mxnet::kNullOp) (out) = (value); \
  }

namespace mxnet::op {

using namespace mshadow;

namespace mxnet_op {

using namespace mshadow;

template <class OP, class xpu>
struct Kernel;

template <class OP>
struct Kernel<OP, cpu> {
  template <class... Args>
  static bool Launch(Stream<cpu>*, size_t count, Args... args) {
    const auto map = [&](index_t i) { OP::Map(i, args...); };
    return for_each_index(opregistry::Cpu(opregistry::running_host()), count, 16, map), true;
  }
};

inline int cuda_get_num_blocks(int64_t count) {
  return std::clamp<int64_t>((count + 255) / 256, 1, 65535);
}

#ifdef __CUDACC__
template <class OP, class... Args>
__global__ void map_kernel(int64_t count, Args... args) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step)
    OP::Map(index_t(i), args...);
}

template <class OP>
struct Kernel<OP, gpu> {
  template <class... Args>
  static bool Launch(Stream<gpu>*, size_t count, Args... args) {
    map_kernel<OP, Args...>
        <<<cuda_get_num_blocks(count), 256, 0, opregistry::running_host().stream()>>>(count,
                                                                                      args...);
    return true;
  }
};
#endif

template <int kValue>
struct set_to_int {
  template <class T>
  MSHADOW_XINLINE static void Map(index_t i, T* out) {
    out[i] = T(kValue);
  }
};
using set_zero = set_to_int<0>;
using set_one = set_to_int<1>;

struct fill {
  template <class T>
  MSHADOW_XINLINE static void Map(index_t i, T* out, OpReqType req, T value) {
    KERNEL_ASSIGN(out[i], req, value);
  }
};

// Each operand is a tensor's elements or one number.
template <class OP, int kReq>
struct op_with_req {
  template <class T, class... Operands>
  MSHADOW_XINLINE static void Map(index_t i, T* out, Operands... operands) {
    KERNEL_ASSIGN(out[i], kReq, OP::Map(element<T>(operands, i)...));
  }

  template <class T, class Operand>
  MSHADOW_XINLINE static T element(Operand operand, index_t i) {
    if constexpr (std::is_pointer_v<Operand>) return T(operand[i]);
    else return T(operand);
  }
};

template <class Derivative>
struct backward_grad {
  template <class T, class... Operands>
  MSHADOW_XINLINE static T Map(T gradient, Operands... operands) {
    return T(gradient * Derivative::Map(operands...));
  }
};
template <class Derivative>
using backward_grad_tuned = backward_grad<Derivative>;

template <class xpu>
void copy(Stream<xpu>*, const TBlob& to, const TBlob& from) {
  CHECK(to.dtype == from.dtype && to.Size() == from.Size())
      << "copy takes tensors of one dtype and size";
  opregistry::copy_in_call(to.dptr_, from.dptr_, to.Size() * size_of(to.dtype), false);
}

template <int kRank>
MSHADOW_XINLINE index_t dot(const Shape<kRank>& position, const Shape<kRank>& strides) {
  index_t index = 0;
  for (int axis = 0; axis < kRank; ++axis) index += position[axis] * strides[axis];
  return index;
}

// An axis of size 1 gets a stride of 0.
template <int kRank>
MSHADOW_XINLINE Shape<kRank> calc_stride(const Shape<kRank>& shape) {
  Shape<kRank> strides;
  for (int axis = 0; axis < kRank; ++axis)
    strides[axis] = shape[axis] > 1 ? shape.ProdShape(axis + 1, kRank) : 0;
  return strides;
}

template <int kRank>
MSHADOW_XINLINE Shape<kRank> unravel(index_t index, const Shape<kRank>& shape) {
  Shape<kRank> position;
  for (int axis = kRank - 1; axis >= 0; --axis)
    position[axis] = index % shape[axis], index /= shape[axis];
  return position;
}

// An axis of size 1 broadcasts.
template <int kRank>
MSHADOW_XINLINE index_t ravel(const Shape<kRank>& position, const Shape<kRank>& shape) {
  index_t index = 0;
  for (int axis = 0; axis < kRank; ++axis)
    index = index * shape[axis] + (position[axis] < shape[axis] ? position[axis] : 0);
  return index;
}

}  // namespace mxnet_op
}  // namespace mxnet::op
