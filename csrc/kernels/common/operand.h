// An input of an elementwise kernel that may be absent, a single value, or broadcast.
#pragma once

#include "opregistry/tensor.h"

namespace opregistry::kernels {

class Operand {
 public:
  enum class Kind { Ones, Single, Dense, Broadcast };

  Operand() = default;

  // An absent tensor reads as ones. A tensor with as many elements as `full` is read flat; any
  // other must broadcast to `full`.
  Operand(const Tensor& tensor, const Shape& full) : data(tensor.raw()) {
    if (!tensor.present()) return;
    const int64_t count = tensor.count(), full_count = element_count(full);
    kind = count == full_count || full_count == 0 ? Kind::Dense
           : count == 1                           ? Kind::Single
                                                  : Kind::Broadcast;
    if (kind == Kind::Broadcast) merge_axes(tensor.shape(), full);
  }

  // Fills to[0] to to[count - 1] with the elements from `start` on, for Kind::Broadcast.
  template <int N, class T>
  OPREGISTRY_INLINE void gather(int64_t start, int64_t count, T (&to)[N]) const {
    Run run = {0, 0};
    for (int i = 0; i < N; ++i) {
      if (i >= count) break;
      if (run.left == 0) run = locate(start + i);
      to[i] = static_cast<const T*>(data)[run.offset];
      run = {run.offset + strides_[0], run.left - 1};
    }
  }

  const void* data = nullptr;
  Kind kind = Kind::Ones;

 private:
  static constexpr int kMaxAxes = 8;

  struct Run {
    int64_t offset, left;
  };

  // Neighbouring axes that are both broadcast, or both not, become one. The fastest comes first.
  void merge_axes(const Shape& own, const Shape& full) {
    int64_t stride = 1;
    for (size_t i = 1; i <= full.size(); ++i) {
      const int64_t size = full[full.size() - i];
      if (size == 1) continue;
      const bool repeats = i > own.size() || own[own.size() - i] == 1;
      if (axes_ == 0 || repeats != (strides_[axes_ - 1] == 0)) {
        OPREGISTRY_CHECK(axes_ < kMaxAxes, "broadcasting ", own, " to ", full, " is too intricate");
        sizes_[axes_] = 1;
        strides_[axes_++] = repeats ? 0 : stride;
      }
      sizes_[axes_ - 1] *= size;
      if (!repeats) stride *= size;
    }
  }

  OPREGISTRY_INLINE Run locate(int64_t index) const {
    Run run = {0, 0};
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 0; axis < axes_; ++axis) {
      const int64_t position = index % sizes_[axis];
      index /= sizes_[axis];
      run.offset += position * strides_[axis];
      if (axis == 0) run.left = sizes_[0] - position;
    }
    return run;
  }

  int axes_ = 0;
  int64_t sizes_[kMaxAxes] = {}, strides_[kMaxAxes] = {};
};

}  // namespace opregistry::kernels
