// Each candidate meets only the boxes kept so far, a vector of them at a time, and stops at the
// first that suppresses it.
#include "kernels/common/simd.h"
#include "kernels/nms/scan.h"

namespace opregistry::kernels {
namespace {

template <class T, bool kByContact>
void scan(const NmsScan& job) {
  using V = Vec<T>;
  const Measure measure = {job.measure.plus_one, kByContact};
  const int64_t size = scan_column_size(job.method.limit);
  T *x1 = static_cast<T*>(job.columns), *y1 = x1 + size, *x2 = y1 + size, *y2 = x2 + size,
    *area = y2 + size;
  const auto nan_suppresses = splat<V>(job.method.nan_suppresses) > 0;
  T threshold = static_cast<T>(job.method.threshold);
  int64_t kept = 0;
  for (int64_t i = 0; i < job.count && kept < job.method.limit; ++i) {
    const Box<T> box = static_cast<const Box<T>*>(job.boxes)[i];
    const Box<V> wide = {splat<V>(box.x1), splat<V>(box.y1), splat<V>(box.x2), splat<V>(box.y2),
                         splat<V>(box.area)};
    const auto hits = [&](int64_t j) {
      const Box<V> others = {load(x1 + j), load(y1 + j), load(x2 + j), load(y2 + j),
                             load(area + j)};
      const V ratio = overlap(wide, others, measure);
      return (ratio > threshold) | ((ratio != ratio) & nan_suppresses);
    };
    int64_t j = 0;
    while (j + kLanes<T> <= kept && !any_lane(hits(j))) j += kLanes<T>;
    if (j + kLanes<T> <= kept || any_lane(hits(j) & first_lanes<V>(kept - j))) continue;
    x1[kept] = box.x1, y1[kept] = box.y1, x2[kept] = box.x2, y2[kept] = box.y2;
    area[kept] = box.area;
    job.kept[kept++] = i;
    threshold = adapted(threshold, job.method.eta);
  }
  *job.kept_count = kept;
}

}  // namespace

void scan_ranked_boxes(const SimdCpu&, const NmsScan& job) {
  if (job.dtype == DType::Float32) {
    job.measure.by_contact ? scan<float, true>(job) : scan<float, false>(job);
  } else {
    job.measure.by_contact ? scan<double, true>(job) : scan<double, false>(job);
  }
}

}  // namespace opregistry::kernels
