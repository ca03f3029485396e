// TBlob and TShape.
#pragma once

#include "mshadow/tensor.h"
#include "opregistry/tensor.h"

namespace mxnet {

using mshadow::cpu;
using mshadow::gpu;
using mshadow::index_t;
using dim_t = int64_t;
using real_t = float;

template <class T>
class Tuple : public std::vector<T> {
 public:
  using std::vector<T>::vector;
  int ndim() const { return static_cast<int>(this->size()); }

  friend std::ostream& operator<<(std::ostream& stream, const Tuple& tuple) {
    return stream << opregistry::text(static_cast<const std::vector<T>&>(tuple));
  }
};

class TShape : public Tuple<dim_t> {
 public:
  using Tuple::Tuple;
  template <int kRank>
  TShape(const mshadow::Shape<kRank>& shape) : Tuple(shape.shape_, shape.shape_ + kRank) {}
  TShape() = default;

  size_t Size() const { return opregistry::element_count(*this); }
  size_t ProdShape(int first, int last) const {
    return TShape(begin() + first, begin() + last).Size();
  }

  template <int kRank>
  mshadow::Shape<kRank> get() const {
    OPREGISTRY_CHECK(ndim() == kRank, "a tensor of shape ", *this, " was read with ", kRank,
                     " axes");
    mshadow::Shape<kRank> shape;
    std::copy(begin(), end(), shape.shape_);
    return shape;
  }
};

using ShapeVector = std::vector<TShape>;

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
  bool CheckContiguous() const { return true; }

  template <class T>
  T* dptr() const {
    OPREGISTRY_CHECK(dtype == mshadow::dtype_of<T>(), "a ", dtype, " tensor was read as ",
                     mshadow::dtype_of<T>());
    return static_cast<T*>(dptr_);
  }

  template <class xpu, int kRank, class T>
  mshadow::Tensor<xpu, kRank, T> get_with_shape(const mshadow::Shape<kRank>& shape,
                                                mshadow::Stream<xpu>* stream = nullptr) const {
    OPREGISTRY_CHECK(size_t(shape.Size()) == Size(), "a tensor of shape ", shape_, " was read as ",
                     TShape(shape));
    return {dptr<T>(), shape, stream};
  }

  template <class xpu, int kRank, class T>
  mshadow::Tensor<xpu, kRank, T> get(mshadow::Stream<xpu>* stream = nullptr) const {
    return {dptr<T>(), shape_.get<kRank>(), stream};
  }

  template <class xpu, class T>
  mshadow::Tensor<xpu, 1, T> FlatTo1D(mshadow::Stream<xpu>* stream = nullptr) const {
    return {dptr<T>(), mshadow::Shape1(Size()), stream};
  }

  template <class xpu, class T>
  mshadow::Tensor<xpu, 2, T> FlatTo2D(mshadow::Stream<xpu>* stream = nullptr) const {
    const index_t last = size(ndim() - 1);
    return {dptr<T>(), mshadow::Shape2(shape_.ProdShape(0, ndim() - 1), last), stream};
  }
};

}  // namespace mxnet
