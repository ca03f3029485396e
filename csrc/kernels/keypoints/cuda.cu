#include "kernels/common/cuda.cuh"
#include "kernels/common/extremes.cuh"
#include "kernels/keypoints/keypoints.h"

namespace opregistry::kernels {
namespace {

// A warp has one map. As on the CPU, a NaN is never the largest, unless it is the first.
__global__ void keypoints_kernel(const Keypoints p) {
  const int64_t index = global_thread() / kWarp, cells = p.size * p.size;
  if (index >= p.rois * p.keypoints) return;
  const int lane = threadIdx.x % kWarp;
  const float* map = p.maps + index * cells;
  float own = map[0];
  int64_t best = 0;
#pragma unroll 4
  for (int64_t i = lane; i < cells; i += kWarp) {
    if (const float cell = map[i]; cell > own) own = cell, best = i;
  }
  const float top = reduce_group(own, kWarp, Greatest{});
  best = reduce_group(own < top ? cells : best, kWarp, Least{});
  double total = 0;
  for (int64_t i = lane; p.with_probability && i < cells; i += kWarp) total += expf(map[i] - top);
  total = reduce_group(total, kWarp, Plus{});
  if (lane == 0) store_peak(p, index, best, total);
}

}  // namespace

void find_keypoints(const Cuda& cuda, const Keypoints& p) {
  keypoints_kernel<<<blocks_for(p.rois * p.keypoints * kWarp), kBlock, 0, cuda.stream()>>>(p);
}

}  // namespace opregistry::kernels
