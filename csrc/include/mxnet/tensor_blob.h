// TBlob, a view of a tensor of any type and rank.
#pragma once

#include "mxnet/tuple.h"

namespace mxnet {

OPREGISTRY_API opregistry::DType dtype_of_flag(int flag);
OPREGISTRY_API int flag_of(opregistry::DType dtype);

class TBlob {
 public:
  TBlob() = default;
  TBlob(void* data, const TShape& shape, int dev_mask, int type_flag, int /*device*/ = -1)
      : dptr_(data),
        shape_(shape),
        type_flag_(type_flag),
        dev_mask_(dev_mask),
        dtype(dtype_of_flag(type_flag)) {}
  template <class T>
  TBlob(T* data, const TShape& shape, int dev_mask)
      : TBlob(static_cast<void*>(data), shape, dev_mask, mshadow::DataType<T>::kFlag) {}
  template <class xpu, int kRank, class T>
  TBlob(const mshadow::Tensor<xpu, kRank, T>& tensor)
      : TBlob(tensor.dptr_, tensor.shape_, xpu::kDevMask) {}
  // Not in MXNet.
  TBlob(const opregistry::Tensor& tensor, opregistry::Device device)
      : dptr_(const_cast<void*>(tensor.raw())),
        shape_(tensor.shape()),
        type_flag_(flag_of(tensor.dtype())),
        dev_mask_(device == opregistry::Device::CPU ? cpu::kDevMask : gpu::kDevMask),
        dtype(tensor.dtype()) {}

  void* dptr_ = nullptr;
  TShape shape_;
  int type_flag_ = mshadow::kFloat32;
  int dev_mask_ = cpu::kDevMask;
  opregistry::DType dtype = opregistry::DType::Undefined;  // not in MXNet

  int ndim() const { return shape_.ndim(); }
  index_t size(int axis) const { return shape_[axis]; }
  size_t Size() const { return shape_.Size(); }
  bool CheckContiguous() const { return true; }
  int dev_mask() const { return dev_mask_; }

  TBlob reshape(const TShape& shape) const {
    OPREGISTRY_CHECK(shape.Size() == Size(), "a tensor of shape ", shape_, " was read as ", shape);
    return {dptr_, shape, dev_mask_, type_flag_};
  }

  template <class T>
  T* dptr() const {
    constexpr int kFlag = mshadow::DataType<std::remove_const_t<T>>::kFlag;
    OPREGISTRY_CHECK(type_flag_ == kFlag, "a ", dtype, " tensor was read as ",
                     dtype_of_flag(kFlag));
    return static_cast<T*>(dptr_);
  }

  template <class xpu, int kRank, class T>
  mshadow::Tensor<xpu, kRank, T> get(mshadow::Stream<xpu>* stream = nullptr) const {
    OPREGISTRY_CHECK(xpu::kDevMask == dev_mask_, "a tensor was read on the wrong device");
    return {dptr<T>(), shape_.get<kRank>(), stream};
  }

  template <class xpu, int kRank, class T>
  mshadow::Tensor<xpu, kRank, T> get_with_shape(const mshadow::Shape<kRank>& shape,
                                                mshadow::Stream<xpu>* stream = nullptr) const {
    return reshape(shape).template get<xpu, kRank, T>(stream);
  }

  template <class xpu, class T>
  mshadow::Tensor<xpu, 1, T> FlatTo1D(mshadow::Stream<xpu>* stream = nullptr) const {
    return get_with_shape<xpu, 1, T>(mshadow::Shape1(Size()), stream);
  }

  template <class xpu, class T>
  mshadow::Tensor<xpu, 2, T> FlatTo2D(mshadow::Stream<xpu>* stream = nullptr) const {
    return get_with_shape<xpu, 2, T>(shape_.FlatTo2D(), stream);
  }

  template <class xpu, class T>
  mshadow::Tensor<xpu, 3, T> FlatTo3D(int first, int last,
                                      mshadow::Stream<xpu>* stream = nullptr) const {
    return get_with_shape<xpu, 3, T>(shape_.FlatTo3D(first, last), stream);
  }

  template <class xpu, class T>
  mshadow::Tensor<xpu, 3, T> FlatTo3D(int axis, mshadow::Stream<xpu>* stream = nullptr) const {
    return FlatTo3D<xpu, T>(axis, axis, stream);
  }

  // The first axes are merged, or axes of size 1 are put before them.
  template <class xpu, int kRank, class T>
  mshadow::Tensor<xpu, kRank, T> FlatToKD(mshadow::Stream<xpu>* stream = nullptr) const {
    TShape shape(kRank);
    for (int axis = 0; axis < ndim(); ++axis)
      shape[std::max(axis + kRank - ndim(), 0)] *= size(axis);
    return reshape(shape).template get<xpu, kRank, T>(stream);
  }
};

}  // namespace mxnet
