// The steps of legacy_sort.h that a block of threads can share.
#pragma once

#include "kernels/nms/legacy_sort.h"
#include "kernels/nms/stable_sort.cuh"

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

// The slots that a WarpHeap needs beside those of its items.
constexpr int kHeapPadding = 4;

// A heap that one warp works on. Each lane sinks an item of its own, two levels behind the one that
// started before it, so that neither meets a level that the other has yet to write.
//
// Its speed is the latency of one step, so a step has no branch and no test of bounds. The items
// are in the slots from 1 on, where two children are one load. The slots after them hold NaN, which
// stops any item. A lane whose item is placed walks on to those, past higher scores, and writes to
// slot 0.
template <class Item>
class WarpHeap {
 public:
  __device__ WarpHeap(Item* slots, int size) : slots_(slots), beyond_(size / 2 + 1) {}

  // In their order, each candidate that beats the top takes its place.
  __device__ __forceinline__ void offer(const Item* candidates, int count) {
    if (count == 0) return;
    auto top = slots_[1].score;
    Item next = candidates[min(lane(), count - 1)];
    for (int first = 0; first < count; first += kWarp) {
      const Item own = next;
      next = candidates[min(first + kWarp + lane(), count - 1)];
      bool waits = (first + lane() < count) & (own.score > top);
      for (unsigned waiting = __ballot_sync(~0u, waits); waiting;) {
        const bool starts = waits & !(waiting & ((1u << lane()) - 1)) & (hole_ == 0);
        start_if(starts, own);
        step(children());
        top = slots_[1].score;
        const Children pair = children();
        waits &= !starts & (own.score > top);
        waiting = __ballot_sync(~0u, waits);
        step(pair);
      }
    }
    finish();
  }

  // Moves the top to the end of `sorted`, over and over, until `left` of `size` items are left.
  __device__ __forceinline__ void pop_into(Item* sorted, int size, int left) {
    while (size > left) {
      // The last item must wait for any that may yet sink to its place.
      const bool is_above = (hole_ > 0) & (size >> ((__clz(hole_) - __clz(size)) & 31) == hole_);
      const Item top = slots_[1], last = slots_[size];
      const bool pops = !__any_sync(~0u, is_above),
                 starts = pops & ((size & (kWarp - 1)) == lane());
      __syncwarp();
      if (starts) sorted[size - 1] = top, slots_[size].score = NAN;
      start_if(starts, last);
      size -= pops;
      step(children()), step(children());
    }
    finish();
  }

 private:
  struct alignas(16) Children {
    Item left, right;
  };

  __device__ static int lane() { return threadIdx.x % kWarp; }

  __device__ __forceinline__ void start_if(bool starts, const Item& item) {
    sinking_ = {starts ? item.score : sinking_.score, starts ? item.index : sinking_.index};
    hole_ = starts ? 1 : hole_, parent_ = starts ? 1 : parent_;
  }

  __device__ __forceinline__ Children children() const {
    return reinterpret_cast<const Children*>(slots_)[parent_];
  }

  // The same move as sink_one_level.
  __device__ __forceinline__ void step(const Children pair) {
    const bool takes_right = pair.right.score <= pair.left.score;
    const bool sinks = (pair.left.score <= sinking_.score) | (pair.right.score <= sinking_.score);
    const auto score = takes_right ? pair.right.score : pair.left.score;
    const int index = takes_right ? pair.right.index : pair.left.index,
              child = 2 * parent_ + takes_right;
    slots_[hole_] = {sinks ? score : sinking_.score, sinks ? index : sinking_.index};
    hole_ = sinks ? child : 0;
    parent_ = takes_right ? min(2 * parent_ + 1, beyond_) : min(2 * parent_, beyond_);
    __syncwarp();
  }

  __device__ __forceinline__ void finish() {
    while (__any_sync(~0u, hole_ > 0)) step(children());
  }

  Item* slots_;
  int beyond_;                       // a slot whose children are both NaN
  int hole_ = 0, parent_ = beyond_;  // the hole, and the slot whose children stand for its own
  Item sinking_ = {};
};

// Only the first `count` of `items` mean anything afterwards. The best `distinct` of them, which is
// less than `count`, are known to have no equal. `slots` is aligned to 16 bytes.
template <class Item>
__device__ __forceinline__ void block_partial_sort(Item* items, int size, int count, int distinct,
                                                   Item* slots) {
  Item* const heap = slots + 1;
  for (int i = threadIdx.x; i < count + kHeapPadding - 1; i += blockDim.x)
    heap[i] = i < count ? items[i] : Item{NAN, 0};
  __syncthreads();
  for (int width = 1 << (31 - __clz(count)); width > 0; width /= 2) {
    for (int node = width - 1 + threadIdx.x; node < min(2 * width - 1, count / 2);
         node += blockDim.x)
      sink(heap, count, node, heap[node]);
    __syncthreads();
  }
  // The shuffle shows the compiler that a warp does not diverge on this.
  const bool is_first_warp = __shfl_sync(~0u, threadIdx.x, 0) == 0;
  // The block sifts out what cannot beat the top. The stretches grow as that becomes harder.
  for (int begin = count, length; begin < size; begin += length) {
    length = min(max(begin, 256), size - begin);
    const auto top = heap[0].score;
    const int hopeful = compact<4, Item>(
        length, [&](int i, Item& item) { return (item = items[begin + i]).score > top; },
        [&](int slot, const Item& item) { items[begin + slot] = item; });
    if (is_first_warp) WarpHeap<Item>(slots, count).offer(items + begin, hopeful);
    __syncthreads();
  }
  const int left = max(distinct, 1);
  if (is_first_warp) WarpHeap<Item>(slots, count).pop_into(items, count, left);
  __syncthreads();
  bitonic_sort(heap, left);
  for (int i = threadIdx.x; i < left; i += blockDim.x) items[i] = heap[i];
}

}  // namespace opregistry::kernels::legacy_sort
