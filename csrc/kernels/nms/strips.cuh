// Hard NMS in strips of 1024 ranked boxes. A strip meets only itself and the boxes kept before it,
// so memory grows with the number of boxes and not with its square. The survivors gather at the
// front of their list.
#pragma once

#include "kernels/common/cuda.cuh"
#include "kernels/nms/formulas.h"

namespace opregistry::kernels {

constexpr int kStrip = 1024;
constexpr int kWords = kStrip / kWarp;

struct StripState {
  uint32_t rivals[kWords][kStrip];  // for each box, the better boxes of the strip that overlap it
  bool beaten[kStrip];              // by a box of an earlier strip
};

template <class T>
struct Strips {
  Lists<T> lists;
  Span* kept;
  StripState* states;
  BoxTable table;
  T threshold;
  bool nan_suppresses;
  int limit;

  __device__ int kept_before(int list, int start) const { return start ? kept[list].size : 0; }
};

template <class Shape>
struct Labelled {
  Shape shape;
  int label;
};

// blockIdx is the list, a share of the better boxes, and a share of the strip. The first kWords
// shares each fill a word of `rivals`. The others divide the kept boxes.
template <class T, class Shape>
__global__ void __launch_bounds__(kBlock) compare_kernel(const Strips<T> s, int start) {
  __shared__ Labelled<Shape> others[kBlock];
  const int list = blockIdx.x, size = s.lists.size(list) - start, kept = s.kept_before(list, start);
  const int first_own = blockIdx.z * kBlock, own = first_own + threadIdx.x, word = blockIdx.y;
  const bool has_no_rival = word < kWords && word * kWarp >= min(first_own + kBlock, size);
  if (first_own >= size || kept >= s.limit || has_no_rival) return;

  const Candidate<T>* items = s.lists[list];
  const auto read = [&](int position) {
    const int index = items[position].index;
    return Labelled<Shape>{shape_at<Shape>(s.table, index),
                           s.table.labels ? s.table.labels[index] : 0};
  };
  const Labelled<Shape> box = read(start + min(own, size - 1));
  const auto suppresses = [&](const Labelled<Shape>& better) {
    return better.label == box.label &&
           is_too_much<T>(overlap_with_kept(box.shape, better.shape, s.table.measure), s.threshold,
                          s.nan_suppresses);
  };
  const int share = word < kWords ? kWarp : ceil_div(kept, int(gridDim.y) - kWords);
  const int begin = word < kWords ? start + word * kWarp : (word - kWords) * share;
  const int end = min(begin + share, word < kWords ? start + size : kept);
  uint32_t bits = 0;
  for (int first = begin; first < end; first += kBlock) {
    const int count = min(kBlock, end - first);
    __syncthreads();
    if (int(threadIdx.x) < count) others[threadIdx.x] = read(first + threadIdx.x);
    __syncthreads();
    const int better = own < size ? min(count, start + own - first) : 0;
    for (int i = 0; i < better; ++i) bits |= uint32_t{suppresses(others[i])} << i % kWarp;
  }
  if (word < kWords) s.states[list].rivals[word][own] = bits;
  else if (bits) s.states[list].beaten[own] = true;
}

// A box stays if no rival that stays precedes it. Applying that rule to all boxes at once settles
// on the greedy result after as many rounds as the longest chain of overlaps has links.
template <class T>
__global__ void __launch_bounds__(kStrip) resolve_kernel(const Strips<T> s, int start) {
  __shared__ uint32_t staying[kWords];
  const int list = blockIdx.x, own = threadIdx.x, lane = own % kWarp, warp = own / kWarp;
  const Span span = s.lists.spans[list];
  const int kept = s.kept_before(list, start);
  if (start >= span.size || kept >= s.limit) {
    if (start == 0 && own == 0) s.kept[list] = {span.first, 0};
    return;
  }
  StripState& state = s.states[list];
  const bool competes = start + own < span.size && !(start > 0 && state.beaten[own]);
  state.beaten[own] = false;
  const Candidate<T> item = s.lists.items[span.first + min(start + own, span.size - 1)];
  uint32_t rivals[kWords];
#pragma unroll
  for (int i = 0; i < kWords; ++i) rivals[i] = competes && i <= warp ? state.rivals[i][own] : 0;

  bool stays = competes, changed;
  do {
    const uint32_t word = __ballot_sync(~0u, stays);
    if (lane == 0) staying[warp] = word;
    __syncthreads();
    uint32_t beaten = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) beaten |= rivals[i] & staying[i];
    changed = stays != (competes && !beaten);
    stays ^= changed;
  } while (__syncthreads_or(changed));

  int position = kept + __popc(staying[warp] & ((1u << lane) - 1));
  for (int i = 0; i < warp; ++i) position += __popc(staying[i]);
  if (stays) s.lists.items[span.first + position] = item;
  if (own == kStrip - 1) s.kept[list] = {span.first, min(position + stays, s.limit)};
}

template <class Shape, class T>
void suppress_in_strips(Arena<Cuda>& arena, Lists<T>& lists, const BoxTable& table,
                        const HardNms& method) {
  constexpr int kMostShares = 128;
  const Strips<T> s = {lists,
                       arena.take<Span>(lists.count),
                       arena.take<StripState>(lists.count),
                       table,
                       static_cast<T>(method.threshold),
                       method.nan_suppresses,
                       at_most(method.limit, lists.longest)};
  for (int start = 0; start < lists.longest; start += kStrip) {
    const int shares = std::min(ceil_div(std::min(start, s.limit), kWarp), kMostShares);
    const dim3 grid(lists.count, kWords + shares, kStrip / kBlock);
    compare_kernel<T, Shape><<<grid, kBlock, 0, arena.stream()>>>(s, start);
    resolve_kernel<<<lists.count, kStrip, 0, arena.stream()>>>(s, start);
  }
  lists.spans = s.kept;
}

}  // namespace opregistry::kernels
