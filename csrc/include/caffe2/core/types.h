// The element types, tensor options and storage orders of Caffe2 and ATen.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "caffe2/core/logging.h"
#include "opregistry/host.h"

namespace at {

using Half = opregistry::Half;
using BFloat16 = opregistry::BFloat16;
using DeviceType = opregistry::Device;
using IntArrayRef = const opregistry::Shape&;

struct TensorOptions {
  opregistry::DType type;
  std::optional<DeviceType> place = {};

  TensorOptions device(DeviceType device) const { return {type, device}; }
};

inline TensorOptions dtype(opregistry::DType type) { return {type}; }

template <class T>
TensorOptions dtype() {
  return {opregistry::dtype_of<T>()};
}

}  // namespace at

namespace caffe2 {

using at::DeviceType;
using std::string;
using std::vector;
using float16 = at::Half;
using TIndex = int64_t;
using TypeMeta = opregistry::DType;

// With ONNX's numbers, where Caffe2 had its own.
struct TensorProto {
  enum DataType { FLOAT = 1, UINT8, INT8, UINT16, INT16, INT32, INT64, BOOL = 9, FLOAT16, DOUBLE };
};
constexpr auto TensorProto_DataType_FLOAT = TensorProto::FLOAT,
               TensorProto_DataType_DOUBLE = TensorProto::DOUBLE,
               TensorProto_DataType_INT32 = TensorProto::INT32,
               TensorProto_DataType_INT64 = TensorProto::INT64,
               TensorProto_DataType_BOOL = TensorProto::BOOL;

constexpr DeviceType CPU = DeviceType::CPU;
constexpr DeviceType CUDA = DeviceType::CUDA;

enum StorageOrder { UNKNOWN = 0, NHWC = 1, NCHW = 2 };

inline StorageOrder StringToStorageOrder(const string& name) {
  if (name == "NCHW" || name == "nchw") return NCHW;
  return name == "NHWC" || name == "nhwc" ? NHWC : UNKNOWN;
}

}  // namespace caffe2

#define CAFFE2_API
#define TORCH_API
#define C10_UNUSED [[maybe_unused]]
#define C10_DECLARE_EXPORT_CAFFE2_OP_TO_C10(...)
#define C10_EXPORT_CAFFE2_OP_TO_C10_CPU(...)
#define C10_EXPORT_CAFFE2_OP_TO_C10_CUDA(...)
