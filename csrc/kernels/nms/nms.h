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

// Where the box of each candidate's index is.
template <class T>
struct BoxTable {
  const T* data;
  int64_t stride = 4;
  Measure measure = {};
  // Not 0 for rotated boxes: centre x, centre y, width, height and angle.
  double radians_per_unit = 0;
};

// Leaves the survivors, in the order that they were picked. T is float or double.
template <class T>
void suppress(const Cpu& cpu, Candidates<T>& candidates, const BoxTable<T>& boxes,
              const NmsMethod& method);

// Hard NMS of ranked candidates, which suppress only those of their own label. The survivors are
// ranked as one list, without their labels.
template <class T>
void suppress_within_labels(const Cpu& cpu, Candidates<T>& candidates, const BoxTable<T>& boxes,
                            const HardNms& method);

// Hard NMS of one list of upright boxes, on either device.
struct PlainNms {
  const Tensor& boxes;
  const void* scores;  // null if the boxes are ranked already; a NaN counts as infinite
  float threshold;
  bool plus_one;
  Tensor& kept;  // becomes the int64 indices, best first
};

void plain_nms(const Cpu& cpu, const PlainNms& nms);
// Waits for the stream once, to learn the output's size.
void plain_nms(const Cuda& cuda, const PlainNms& nms);

}  // namespace opregistry::kernels
