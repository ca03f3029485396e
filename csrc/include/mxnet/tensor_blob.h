// TBlob, TShape and the device tags.
#pragma once

#include "opregistry/tensor.h"

namespace mshadow {

struct cpu {
  using Executor = opregistry::Cpu;
};
struct gpu {
  using Executor = opregistry::Cuda;
};

template <class xpu>
struct Stream : xpu::Executor {
  using xpu::Executor::Executor;
  static CUstream_st* GetStream(Stream* stream) { return stream->stream(); }
};

enum TypeFlag {
  kFloat32 = 0,
  kFloat64 = 1,
  kFloat16 = 2,
  kUint8 = 3,
  kInt32 = 4,
  kInt8 = 5,
  kInt64 = 6,
  kBool = 7,
  kInt16 = 8,
  kUint16 = 9,
  kBfloat16 = 12,
};

}  // namespace mshadow

namespace mxnet {

using mshadow::cpu;
using mshadow::gpu;
using index_t = int64_t;

class TShape : public opregistry::Shape {
 public:
  using opregistry::Shape::Shape;
  int ndim() const { return static_cast<int>(size()); }
  size_t Size() const { return opregistry::element_count(*this); }
};

class OPREGISTRY_API TBlob {
 public:
  TBlob() = default;
  explicit TBlob(const opregistry::Tensor& tensor);

  void* dptr_ = nullptr;
  TShape shape_;
  int type_flag_ = mshadow::kFloat32;
  opregistry::DType dtype = opregistry::DType::Undefined;  // not in MXNet

  int ndim() const { return shape_.ndim(); }
  index_t size(int axis) const { return shape_.at(axis); }
  size_t Size() const { return shape_.Size(); }

  template <class T>
  T* dptr() const {
    OPREGISTRY_CHECK(dtype == opregistry::dtype_of<T>(), "a ", dtype, " tensor was read as ",
                     opregistry::dtype_of<T>());
    return static_cast<T*>(dptr_);
  }
};

}  // namespace mxnet
