// The steps of legacy_sort.h that a block of threads can share.
#pragma once

#include "kernels/common/compact.cuh"
#include "kernels/nms/legacy_sort.h"

namespace opregistry::kernels::legacy_sort {

struct BlockTeam {
  // Each has room for a position of every item.
  int *from_left, *from_right;

  template <class Function>
  __device__ void once(Function function) const {
    if (threadIdx.x == 0) function();
    __syncthreads();
  }

  // Hoare's two scans exchange the nth item that stops the one with the nth that stops the other,
  // until they cross. So all the pairs are known beforehand.
  template <class Item>
  __device__ __noinline__ int partition(Item* items, int size) const {
    const auto pivot = items[0].score;
    const int lefts = compact<4, int>(
        size - 1, [&](int i, int& at) { return !(items[at = i + 1].score > pivot); },
        [&](int slot, int at) { from_left[slot] = at; });
    const int rights = compact<4, int>(
        size - 1, [&](int i, int& at) { return !(pivot > items[at = size - 1 - i].score); },
        [&](int slot, int at) { from_right[slot] = at; });
    int pairs = 0;
    for (int i = threadIdx.x; i < min(lefts, rights); i += blockDim.x) {
      const int left = from_left[i], right = from_right[i];
      if (left >= right) break;
      exchange(items[left], items[right]), ++pairs;
    }
    pairs = reduce_group(pairs, blockDim.x, Plus{});
    const int cut =
        min(pairs < lefts ? from_left[pairs] : size, pairs > 0 ? from_right[pairs - 1] : size);
    __syncthreads();
    return cut;
  }
};

// A heap that one warp works on. Each lane sinks an item of its own, two levels behind the one that
// started before it, so that neither meets a level that the other has yet to write.
template <class Item>
class WarpHeap {
 public:
  __device__ WarpHeap(Item* items, int size) : items_(items), size_(size) {}

  // In their order, each candidate that beats the top takes its place.
  __device__ __forceinline__ void offer(const Item* candidates, int count) {
    if (count == 0) return;
    auto top = items_[0].score;
    Item next = candidates[min(lane(), count - 1)];
    for (int first = 0; first < count; first += kWarp) {
      const Item own = next;
      next = candidates[min(first + kWarp + lane(), count - 1)];
      bool waits = first + lane() < count;
      while (const unsigned waiting = __ballot_sync(~0u, waits &= own.score > top)) {
        if (waits && !(waiting & ((1u << lane()) - 1)) && hole_ < 0)
          sinking_ = own, hole_ = 0, waits = false;
        step();
        top = items_[0].score;
        step();
      }
    }
    finish();
  }

  // Moves the top to the end, over and over.
  __device__ __forceinline__ void sort() {
    while (size_ > 1) {
      // The last item must wait for any that may yet sink to its place.
      const bool is_above = hole_ >= 0 && size_ >> (__clz(hole_ + 1) - __clz(size_)) == hole_ + 1;
      if (!__any_sync(~0u, is_above) && --size_ % kWarp == lane())
        sinking_ = items_[size_], items_[size_] = items_[0], hole_ = 0;
      step(), step();
    }
    finish();
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }

  __device__ __forceinline__ void step() {
    if (hole_ >= 0) hole_ = sink_one_level(items_, size_, hole_, sinking_);
    __syncwarp();
  }

  __device__ __forceinline__ void finish() {
    while (__any_sync(~0u, hole_ >= 0)) step();
  }

  Item* items_;
  int size_, hole_ = -1;
  Item sinking_ = {};
};

// `heap` has room for `count` items. Only the first `count` of `items` mean anything afterwards.
template <class Item>
__device__ __forceinline__ void block_partial_sort(Item* items, int size, int count, Item* heap) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) heap[i] = items[i];
  __syncthreads();
  for (int width = 1 << (31 - __clz(count)); width > 0; width /= 2) {
    for (int node = width - 1 + threadIdx.x; node < min(2 * width - 1, count / 2);
         node += blockDim.x)
      sink(heap, count, node, heap[node]);
    __syncthreads();
  }
  // The block sifts out what cannot beat the top. The stretches grow as that becomes harder.
  for (int begin = count, length; begin < size; begin += length) {
    length = min(max(begin / 2, 256), size - begin);
    const auto top = heap[0].score;
    const int hopeful = compact<4, Item>(
        length, [&](int i, Item& item) { return (item = items[begin + i]).score > top; },
        [&](int slot, const Item& item) { items[begin + slot] = item; });
    if (threadIdx.x < kWarp) WarpHeap<Item>(heap, count).offer(items + begin, hopeful);
    __syncthreads();
  }
  if (threadIdx.x < kWarp) WarpHeap<Item>(heap, count).sort();
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) items[i] = heap[i];
}

}  // namespace opregistry::kernels::legacy_sort
