// The best candidates of a list in the stable order, with one block.
#pragma once

#include "kernels/common/compact.cuh"
#include "kernels/nms/ranking.h"

namespace opregistry::kernels {

// A higher score has a higher key, and NaN has the lowest.
template <class T>
__device__ __forceinline__ Bits<T> key_of(T score) {
  constexpr Bits<T> kSign = math::Format<T>::kSign;
  const Bits<T> bits = bit_cast<Bits<T>>(score == 0 ? T(0) : score);
  return score != score ? 0 : bits & kSign ? ~bits : bits | kSign;
}

// Calls body(position, score). Loads come in batches, as one block must hide their latency.
template <class T, class Body>
__device__ __forceinline__ void for_each_score(const Candidate<T>* items, int size, Body body) {
  constexpr int kBatch = 8;
  for (int first = threadIdx.x; first < size; first += kBatch * blockDim.x) {
    T scores[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j)
      scores[j] = items[min(first + j * int(blockDim.x), size - 1)].score;
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      if (first + j * int(blockDim.x) < size) body(first + j * int(blockDim.x), scores[j]);
    }
  }
}

// A range of keys that holds the candidate of some rank.
template <class T>
struct Bucket {
  Bits<T> low, high;
  int above, within;  // the candidates with a higher key, and those in the range
};

// Narrows the bucket of the last of `wanted` candidates by a histogram of its keys' next digit,
// until it fits in `room` with all that are above it, or has only one key.
template <class T>
__device__ Bucket<T> last_bucket(const Candidate<T>* items, int size, int wanted, int room) {
  constexpr int kDigitBits = 11, kBins = 1 << kDigitBits;
  __shared__ int histogram[kBins], of_warp[kWarp];
  __shared__ Bucket<T> narrower;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, share = kBins / blockDim.x;
  Bucket<T> bucket = {0, ~Bits<T>{0}, 0, size};
  for (int shift = 8 * sizeof(T); shift > 0 && bucket.above + bucket.within > room;) {
    shift = max(shift - kDigitBits, 0);
    for (int bin = threadIdx.x; bin < kBins; bin += blockDim.x) histogram[bin] = 0;
    __syncthreads();
    for_each_score(items, size, [&](int, T score) {
      const Bits<T> key = key_of(score);
      if (key >= bucket.low && key <= bucket.high)
        atomicAdd(&histogram[(key - bucket.low) >> shift], 1);
    });
    __syncthreads();

    // The first thread has the highest bins.
    const int top = kBins - 1 - threadIdx.x * share;
    int own = 0;
    for (int i = 0; i < share; ++i) own += histogram[top - i];
    int running = own;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int earlier = __shfl_up_sync(~0u, running, distance);
      if (lane >= distance) running += earlier;
    }
    if (lane == kWarp - 1) of_warp[warp] = running;
    __syncthreads();
    int above =
        bucket.above + running - own + reduce_group(lane < warp ? of_warp[lane] : 0, kWarp, Plus{});
    if (above < wanted && wanted <= above + own) {
      int bin = top;
      while (above + histogram[bin] < wanted) above += histogram[bin--];
      const Bits<T> low = bucket.low + (Bits<T>(bin) << shift);
      narrower = {low, low + ((Bits<T>{1} << shift) - 1), above, histogram[bin]};
    }
    __syncthreads();
    bucket = narrower;
  }
  return bucket;
}

// The form of the bitonic network that only moves better items forwards, and so takes any size.
template <class T>
__device__ __forceinline__ void bitonic_sort(Candidate<T>* items, int size) {
  for (int half = 1; half < size; half *= 2) {
    for (int distance = half; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x;; pair += blockDim.x) {
        const int first = 2 * pair - (pair & (distance - 1));
        if (first >= size) break;
        const int second = first ^ (distance == half ? 2 * half - 1 : distance);
        if (second >= size) continue;
        const Candidate<T> a = items[first], b = items[second];
        if (precedes(b, a)) items[first] = b, items[second] = a;
      }
      __syncthreads();
    }
  }
}

// Leaves the best `wanted` at the front of `sorted`, each with its position as its index. `sorted`
// has `room` items, which is from `wanted` to `size`.
template <class T>
__device__ __noinline__ void sort_best(const Candidate<T>* items, int size, int wanted,
                                       Candidate<T>* sorted, int room) {
  __shared__ int filled;
  int count = size;
  if (size == room) {
    for (int i = threadIdx.x; i < size; i += blockDim.x) sorted[i] = {items[i].score, i};
  } else {
    if (threadIdx.x == 0) filled = 0;
    const Bucket<T> bucket = last_bucket(items, size, wanted, room);
    const bool fits = bucket.above + bucket.within <= room;
    for_each_score(items, size, [&](int position, T score) {
      if (fits ? key_of(score) >= bucket.low : key_of(score) > bucket.high)
        sorted[atomicAdd(&filled, 1)] = {score, position};
    });
    count = fits ? bucket.above + bucket.within : wanted;
    // Otherwise the bucket is one score, whose first candidates win.
    compact<4, Candidate<T>>(
        fits ? 0 : size,
        [&](int i, Candidate<T>& item) {
          item = {items[i].score, i};
          return key_of(item.score) == bucket.low;
        },
        [&](int slot, const Candidate<T>& item) {
          if (bucket.above + slot < wanted) sorted[bucket.above + slot] = item;
        });
  }
  __syncthreads();
  bitonic_sort(sorted, count);
}

}  // namespace opregistry::kernels
