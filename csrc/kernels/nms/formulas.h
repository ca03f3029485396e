// What the kinds of NMS do with an overlap, for both devices.
#pragma once

#include "kernels/nms/nms.h"
#include "kernels/nms/rotated.h"

namespace opregistry::kernels {

// Calls `function` with a value of the table's kind of box: Box<T> or RotatedBox.
template <class T, class Function>
void visit_shape(const BoxTable& table, Function function) {
  if (table.radians_per_unit == 0) function(Box<T>{});
  else if constexpr (std::is_same_v<T, float>) function(RotatedBox{});
  else throw Error("rotated boxes must be float32");
}

template <class Shape>
OPREGISTRY_INLINE Shape shape_at(const BoxTable& table, int index) {
  if constexpr (std::is_same_v<Shape, RotatedBox>)
    return RotatedBox(table.box<float>(index), table.radians_per_unit);
  else return measured(table.box<decltype(Shape::area)>(index), table.measure);
}

// The order matters to the last bit of rotated boxes, and to upright ones that hold a NaN.
template <class Shape>
OPREGISTRY_INLINE auto overlap_with_kept(const Shape& box, const Shape& kept, Measure measure) {
  constexpr bool kRotated = std::is_same_v<Shape, RotatedBox>;
  return overlap(kRotated ? kept : box, kRotated ? box : kept, measure);
}

template <class T>
OPREGISTRY_INLINE bool is_too_much(T ratio, T threshold, bool nan_suppresses) {
  return ratio > threshold || (nan_suppresses && ratio != ratio);
}

template <class T>
OPREGISTRY_INLINE T adapted(T threshold, float eta) {
  return eta < 1 && threshold > T(0.5) ? threshold * eta : threshold;
}

template <class T>
OPREGISTRY_INLINE T soft_weight(T ratio, const SoftNms& method) {
  if (method.decay == SoftNms::Decay::Gaussian)
    return ratio == 0 ? 1 : portable_exp<T>(-ratio * ratio / method.sigma);
  if (!(ratio > static_cast<T>(method.threshold))) return 1;
  return method.decay == SoftNms::Decay::Linear ? 1 - ratio : 0;
}

template <class T>
OPREGISTRY_INLINE bool survives(T score, const SoftNms& method) {
  return method.drops_by_swapping ? !(score < method.min_score) : score >= method.min_score;
}

// The factor by which matrix NMS lowers one score.
template <class T>
class MatrixDecay {
 public:
  OPREGISTRY_INLINE explicit MatrixDecay(const MatrixNms& method)
      : method_(method), least_(method.gaussian ? 0 : 1) {}

  // With a better box, whose own largest overlap with a better one is `worst`.
  OPREGISTRY_INLINE void meet(T ratio, T worst) {
    const T term = method_.gaussian ? (worst * worst - ratio * ratio) * method_.sigma
                                    : (1 - ratio) / (1 - worst);
    if (term < least_) least_ = term;
  }

  OPREGISTRY_INLINE T factor() const { return method_.gaussian ? portable_exp(least_) : least_; }

 private:
  MatrixNms method_;
  T least_;  // the gaussian's smallest exponent, or the smallest linear factor
};

}  // namespace opregistry::kernels
