// mshadow's device tags, element types, and tensors as plain views. There are no expressions.
#pragma once

#include <ostream>

#include "opregistry/host.h"

#define MSHADOW_XINLINE OPREGISTRY_INLINE
#define MSHADOW_FORCE_INLINE inline

namespace mshadow {

using index_t = int64_t;
using default_real_t = float;

struct cpu {
  using Executor = opregistry::Cpu;
  static constexpr int kDevMask = 1;
};
struct gpu {
  using Executor = opregistry::Cuda;
  static constexpr int kDevMask = 2;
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
  kBfloat16 = 12
};

namespace expr {}

namespace half {

// Two of them give a third, rounded. With any other number, the result is a float.
struct half_t {
  half_t() = default;
  MSHADOW_XINLINE half_t(float value) : stored(value) {}
  MSHADOW_XINLINE operator float() const { return stored; }
  MSHADOW_XINLINE half_t operator-() const { return -float(stored); }

  opregistry::Half stored;
};

#define OPREGISTRY_HALF_OPERATOR(op)                                                          \
  template <class A, class B,                                                                 \
            class = std::enable_if_t<std::is_same_v<A, half_t> && std::is_same_v<B, half_t>>> \
  MSHADOW_XINLINE half_t operator op(A a, B b) {                                              \
    return float(a) op float(b);                                                              \
  }                                                                                           \
  MSHADOW_XINLINE half_t& operator op## = (half_t & a, float b) { return a = float(a) op b; }
OPREGISTRY_HALF_OPERATOR(+)
OPREGISTRY_HALF_OPERATOR(-)
OPREGISTRY_HALF_OPERATOR(*)
OPREGISTRY_HALF_OPERATOR(/)
#undef OPREGISTRY_HALF_OPERATOR

}  // namespace half

template <class T>
constexpr opregistry::DType dtype_of() {
  return opregistry::dtype_of<
      std::conditional_t<std::is_same_v<T, half::half_t>, opregistry::Half, T>>();
}

template <int kRank>
struct Shape {
  MSHADOW_XINLINE index_t& operator[](int axis) { return shape_[axis]; }
  MSHADOW_XINLINE index_t operator[](int axis) const { return shape_[axis]; }
  MSHADOW_XINLINE index_t ProdShape(int first, int last) const {
    index_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= shape_[axis];
    return product;
  }
  MSHADOW_XINLINE index_t Size() const { return ProdShape(0, kRank); }

  index_t shape_[kRank];
};

MSHADOW_XINLINE Shape<1> Shape1(index_t a) { return {{a}}; }
MSHADOW_XINLINE Shape<2> Shape2(index_t a, index_t b) { return {{a, b}}; }
MSHADOW_XINLINE Shape<3> Shape3(index_t a, index_t b, index_t c) { return {{a, b, c}}; }
MSHADOW_XINLINE Shape<4> Shape4(index_t a, index_t b, index_t c, index_t d) {
  return {{a, b, c, d}};
}
MSHADOW_XINLINE Shape<5> Shape5(index_t a, index_t b, index_t c, index_t d, index_t e) {
  return {{a, b, c, d, e}};
}

template <class xpu, int kRank, class T = float>
struct Tensor {
  Tensor() = default;
  MSHADOW_XINLINE Tensor(T* data, Shape<kRank> shape, Stream<xpu>* stream = nullptr)
      : dptr_(data), shape_(shape), stride_(shape[kRank - 1]), stream_(stream) {}

  MSHADOW_XINLINE index_t size(int axis) const { return shape_[axis]; }
  MSHADOW_XINLINE index_t MSize() const { return shape_.Size(); }
  MSHADOW_XINLINE bool CheckContiguous() const { return true; }

  MSHADOW_XINLINE decltype(auto) operator[](index_t index) const {
    if constexpr (kRank == 1) {
      return dptr_[index];
    } else {
      Shape<kRank - 1> rest;
      for (int axis = 1; axis < kRank; ++axis) rest[axis - 1] = shape_[axis];
      return Tensor<xpu, kRank - 1, T>(dptr_ + index * rest.Size(), rest, stream_);
    }
  }

  T* dptr_ = nullptr;
  Shape<kRank> shape_ = {};
  index_t stride_ = 0;
  Stream<xpu>* stream_ = nullptr;
};

}  // namespace mshadow
