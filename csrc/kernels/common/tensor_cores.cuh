// Products of small matrices of a half type, with sums in float. A warp holds each matrix: lane
// 4g + t has elements 2t and 2t + 1 of row g in each 8 x 8 block, as one word.
#pragma once

#include "kernels/common/cuda.cuh"

namespace opregistry::kernels {

// The least compute capability, times ten, whose tensor cores take the type.
inline int tensor_cores_since(DType dtype) { return dtype == DType::Float16 ? 75 : 80; }

// sums (16 x 8) += a (16 x 16) times the transpose of b (8 x 16). a's blocks go down, then across.
template <class T>
__device__ __forceinline__ void multiply_add(float (&sums)[4], const uint32_t (&a)[4],
                                             const uint32_t (&b)[2]) {
#define OPREGISTRY_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if __CUDA_ARCH__ >= 800
#define OPREGISTRY_MMA(types)                                               \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." types               \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : OPREGISTRY_SUMS                                            \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, Half>) OPREGISTRY_MMA("f16.f16");
  else OPREGISTRY_MMA("bf16.bf16");
#undef OPREGISTRY_MMA
#elif __CUDA_ARCH__ >= 750
  if constexpr (!std::is_same_v<T, Half>) __trap();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : OPREGISTRY_SUMS
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
  }
#else
  __trap();
#endif
#undef OPREGISTRY_SUMS
}

__device__ __forceinline__ uint32_t transposed(uint32_t block) {
#if __CUDA_ARCH__ >= 750
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(block));
#endif
  return block;
}

}  // namespace opregistry::kernels
