// mxnet_op::Kernel, and the switches on types and requests.
#pragma once

#include "mxnet/op_attr_types.h"
#include "opregistry/checks.h"
#include "opregistry/launch.h"
#include "opregistry/running_call.h"

namespace mxnet::op {

using namespace mshadow;

namespace mxnet_op {

using namespace mshadow;

template <class OP, class xpu>
struct Kernel {
  template <class... Args>
  static bool Launch(Stream<xpu>* stream, size_t count, Args... args) {
    return opregistry::for_each_index(*stream, count, 8,
                                      [=] OPREGISTRY_BOTH(int64_t i) { Kernel{}(i, args...); }),
           true;
  }

  // A host-only Map is fine in a kernel for the CPU.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
  template <class... Args>
  OPREGISTRY_BOTH void operator()(index_t i, Args... args) const {
    OP::Map(i, args...);
  }
};

struct set_zero {
  template <class T>
  MSHADOW_XINLINE static void Map(index_t i, T* out) {
    out[i] = T(0);
  }
};

struct fill {
  template <class T>
  MSHADOW_XINLINE static void Map(index_t i, T* out, OpReqType req, T value) {
    if (req != kNullOp) out[i] = req == kAddTo ? T(out[i] + value) : value;
  }
};

template <class xpu>
void copy(Stream<xpu>*, const TBlob& to, const TBlob& from) {
  CHECK(to.dtype == from.dtype && to.Size() == from.Size())
      << "copy takes tensors of one dtype and size";
  opregistry::copy_in_call(to.dptr_, from.dptr_, to.Size() * size_of(to.dtype), false);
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

#define KERNEL_ASSIGN(out, req, value)                   \
  {                                                      \
    if ((req) == ::mxnet::kAddTo) (out) += (value);      \
    else if ((req) != ::mxnet::kNullOp) (out) = (value); \
  }

#define MXNET_ASSIGN_REQ_SWITCH(req, Name, ...)            \
  if ((req) == ::mxnet::kAddTo) {                          \
    constexpr ::mxnet::OpReqType Name = ::mxnet::kAddTo;   \
    {                                                      \
      __VA_ARGS__                                          \
    }                                                      \
  } else if ((req) != ::mxnet::kNullOp) {                  \
    constexpr ::mxnet::OpReqType Name = ::mxnet::kWriteTo; \
    {                                                      \
      __VA_ARGS__                                          \
    }                                                      \
  }

#define OPREGISTRY_TYPE_CASE(flag, T, Name, ...) \
  case ::mshadow::flag: {                        \
    using Name [[maybe_unused]] = T;             \
    {                                            \
      __VA_ARGS__                                \
    }                                            \
  } break;
#define OPREGISTRY_TYPE_SWITCH(type, ...)                       \
  switch (type) {                                               \
    __VA_ARGS__                                                 \
    default: LOG(FATAL) << "there is no kernel for this dtype"; \
  }
#define OPREGISTRY_WIDE_CASES(...)                   \
  OPREGISTRY_TYPE_CASE(kFloat32, float, __VA_ARGS__) \
  OPREGISTRY_TYPE_CASE(kFloat64, double, __VA_ARGS__)
#define OPREGISTRY_REAL_CASES(...)   \
  OPREGISTRY_WIDE_CASES(__VA_ARGS__) \
  OPREGISTRY_TYPE_CASE(kFloat16, ::mshadow::half::half_t, __VA_ARGS__)
#define OPREGISTRY_INTEGER_CASES(...)                \
  OPREGISTRY_TYPE_CASE(kUint8, uint8_t, __VA_ARGS__) \
  OPREGISTRY_TYPE_CASE(kInt8, int8_t, __VA_ARGS__)   \
  OPREGISTRY_TYPE_CASE(kInt32, int32_t, __VA_ARGS__) \
  OPREGISTRY_TYPE_CASE(kInt64, int64_t, __VA_ARGS__)

#define MSHADOW_SGL_DBL_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type, OPREGISTRY_WIDE_CASES(__VA_ARGS__))
#define MSHADOW_REAL_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type, OPREGISTRY_REAL_CASES(__VA_ARGS__))
#define MXNET_INT_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type, OPREGISTRY_INTEGER_CASES(__VA_ARGS__))
#define MSHADOW_IDX_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type, OPREGISTRY_TYPE_CASE(kInt64, int64_t, __VA_ARGS__))
#define MSHADOW_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type,         \
                         OPREGISTRY_REAL_CASES(__VA_ARGS__) OPREGISTRY_INTEGER_CASES(__VA_ARGS__))
#define MSHADOW_TYPE_SWITCH_WITH_BOOL MSHADOW_TYPE_SWITCH

#ifdef __CUDACC__
#define CUDA_KERNEL_LOOP(i, n) \
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#define MSHADOW_CUDA_POST_KERNEL_CHECK(name) ::opregistry::check_cuda(cudaGetLastError())
#define CUDA_CALL ::opregistry::check_cuda
#endif
