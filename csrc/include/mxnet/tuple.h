// Tuple and TShape.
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
  using Base = std::vector<T>;

 public:
  Tuple() = default;
  Tuple(std::initializer_list<T> items) : Base(items) {}
  Tuple(Base items) : Base(std::move(items)) {}
  template <class Iterator, class = std::enable_if_t<!std::is_arithmetic_v<Iterator>>>
  Tuple(Iterator first, Iterator last) : Base(first, last) {}
  Tuple(int count, std::common_type_t<T> value) : Base(std::max(count, 0), value) {}

  int ndim() const { return static_cast<int>(this->size()); }

  T& operator[](int64_t index) { return const_cast<T&>(std::as_const(*this)[index]); }
  const T& operator[](int64_t index) const {
    if (this->empty() && index >= 0 && index < 4) return spare_[index];
    OPREGISTRY_CHECK(index >= 0 && index < ndim(), *this, " has no element ", index);
    return this->data()[index];
  }

  friend std::ostream& operator<<(std::ostream& stream, const Tuple& tuple) {
    return stream << opregistry::text(static_cast<const Base&>(tuple));
  }

 private:
  // MXNet had room for four elements even in an empty tuple, and sources write there.
  T spare_[4] = {};
};

// One with no axes is unknown.
class TShape : public Tuple<dim_t> {
 public:
  using Tuple::Tuple;
  TShape() = default;
  TShape(int rank) : Tuple(rank, 1) {}
  TShape(const Tuple& sizes) : Tuple(sizes) {}
  template <int kRank>
  TShape(const mshadow::Shape<kRank>& shape) : Tuple(shape.shape_, shape.shape_ + kRank) {}

  size_t Size() const { return opregistry::element_count(*this); }
  size_t ProdShape(int first, int last) const {
    size_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= (*this)[axis];
    return product;
  }

  template <int kRank>
  mshadow::Shape<kRank> get() const {
    OPREGISTRY_CHECK(ndim() == kRank, "a tensor of shape ", *this, " was read with ", kRank,
                     " axes");
    OPREGISTRY_CHECK(std::count(begin(), end(), -1) || size_t(index_t(Size())) == Size(),
                     "a tensor of shape ", *this, " is too large for its source's index_t");
    mshadow::Shape<kRank> shape;
    std::copy(begin(), end(), shape.shape_);
    return shape;
  }

  mshadow::Shape<2> FlatTo2D() const {
    return mshadow::Shape2(ProdShape(0, ndim() - 1), empty() ? 1 : back());
  }
  mshadow::Shape<3> FlatTo3D(int first, int last) const {
    return mshadow::Shape3(ProdShape(0, first), ProdShape(first, last + 1),
                           ProdShape(last + 1, ndim()));
  }
  mshadow::Shape<3> FlatTo3D(int axis) const { return FlatTo3D(axis, axis); }

  template <int kRank>
  bool operator==(const mshadow::Shape<kRank>& other) const {
    return *this == TShape(other);
  }
  template <int kRank>
  bool operator!=(const mshadow::Shape<kRank>& other) const {
    return *this != TShape(other);
  }
};

using ShapeVector = std::vector<TShape>;

inline bool ndim_is_known(const TShape& shape) { return shape.ndim() > 0; }
inline bool dim_size_is_known(dim_t size) { return size != -1; }
inline bool dim_size_is_known(const TShape& shape, int axis) { return shape[axis] != -1; }
inline bool shape_is_known(const TShape& shape) {
  return ndim_is_known(shape) && !std::count(shape.begin(), shape.end(), -1);
}

}  // namespace mxnet
