// The part of onnxruntime's C ABI that this library uses. No package on PyPI has the real header,
// and with these declarations one build serves every onnxruntime from 1.18 on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "opregistry/error.h"

namespace opregistry::ort {

constexpr uint32_t kApiVersion = 17;

struct Status;
struct SessionOptions;
struct Domain;
struct KernelInfo;
struct KernelContext;
struct Value;
struct TypeAndShape;
struct MemoryInfo;
struct Allocator;
struct CustomOp;

// OrtApi is an append-only table of functions.
using Api = void (*)();

struct ApiBase {
  const Api* (*get_api)(uint32_t version);
  const char* (*get_version)();
};

enum ErrorCode { kFail = 1, kInvalidArgument = 2, kNotImplemented = 9 };
enum Characteristic { kRequired = 0, kOptional = 1, kVariadic = 2 };
enum AllocatorType { kDeviceAllocator = 0, kArenaAllocator = 1 };
constexpr int kDefaultMemory = 0;

struct CustomOp {
  uint32_t version;
  void* legacy_create;
  const char* (*name)(const CustomOp*);
  const char* (*provider)(const CustomOp*);
  int (*input_type)(const CustomOp*, size_t);
  size_t (*input_count)(const CustomOp*);
  int (*output_type)(const CustomOp*, size_t);
  size_t (*output_count)(const CustomOp*);
  void* legacy_compute;
  void (*destroy)(void* kernel);
  int (*input_characteristic)(const CustomOp*, size_t);
  int (*output_characteristic)(const CustomOp*, size_t);
  int (*input_memory_type)(const CustomOp*, size_t);
  int (*variadic_input_least)(const CustomOp*);
  int (*variadic_input_homogeneous)(const CustomOp*);
  int (*variadic_output_least)(const CustomOp*);
  int (*variadic_output_homogeneous)(const CustomOp*);
  Status* (*create)(const CustomOp*, const Api*, const KernelInfo*, void** kernel);
  Status* (*compute)(void* kernel, KernelContext*);
  // Shape inference, version range and aliasing hooks. The shape hook must stay null: it cannot
  // say "rank unknown", and onnxruntime then folds shapes to wrong constants.
  void* unused[7];
};
static_assert(sizeof(CustomOp) == 208);

// Set by RegisterCustomOps.
inline const Api* api = nullptr;

template <int kSlot, class Signature>
struct Function;

template <int kSlot, class Result, class... Parameters>
struct Function<kSlot, Result(Parameters...)> {
  Result operator()(Parameters... arguments) const {
    return reinterpret_cast<Result (*)(Parameters...)>(api[kSlot])(arguments...);
  }
};

// clang-format off
constexpr Function<0, Status*(int, const char*)> CreateStatus;
constexpr Function<2, const char*(const Status*)> GetErrorMessage;
constexpr Function<26, Status*(const char*, Domain**)> CreateCustomOpDomain;
constexpr Function<27, Status*(Domain*, const CustomOp*)> CustomOpDomain_Add;
constexpr Function<28, Status*(SessionOptions*, Domain*)> AddCustomOpDomain;
constexpr Function<51, Status*(const Value*, void**)> GetTensorMutableData;
constexpr Function<60, Status*(const TypeAndShape*, int*)> GetTensorElementType;
constexpr Function<61, Status*(const TypeAndShape*, size_t*)> GetDimensionsCount;
constexpr Function<62, Status*(const TypeAndShape*, int64_t*, size_t)> GetDimensions;
constexpr Function<65, Status*(const Value*, TypeAndShape**)> GetTensorTypeAndShape;
constexpr Function<69, Status*(int, int, MemoryInfo**)> CreateCpuMemoryInfo;
constexpr Function<75, Status*(Allocator*, size_t, void**)> AllocatorAlloc;
constexpr Function<76, Status*(Allocator*, void*)> AllocatorFree;
constexpr Function<85, Status*(const KernelInfo*, const char*, float*)> KernelInfoGetAttribute_float;
constexpr Function<86, Status*(const KernelInfo*, const char*, int64_t*)> KernelInfoGetAttribute_int64;
constexpr Function<87, Status*(const KernelInfo*, const char*, char*, size_t*)> KernelInfoGetAttribute_string;
constexpr Function<88, Status*(const KernelContext*, size_t*)> KernelContext_GetInputCount;
constexpr Function<89, Status*(const KernelContext*, size_t*)> KernelContext_GetOutputCount;
constexpr Function<90, Status*(const KernelContext*, size_t, const Value**)> KernelContext_GetInput;
constexpr Function<91, Status*(KernelContext*, size_t, const int64_t*, size_t, Value**)> KernelContext_GetOutput;
constexpr Function<93, void(Status*)> ReleaseStatus;
constexpr Function<94, void(MemoryInfo*)> ReleaseMemoryInfo;
constexpr Function<99, void(TypeAndShape*)> ReleaseTensorTypeAndShapeInfo;
constexpr Function<130, Status*(SessionOptions*, const char*, const char*)> AddSessionConfigEntry;
constexpr Function<132, void(Allocator*)> ReleaseAllocator;
constexpr Function<217, Status*(const KernelInfo*, KernelInfo**)> CopyKernelInfo;
constexpr Function<218, void(KernelInfo*)> ReleaseKernelInfo;
constexpr Function<162, Status*(const KernelInfo*, const char*, float*, size_t*)> KernelInfoGetAttributeArray_float;
constexpr Function<163, Status*(const KernelInfo*, const char*, int64_t*, size_t*)> KernelInfoGetAttributeArray_int64;
constexpr Function<193, Status*(const KernelContext*, void**)> KernelContext_GetGPUComputeStream;
constexpr Function<237, Status*(const SessionOptions*, const char*, int*)> HasSessionConfigEntry;
constexpr Function<253, Status*(const KernelContext*, const MemoryInfo*, Allocator**)> KernelContext_GetAllocator;
constexpr Function<274, Status*(const KernelContext*, void (*)(void*, size_t), size_t, size_t, void*)> KernelContext_ParallelFor;
// clang-format on

inline bool succeeded(Status* status) {
  if (status) ReleaseStatus(status);
  return !status;
}

inline void check(Status* status) {
  if (!status) return;
  const std::string message = GetErrorMessage(status);
  ReleaseStatus(status);
  throw Error("onnxruntime failed: " + message);
}

// No exception may cross the C boundary.
template <class Action>
Status* as_status(Action action) {
  try {
    action();
    return nullptr;
  } catch (const Unsupported& error) {
    return CreateStatus(kNotImplemented, error.what());
  } catch (const Error& error) {
    return CreateStatus(kInvalidArgument, error.what());
  } catch (const std::exception& error) {
    return CreateStatus(kFail, error.what());
  }
}

}  // namespace opregistry::ort
