// Keeps some items of a sequence in their order, with one block.
#pragma once

#include "kernels/common/cuda.cuh"

namespace opregistry::kernels {

// Calls write(slot, item) for each i below `count` where choose(i, item) is true, and returns their
// number. Every thread must call it. An item may be written over an earlier one of the sequence.
//
// A thread has kEach items under way at once. Above 1, `choose` may see the last i several times.
template <int kEach, class Item, class Choose, class Write>
__device__ __forceinline__ int compact(int count, Choose choose, Write write) {
  __shared__ int of_warp[kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  int total = 0;
  for (int first = 0; first < count; first += kEach * blockDim.x) {
    Item items[kEach];
    bool chosen[kEach];
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      const int i = first + (warp * kEach + j) * kWarp + lane;
      chosen[j] = (kEach > 1 || i < count) && choose(min(i, count - 1), items[j]) && i < count;
    }
    unsigned votes[kEach];
    int own = 0;
#pragma unroll
    for (int j = 0; j < kEach; ++j) own += __popc(votes[j] = __ballot_sync(~0u, chosen[j]));
    if (lane == 0) of_warp[warp] = own;
    __syncthreads();
    const int theirs = lane * kWarp < blockDim.x ? of_warp[lane] : 0;
    int slot = total + reduce_group(lane < warp ? theirs : 0, kWarp, Plus{});
    total += reduce_group(theirs, kWarp, Plus{});
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      if (chosen[j]) write(slot + __popc(votes[j] & ((1u << lane) - 1)), items[j]);
      slot += __popc(votes[j]);
    }
    __syncthreads();
  }
  return total;
}

}  // namespace opregistry::kernels
