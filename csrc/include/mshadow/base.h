// mshadow's device tags, element types and shapes.
#pragma once

#include <ostream>

#include "mshadow/half.h"
#include "opregistry/checks.h"
#include "opregistry/running_call.h"

#define MSHADOW_CINLINE MSHADOW_XINLINE
#define MSHADOW_FORCE_INLINE inline
#define MSHADOW_CONSTEXPR constexpr
#define MSHADOW_DEFAULT_DTYPE = ::mshadow::default_real_t
#define MSHADOW_USE_CUDA MXNET_USE_CUDA

// It was unsigned until MXNet 1.4, then int32_t, or int64_t in builds for large tensors.
#ifndef OPREGISTRY_MXNET_INDEX
#define OPREGISTRY_MXNET_INDEX int64_t
#endif

namespace mshadow {

using index_t = OPREGISTRY_MXNET_INDEX;
using openmp_index_t = index_t;
using default_real_t = float;

struct cpu {
  using Executor = opregistry::Cpu;
  static constexpr bool kDevCPU = true;
  static constexpr int kDevMask = 1;
};
struct gpu {
  using Executor = opregistry::Cuda;
  static constexpr bool kDevCPU = false;
  static constexpr int kDevMask = 2;
};

template <class xpu>
struct Stream : xpu::Executor {
  explicit Stream(opregistry::Host& host) : xpu::Executor(host), stream_(host.stream()) {}

  static CUstream_st* GetStream(Stream* stream) { return stream ? stream->stream_ : nullptr; }
  void Wait() { opregistry::copy_in_call(nullptr, nullptr, 0, true); }

  CUstream_st* stream_;
  // Sources check this before a matrix product.
  enum HandleState { NoHandle, OwnHandle } blas_handle_ownership_ = OwnHandle;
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

enum LayoutFlag { kNCHW = 0, kNHWC, kCHWN, kNCW = 8, kNWC, kCWN, kNCDHW = 32, kNDHWC, kCDHWN };

template <class T>
struct DataType;
#define OPREGISTRY_DATA_TYPE(T, flag)              \
  template <>                                      \
  struct DataType<T> {                             \
    static constexpr int kFlag = flag, kLanes = 1; \
  };
OPREGISTRY_DATA_TYPE(float, kFloat32)
OPREGISTRY_DATA_TYPE(double, kFloat64)
OPREGISTRY_DATA_TYPE(half::half_t, kFloat16)
OPREGISTRY_DATA_TYPE(uint8_t, kUint8)
OPREGISTRY_DATA_TYPE(int32_t, kInt32)
OPREGISTRY_DATA_TYPE(int8_t, kInt8)
OPREGISTRY_DATA_TYPE(int64_t, kInt64)
OPREGISTRY_DATA_TYPE(bool, kBool)
#undef OPREGISTRY_DATA_TYPE

constexpr int default_type_flag = kFloat32;

inline size_t mshadow_sizeof(int flag) {
  constexpr size_t kSizes[] = {4, 8, 2, 1, 4, 1, 8, 1, 2, 2, 4, 8, 2};
  CHECK(flag >= 0 && flag <= kBfloat16) << "there is no dtype " << flag;
  return kSizes[flag];
}

template <int kRank>
struct Shape {
  static constexpr int kDimension = kRank, kSubdim = kRank - 1;

  MSHADOW_XINLINE index_t& operator[](int axis) { return shape_[axis]; }
  MSHADOW_XINLINE const index_t& operator[](int axis) const { return shape_[axis]; }
  MSHADOW_XINLINE index_t ProdShape(int first, int last) const {
    index_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= shape_[axis];
    return product;
  }
  MSHADOW_XINLINE index_t Size() const { return ProdShape(0, kRank); }

  MSHADOW_XINLINE bool operator==(const Shape& other) const {
    for (int axis = 0; axis < kRank; ++axis) {
      if (shape_[axis] != other[axis]) return false;
    }
    return true;
  }
  MSHADOW_XINLINE bool operator!=(const Shape& other) const { return !(*this == other); }

  template <int kFirst, int kLast>
  MSHADOW_XINLINE Shape<kLast - kFirst> Slice() const {
    Shape<kLast - kFirst> part;
    for (int axis = kFirst; axis < kLast; ++axis) part[axis - kFirst] = shape_[axis];
    return part;
  }
  MSHADOW_XINLINE auto SubShape() const { return Slice<1, kRank>(); }
  MSHADOW_XINLINE Shape<1> FlatTo1D() const { return {{Size()}}; }
  MSHADOW_XINLINE Shape<2> FlatTo2D() const { return {{ProdShape(0, kSubdim), shape_[kSubdim]}}; }

  friend std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
    return stream << opregistry::text(opregistry::Shape(shape.shape_, shape.shape_ + kRank));
  }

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

// The same sizes, in the order of another layout's axes.
template <int kRank>
Shape<kRank> ConvertLayout(const Shape<kRank>& shape, int from, int to) {
  const auto axis_of = [](int layout, int canonical) {
    const int kind = layout % 8;
    if (kind == kNHWC) return canonical == 0 ? 0 : canonical == 1 ? kRank - 1 : canonical - 1;
    return kind == kCHWN ? (canonical + kRank - 1) % kRank : canonical;
  };
  Shape<kRank> result;
  for (int axis = 0; axis < kRank; ++axis) result[axis_of(to, axis)] = shape[axis_of(from, axis)];
  return result;
}

}  // namespace mshadow
