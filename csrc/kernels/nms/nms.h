// Non-maximum suppression: hard, soft and matrix, of upright and of rotated boxes.
#pragma once

#include <variant>

#include "kernels/common/launcher.h"
#include "kernels/nms/overlap.h"
#include "kernels/nms/ranking.h"
#include "opregistry/tensor.h"

namespace opregistry::kernels {

// Takes ranked candidates, and drops each that overlaps a kept one by more than the threshold.
struct HardNms {
  double threshold;
  // Legacy code that keeps on `overlap <= threshold` drops a box whose overlap is NaN.
  bool nan_suppresses = false;
  int64_t limit = kNoLimit;
  // Below 1, it multiplies a threshold above 0.5 each time that a box is kept.
  float eta = 1;
};

// Takes candidates in any order. Picks the best, lowers the others' scores, and repeats.
struct SoftNms {
  enum class Decay { ToZero, Linear, Gaussian } decay;
  double threshold;
  float sigma, min_score;
  // mmcv fills a dropped candidate's place with the last one, which decides later ties. It also
  // never drops a NaN.
  bool drops_by_swapping = false;
};

// Takes ranked candidates, and lowers each score by its overlaps with all better ones at once.
struct MatrixNms {
  bool gaussian;
  float sigma, post_threshold;
};

using NmsMethod = std::variant<HardNms, SoftNms, MatrixNms>;

// The threshold that makes `overlap > threshold` mean `overlap >= value`.
template <class T>
double inclusive(float value) {
  return std::nextafter(T(value), T(-INFINITY));
}

// Where the box of each candidate's index is. It has the type of the scores.
struct BoxTable {
  const void* data;
  int64_t stride = 4;
  Measure measure = {};
  // Not 0 for rotated boxes: centre x, centre y, width, height and angle.
  double radians_per_unit = 0;
  // An index is row * classes + class. The stride of a class is 0 if they share their boxes.
  int classes = 1;
  int64_t class_stride = 0;
  // By index, for hard NMS with no eta. A candidate then suppresses only those of its own label.
  const int32_t* labels = nullptr;

  template <class T>
  OPREGISTRY_INLINE const T* box(int index) const {
    return static_cast<const T*>(data) + index / classes * stride + index % classes * class_stride;
  }
};

// Leaves each list's survivors, in the order that they were picked. T is float or double.
template <class T>
void suppress(Arena<Cpu>& arena, Lists<T>& lists, const BoxTable& boxes, const NmsMethod& method);
template <class T>
void suppress(Arena<Cuda>& arena, Lists<T>& lists, const BoxTable& boxes, const NmsMethod& method);

// NMS of one list of upright boxes.
struct PlainNms {
  const Tensor& boxes;
  // Null if the boxes are ranked already. For hard NMS, a NaN counts as infinite.
  const void* scores;
  NmsMethod method;
  bool plus_one;
  Tensor& kept;                  // becomes the int64 indices, best first
  Tensor* detections = nullptr;  // becomes rows of a box and its score
};

OPREGISTRY_DECLARE_FOR_BOTH(plain_nms, const PlainNms&);

}  // namespace opregistry::kernels
