// The element types, tensor options and storage orders of Caffe2 and ATen.
#pragma once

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
  opregistry::DType dtype;

  // Every tensor of a call lives on the call's device.
  TensorOptions device(DeviceType) const { return *this; }
};

template <class T>
TensorOptions dtype() {
  return {opregistry::dtype_of<T>()};
}

}  // namespace at

namespace caffe2 {

using at::DeviceType;
using std::string;
using std::vector;

constexpr DeviceType CPU = DeviceType::CPU;
constexpr DeviceType CUDA = DeviceType::CUDA;

enum StorageOrder { UNKNOWN = 0, NHWC = 1, NCHW = 2 };

inline StorageOrder StringToStorageOrder(const string& name) {
  if (name == "NCHW" || name == "nchw") return NCHW;
  return name == "NHWC" || name == "nhwc" ? NHWC : UNKNOWN;
}

}  // namespace caffe2
