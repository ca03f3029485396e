// The maths of one cell, for both devices.
#pragma once

#include <cfloat>

#include "kernels/common/math.h"
#include "kernels/softmax_focal_loss/softmax_focal_loss.h"

namespace opregistry::kernels {
namespace {

OPREGISTRY_INLINE int64_t label_at(const SoftmaxFocalLoss& p, int64_t cell) {
  return p.label_dtype == DType::Int32 ? static_cast<const int32_t*>(p.labels)[cell]
                                       : static_cast<const int64_t*>(p.labels)[cell];
}

template <class T>
class Focus {
 public:
  using Real = Wide<T>;

  OPREGISTRY_INLINE explicit Focus(const SoftmaxFocalLoss& p) : gamma_(Real(p.gamma)) {
    const Real count = normalizer(p), divisor = count > 1 ? count : 1;
    background_ = Real(1 - p.alpha) / divisor;
    foreground_ = Real(p.alpha) / divisor;
  }

  // For a label that is not ignored.
  OPREGISTRY_INLINE Real weight(int64_t label) const { return label ? foreground_ : background_; }

  template <class V>
  OPREGISTRY_INLINE V loss(V p) const {
    return -power(1 - p, gamma_) * clamped_log(p);
  }

  // The gradient of a score is this times (is the label's ? 1 : 0) - its probability.
  template <class V>
  OPREGISTRY_INLINE V slope(V p) const {
    const V focusing = gamma_ * power(1 - p, gamma_ - 1) * p * clamped_log(p);
    // Where p is 1 and gamma is below 1, the legacy kernel multiplies infinity by 0. Half types
    // round to 1 all the time, so they take the limit.
    return (sizeof(T) == 2 ? (p == 1 ? V{} : focusing) : focusing) - power(1 - p, gamma_);
  }

 private:
  OPREGISTRY_INLINE static Real normalizer(const SoftmaxFocalLoss& p) {
    switch (p.normalizer_dtype) {
      case DType::Float64: return Real(*static_cast<const double*>(p.normalizer));
      case DType::Float16: return *static_cast<const Half*>(p.normalizer);
      case DType::BFloat16: return *static_cast<const BFloat16*>(p.normalizer);
      default: return *static_cast<const float*>(p.normalizer);
    }
  }

  template <class V>
  OPREGISTRY_INLINE static V power(V x, Real exponent) {
    if (exponent == 0) return splat<V>(1);
    return exponent == 1 ? x : exponent == 2 ? x * x : math::power(x, exponent);
  }

  template <class V>
  OPREGISTRY_INLINE static V clamped_log(V p) {
    return math::log(p < Real(FLT_MIN) ? splat<V>(FLT_MIN) : p);
  }

  Real gamma_, background_, foreground_;
};

}  // namespace
}  // namespace opregistry::kernels
