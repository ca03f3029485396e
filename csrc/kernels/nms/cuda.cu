// Hard NMS in strips of 1024 ranked boxes. A strip meets only itself and the boxes kept before it,
// so memory grows with the number of boxes and not with its square.
#include "kernels/common/cuda.cuh"
#include "kernels/nms/nms.h"

namespace opregistry::kernels {
namespace {

constexpr int kStrip = 1024;
constexpr int kWords = kStrip / kWarp;
constexpr int kMostSlices = 128;

template <class T>
struct Workspace {
  Box<T>* ranked;
  Box<T>* kept_boxes;
  int64_t* kept;     // the result
  uint32_t* rivals;  // [word][box of the strip]: the better boxes of the strip that overlap it
  int* source;       // of each ranked box, or -1 once a box of an earlier strip suppresses it
  int* kept_count;
  int count;
  float threshold;
  bool plus_one;

  // Most pairs do not meet, and those need no division.
  __device__ bool suppresses(const Box<T>& a, const Box<T>& b) const {
    const T one = plus_one;
    const bool apart = min(a.x2, b.x2) - max(a.x1, b.x1) + one <= 0 ||
                       min(a.y2, b.y2) - max(a.y1, b.y1) + one <= 0;
    return !(apart && threshold >= 0) && overlap(a, b, {plus_one}) > threshold;
  }
};

template <class T>
__device__ T sort_key(T score) {
  return score == score ? score : T(INFINITY);
}

// A box's rank is the number of boxes that precede it. Counting them is quadratic, but lighter
// than the overlaps that follow, and takes one launch where a radix sort takes several. Each lane
// has a box, and the block's warps share the counting.
template <class T>
__global__ void __launch_bounds__(kStrip)
    rank_kernel(const T* boxes, const T* scores, Workspace<T> w) {
  __shared__ int ranks[kWarp];
  __shared__ T keys[kStrip];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, own = blockIdx.x * kWarp + lane;
  if (warp == 0) ranks[lane] = scores ? 0 : own;
  if (scores) {
    const T key = sort_key(scores[min(own, w.count - 1)]);
    int better = 0;
    for (int first = warp * kWarp; first < w.count; first += kStrip) {
      keys[threadIdx.x] = first + lane < w.count ? sort_key(scores[first + lane]) : T(NAN);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kWarp; ++i) {
        const T other = keys[warp * kWarp + i];
        better += first + i < own ? other >= key : other > key;
      }
      __syncwarp();
    }
    __syncthreads();
    atomicAdd(&ranks[lane], better);
    __syncthreads();
  }
  if (warp > 0 || own >= w.count) return;
  w.ranked[ranks[lane]] = measured(boxes + 4 * int64_t{own}, {w.plus_one});
  w.source[ranks[lane]] = own;
  if (own == 0) *w.kept_count = 0;
}

// The first kWords rows of blocks each fill a word of `rivals`. The others share the kept boxes.
template <class T>
__global__ void compare_kernel(Workspace<T> w, int start) {
  __shared__ Box<T> others[kBlock];
  const int own = blockIdx.x * kBlock + threadIdx.x;
  const bool exists = start + own < w.count;
  const Box<T> box = w.ranked[exists ? start + own : start];
  if (blockIdx.y < kWords) {
    const int first = blockIdx.y * kWarp;
    if (threadIdx.x < kWarp)
      others[threadIdx.x] = w.ranked[min(start + first + int(threadIdx.x), w.count - 1)];
    __syncthreads();
    uint32_t bits = 0;
    const int better = exists ? min(kWarp, own - first) : 0;
    for (int i = 0; i < better; ++i) bits |= uint32_t{w.suppresses(others[i], box)} << i;
    w.rivals[blockIdx.y * kStrip + own] = bits;
    return;
  }
  const int kept = *w.kept_count, share = ceil_div(kept, int(gridDim.y) - kWords);
  const int begin = (int(blockIdx.y) - kWords) * share, end = min(kept, begin + share);
  bool suppressed = false;
  for (int first = begin; first < end; first += kBlock) {
    const int size = min(kBlock, end - first);
    __syncthreads();
    if (int(threadIdx.x) < size) others[threadIdx.x] = w.kept_boxes[first + threadIdx.x];
    __syncthreads();
    for (int i = 0; i < size; ++i) suppressed |= w.suppresses(others[i], box);
  }
  if (exists && suppressed) w.source[start + own] = -1;
}

// A box stays if no rival that stays precedes it. Applying that rule to all boxes at once settles
// on the greedy result after as many rounds as the longest chain of overlaps has links.
template <class T>
__global__ void __launch_bounds__(kStrip) resolve_kernel(Workspace<T> w, int start) {
  __shared__ uint32_t staying[kWords];
  const int own = threadIdx.x, lane = own % kWarp, warp = own / kWarp;
  const int source = start + own < w.count ? w.source[start + own] : -1;
  const int kept_before = *w.kept_count;
  uint32_t rivals[kWords];
#pragma unroll
  for (int i = 0; i < kWords; ++i) rivals[i] = i <= warp ? w.rivals[i * kStrip + own] : 0;

  bool stays = source >= 0, changed;
  do {
    const uint32_t word = __ballot_sync(~0u, stays);
    if (lane == 0) staying[warp] = word;
    __syncthreads();
    uint32_t beaten = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) beaten |= rivals[i] & staying[i];
    changed = stays != (source >= 0 && !beaten);
    stays ^= changed;
  } while (__syncthreads_or(changed));

