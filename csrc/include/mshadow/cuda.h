// What hand-written CUDA kernels take from mshadow.
#pragma once

#include "mshadow/base.h"
#include "opregistry/launch.h"

namespace mshadow::cuda {

constexpr int kMemUnitBits = 5, kMemUnit = 32, kMemUnitMask = 31;
constexpr int kBaseThreadBits = 8, kBaseThreadNum = 256, kMaxThreadsPerBlock = 1024;
constexpr int kBaseGridNum = 1024, kMaxGridNum = 65535, kMaxGridDim = 65535;

#ifdef __CUDACC__

inline void CheckLaunchParam(dim3 grid, dim3 block, const char* what = "") {
  CHECK(block.x * block.y * block.z <= kMaxThreadsPerBlock && grid.y <= kMaxGridDim)
      << "the launch of " << what << " is too large";
}

// Leaves the reduction of a block's 2^kBits values in the first. All its threads must call it.
template <class Reducer, int kBits, class T>
__device__ void Reduce1D(volatile T* values) {
  for (int half = 1 << kBits >> 1; half > 0; half >>= 1) {
    if (threadIdx.x < half) Reducer::Reduce(values[threadIdx.x], values[threadIdx.x + half]);
    __syncthreads();
  }
}

#endif

}  // namespace mshadow::cuda

#ifdef __CUDACC__

// CUDA has these for other types only.
inline __device__ void atomicAdd(mshadow::half::half_t* address, mshadow::half::half_t value) {
  atomicAdd(reinterpret_cast<__half*>(address), __ushort_as_half(value.half_));
}

inline __device__ void atomicAdd(int64_t* address, int64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(address), static_cast<unsigned long long>(value));
}

template <class Byte, class = std::enable_if_t<sizeof(Byte) == 1>>
__device__ void atomicAdd(Byte* address, std::common_type_t<Byte> value) {
  const unsigned offset = reinterpret_cast<uintptr_t>(address) % 4, shift = 8 * offset;
  unsigned* word = reinterpret_cast<unsigned*>(address - offset);
  for (unsigned seen = *word, assumed = ~seen; assumed != seen;) {
    assumed = seen;
    const unsigned byte = ((seen >> shift) + value) & 0xff;
    seen = atomicCAS(word, assumed, (seen & ~(0xffu << shift)) | byte << shift);
  }
}

#endif
