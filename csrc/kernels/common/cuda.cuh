// Building blocks of the CUDA kernels: wide memory accesses, fast division, fixed-order reductions.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/common/launcher.h"
#include "kernels/common/math.h"

namespace opregistry::kernels {

constexpr int kWarp = 32;
constexpr int kBlock = 256;

inline int multiprocessor_count() {
  int device = 0, count = 1;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
  return count;
}

// About as many threads as the device runs at once.
inline int64_t resident_threads() { return int64_t{2048} * multiprocessor_count(); }

// A grid with a thread for each item, which has no loop to stride with.
inline unsigned blocks_for(int64_t items, int per_block = kBlock) {
  const int64_t blocks = std::max<int64_t>(ceil_div(items, per_block), 1);
  OPREGISTRY_CHECK(blocks <= INT32_MAX, "the tensor is too large for one CUDA grid");
  return static_cast<unsigned>(blocks);
}

__device__ inline int64_t global_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// For a gradient, which starts where the forward pass ended, as that may still be in the cache.
__device__ inline unsigned block_from_end() { return gridDim.x - 1 - blockIdx.x; }

// N elements that move in one instruction.
template <class T, int N = 16 / sizeof(T)>
struct alignas(sizeof(T) * N) Pack {
  static constexpr int kSize = N;
  T at[N];
};

template <class P>
OPREGISTRY_INLINE bool is_aligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % sizeof(P) == 0;
}

// An integer type of the pack's size. Moving that keeps 16-bit elements paired in registers.
template <class P>
using Words =
    std::conditional_t<sizeof(P) == 16, uint4,
                       std::conditional_t<sizeof(P) == 8, uint2,
                                          std::conditional_t<sizeof(P) == 4, uint32_t, uint16_t>>>;

template <class P, class T>
__device__ __forceinline__ P load_aligned(const T* from) {
  return bit_cast<P>(__ldg(reinterpret_cast<const Words<P>*>(from)));
}

template <class P, class T>
__device__ __forceinline__ void store_aligned(T* to, const P& pack) {
  *reinterpret_cast<Words<P>*>(to) = bit_cast<Words<P>>(pack);
}

// Reads up to `count` elements from any address. The rest of the pack is zero.
template <class T>
__device__ __forceinline__ Pack<T> load_pack(const T* from, int64_t count) {
  Words<Pack<T>> words;
  if (count >= Pack<T>::kSize && is_aligned<Pack<T>>(from)) {
    words = load_aligned<Words<Pack<T>>>(from);
  } else {
    Pack<T> pack = {};
#pragma unroll
    for (int i = 0; i < pack.kSize; ++i) {
      if (i < count) pack.at[i] = from[i];
    }
    words = bit_cast<Words<Pack<T>>>(pack);
  }
  return bit_cast<Pack<T>>(words);
}

template <class T>
__device__ __forceinline__ void store_pack(T* to, const Pack<T>& pack, int64_t count) {
  if (count >= pack.kSize && is_aligned<Pack<T>>(to)) return store_aligned(to, pack);
#pragma unroll
  for (int i = 0; i < pack.kSize; ++i) {
    if (i < count) to[i] = pack.at[i];
  }
}

// Rounds a pair with one instruction where it can.
template <class T, int V>
__device__ __forceinline__ Pack<T, V> narrow(const float (&values)[V]) {
  if constexpr (V == 2 && std::is_same_v<T, Half>) {
    return bit_cast<Pack<T, V>>(__floats2half2_rn(values[0], values[1]));
  } else if constexpr (V == 2 && std::is_same_v<T, BFloat16>) {
    return bit_cast<Pack<T, V>>(__floats2bfloat162_rn(values[0], values[1]));
  } else {
    Pack<T, V> pack;
#pragma unroll
    for (int v = 0; v < V; ++v) pack.at[v] = T(values[v]);
    return pack;
  }
}

// Divides by multiplying while the numbers fit in 31 bits, and plainly beyond that.
class Divisor {
 public:
  Divisor() : Divisor(1) {}
  explicit Divisor(int64_t value) : value_(value) {
    if (value > INT32_MAX) return;
    while ((int64_t{1} << shift_) < value) ++shift_;
    multiplier_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1);
  }

  OPREGISTRY_INLINE int64_t value() const { return value_; }

  // Both numbers are known to fit.
  __device__ int quotient(int n) const { return (__umulhi(n, multiplier_) + n) >> shift_; }

  __device__ int64_t quotient(int64_t n) const {
    return (n | value_) <= INT32_MAX ? quotient(static_cast<int>(n)) : n / value_;
  }

  // Returns n % value, and leaves n / value in n.
  template <class Index>
  __device__ Index take(Index& n) const {
    const Index whole = quotient(n), rest = n - whole * static_cast<Index>(value_);
    n = whole;
    return rest;
  }

 private:
  int64_t value_;
  uint32_t multiplier_ = 0, shift_ = 0;
};

struct Plus {
  template <class V>
  __device__ V operator()(V a, V b) const {
    return a + b;
  }
};

// Combines each aligned run of `width` threads: a power of two, or the whole block. Every thread
// of the block must call it, and each gets its run's result.
template <class V, class Combine>
__device__ V reduce_group(V value, int width, Combine combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < width) value = combine(value, __shfl_xor_sync(~0u, value, distance));
  }
  if (width <= kWarp) return value;
  __shared__ V of_warp[kWarp];
  __syncthreads();
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  const int first = threadIdx.x / width * width / kWarp;
  value = of_warp[first];
  for (int i = 1; i < width / kWarp; ++i) value = combine(value, of_warp[first + i]);
  return value;
}

template <class T>
__global__ void finish_sum_kernel(const Wide<T>* partials, int64_t count, Wide<T> factor, T* out) {
  Wide<T> total = 0;
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) total += partials[i];
  total = reduce_group(total, blockDim.x, Plus{});
  if (threadIdx.x == 0) *out = T(total * factor);
}

// A sum over the whole grid, scaled. No atomics, so every run adds in the same order.
template <class T>
class GridSum {
 public:
  GridSum(const Cuda& cuda, unsigned blocks, double factor, T* out)
      : partials_(blocks > 1 ? cuda.scratch<Wide<T>>(blocks) : nullptr),
        blocks_(blocks),
        factor_(static_cast<Wide<T>>(factor)),
        out_(out) {}

  // Every thread of the kernel calls this once.
  __device__ void add(Wide<T> value) const {
    value = reduce_group(value, blockDim.x, Plus{});
    if (threadIdx.x > 0) return;
    if (partials_) partials_[blockIdx.x] = value;
    else *out_ = T(value * factor_);
  }

  void finish(const Cuda& cuda) const {
    if (!partials_) return;
    finish_sum_kernel<<<1, 1024, 0, cuda.stream()>>>(partials_, blocks_, factor_, out_);
  }

 private:
  Wide<T>* partials_;
  unsigned blocks_;
  Wide<T> factor_;
  T* out_;
};

}  // namespace opregistry::kernels
