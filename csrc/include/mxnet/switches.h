// The macros that branch on types and requests, and those for CUDA kernels.
#pragma once

#include "mxnet/op_attr_types.h"
#include "opregistry/launch.h"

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

#define OPREGISTRY_WITH_ACCUMULATOR(flag, T, Wide, Name, WideName, ...) \
  OPREGISTRY_TYPE_CASE(flag, T, Name, using WideName [[maybe_unused]] = Wide; __VA_ARGS__)

#ifndef MSHADOW_TENSOR_H_  // mshadow's own header has these
#define MSHADOW_SGL_DBL_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type, OPREGISTRY_WIDE_CASES(__VA_ARGS__))
#define MSHADOW_REAL_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type, OPREGISTRY_REAL_CASES(__VA_ARGS__))
#define MSHADOW_IDX_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type, OPREGISTRY_TYPE_CASE(kInt64, int64_t, __VA_ARGS__))
#define MSHADOW_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type,         \
                         OPREGISTRY_REAL_CASES(__VA_ARGS__) OPREGISTRY_INTEGER_CASES(__VA_ARGS__))
#define MSHADOW_TYPE_SWITCH_WITH_BOOL MSHADOW_TYPE_SWITCH
#define MSHADOW_REAL_TYPE_SWITCH_EX(type, ...)                               \
  OPREGISTRY_TYPE_SWITCH(                                                    \
      type,                                                                  \
      OPREGISTRY_WITH_ACCUMULATOR(kFloat32, float, float, __VA_ARGS__)       \
          OPREGISTRY_WITH_ACCUMULATOR(kFloat64, double, double, __VA_ARGS__) \
              OPREGISTRY_WITH_ACCUMULATOR(kFloat16, ::mshadow::half::half_t, float, __VA_ARGS__))
#define MSHADOW_CUDA_POST_KERNEL_CHECK(name) ::opregistry::check_cuda(cudaGetLastError())
#define MSHADOW_CUDA_CALL(call) ::opregistry::check_cuda(call);
#endif

#define MXNET_INT_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type, OPREGISTRY_INTEGER_CASES(__VA_ARGS__))
#define MXNET_NO_FLOAT16_TYPE_SWITCH(type, ...) \
  OPREGISTRY_TYPE_SWITCH(type,                  \
                         OPREGISTRY_WIDE_CASES(__VA_ARGS__) OPREGISTRY_INTEGER_CASES(__VA_ARGS__))
#define MXNET_REAL_ACC_TYPE_SWITCH(type, ...)                                \
  OPREGISTRY_TYPE_SWITCH(                                                    \
      type,                                                                  \
      OPREGISTRY_WITH_ACCUMULATOR(kFloat32, float, double, __VA_ARGS__)      \
          OPREGISTRY_WITH_ACCUMULATOR(kFloat64, double, double, __VA_ARGS__) \
              OPREGISTRY_WITH_ACCUMULATOR(kFloat16, ::mshadow::half::half_t, float, __VA_ARGS__))

#define CUDA_KERNEL_LOOP(i, n) \
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#define CUDA_CALL(call)             \
  {                                 \
    ::opregistry::check_cuda(call); \
  }
#define CHECK_CUDA_ERROR(message) CUDA_CALL(cudaGetLastError())
