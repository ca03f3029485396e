// mshadow::Tensor, a view whose rows may lie `stride_` apart.
#pragma once

#include "mshadow/base.h"
#include "mshadow/expression.h"

namespace mshadow {

namespace expr {
template <class E>
struct TransposeExp;
}

template <class xpu, int kRank, class DType = float>
struct Tensor : expr::RValueExp<Tensor<xpu, kRank, DType>, DType> {
  using Device = xpu;
  static constexpr bool kDevCPU = xpu::kDevCPU;
  static constexpr int kDim = kRank, kSubdim = kRank - 1;

  Tensor() = default;
  MSHADOW_XINLINE Tensor(const Shape<kRank>& shape) : Tensor(nullptr, shape) {}
  MSHADOW_XINLINE Tensor(DType* data, const Shape<kRank>& shape, Stream<xpu>* stream = nullptr)
      : Tensor(data, shape, shape[kSubdim], stream) {}
  MSHADOW_XINLINE Tensor(DType* data, const Shape<kRank>& shape, index_t stride,
                         Stream<xpu>* stream)
      : dptr_(data), shape_(shape), stride_(stride), stream_(stream) {}

  // Assigning a tensor of the same type copies the view. Anything else is computed into it.
  template <class E, class = std::enable_if_t<!std::is_base_of_v<Tensor, E>>>
  Tensor& operator=(const E& source) {
    return this->fill_from(source), *this;
  }

  MSHADOW_XINLINE index_t size(int axis) const { return shape_[axis]; }
  template <int kFirst>
  MSHADOW_XINLINE index_t MemSize() const {
    return kRank == 1 ? shape_[0] : stride_ * shape_.ProdShape(kFirst, kSubdim);
  }
  MSHADOW_XINLINE index_t MSize() const { return MemSize<0>(); }
  MSHADOW_XINLINE bool CheckContiguous() const { return kRank == 1 || stride_ == shape_[kSubdim]; }
  void set_stream(Stream<xpu>* stream) { stream_ = stream; }

  MSHADOW_XINLINE Tensor<xpu, 1, DType> FlatTo1D() const {
    return {dptr_, shape_.FlatTo1D(), stream_};
  }
  MSHADOW_XINLINE Tensor<xpu, 2, DType> FlatTo2D() const {
    return {dptr_, shape_.FlatTo2D(), kRank == 1 ? shape_[0] : stride_, stream_};
  }

  MSHADOW_XINLINE decltype(auto) operator[](int64_t index) const {
    if constexpr (kRank == 1) return dptr_[index];
    else
      return Tensor<xpu, kSubdim, DType>(dptr_ + index * MemSize<1>(), shape_.SubShape(), stride_,
                                         stream_);
  }

  MSHADOW_XINLINE Tensor Slice(int64_t begin, int64_t end) const {
    Shape<kRank> shape = shape_;
    shape[0] = end - begin;
    if constexpr (kRank == 1) return {dptr_ + begin, shape, stream_};
    else return {dptr_ + begin * MemSize<1>(), shape, stride_, stream_};
  }

  expr::TransposeExp<Tensor> T() const { return expr::TransposeExp<Tensor>(*this); }

  // These two are not in mshadow.
  MSHADOW_XINLINE DType at(int64_t i) const { return reference(i); }
  MSHADOW_XINLINE DType& reference(int64_t i) const {
    return dptr_[CheckContiguous() ? i : i / shape_[kSubdim] * stride_ + i % shape_[kSubdim]];
  }

  DType* dptr_ = nullptr;
  Shape<kRank> shape_ = {};
  index_t stride_ = 0;
  Stream<xpu>* stream_ = nullptr;
};

}  // namespace mshadow

// The built-in operators need none of these.
#ifdef OPREGISTRY_PLUGIN
#include "mshadow/cuda.h"
#include "mshadow/functions.h"
#include "mshadow/products.h"
#include "mshadow/reductions.h"
#include "mshadow/views.h"
#include "mshadow/windows.h"
#endif