  int position = kept_before + __popc(staying[warp] & ((1u << lane) - 1));
  for (int i = 0; i < warp; ++i) position += __popc(staying[i]);
  if (stays) {
    w.kept[position] = source;
    w.kept_boxes[position] = w.ranked[start + own];
  }
  if (own == kStrip - 1) *w.kept_count = position + stays;
}

void check(cudaError_t status) {
  OPREGISTRY_CHECK(status == cudaSuccess, "CUDA failed: ", cudaGetErrorString(status));
}

template <class T>
void run_plain_nms(const Cuda& cuda, const PlainNms& nms) {
  const int64_t count = nms.boxes.size(0);
  OPREGISTRY_CHECK(count <= INT32_MAX / 2, count, " boxes are too many");
  Workspace<T> w = {};
  int kept = 0;
  if (count > 0) {
    // One request, as each is a call into the frontend. The widest types come first.
    w.kept = reinterpret_cast<int64_t*>(
        cuda.scratch<char>(count * (sizeof(int64_t) + 2 * sizeof(Box<T>) + sizeof(int)) +
                           (kWords * kStrip + 1) * sizeof(int)));
    w.ranked = reinterpret_cast<Box<T>*>(w.kept + count);
    w.kept_boxes = w.ranked + count;
    w.rivals = reinterpret_cast<uint32_t*>(w.kept_boxes + count);
    w.source = reinterpret_cast<int*>(w.rivals + kWords * kStrip);
    w.kept_count = w.source + count;
    w.count = static_cast<int>(count);
    w.threshold = nms.threshold;
    w.plus_one = nms.plus_one;

    rank_kernel<<<blocks_for(count, kWarp), kStrip, 0, cuda.stream()>>>(
        nms.boxes.data<T>(), static_cast<const T*>(nms.scores), w);
    for (int start = 0; start < count; start += kStrip) {
      const dim3 grid(kStrip / kBlock, kWords + std::min(start / kWarp, kMostSlices));
      compare_kernel<<<grid, kBlock, 0, cuda.stream()>>>(w, start);
      resolve_kernel<<<1, kStrip, 0, cuda.stream()>>>(w, start);
    }
    check(cudaMemcpyAsync(&kept, w.kept_count, sizeof kept, cudaMemcpyDeviceToHost, cuda.stream()));
    check(cudaStreamSynchronize(cuda.stream()));
  }
  nms.kept.resize({kept});
  int64_t* output = nms.kept.allocate<int64_t>();
  if (kept == 0) return;
  check(cudaMemcpyAsync(output, w.kept, kept * sizeof(int64_t), cudaMemcpyDeviceToDevice,
                        cuda.stream()));
}

}  // namespace

void plain_nms(const Cuda& cuda, const PlainNms& nms) {
  nms.boxes.dtype() == DType::Float32 ? run_plain_nms<float>(cuda, nms)
                                      : run_plain_nms<double>(cuda, nms);
}

}  // namespace opregistry::kernels
