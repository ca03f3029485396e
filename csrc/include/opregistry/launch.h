// One loop for both devices, for the helpers that the legacy headers offer.
#pragma once

#include "opregistry/host.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#define OPREGISTRY_BOTH __host__ __device__
#else
#define OPREGISTRY_BOTH
#endif

namespace opregistry {

// `cost` is about how many elements each index touches.
template <class Body>
void for_each_index(const Cpu& cpu, int64_t count, int64_t cost, Body body) {
  cpu.parallel_for(count, cost, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

template <class T, class Term>
void sum_over_indices(const Cpu&, int64_t count, T* out, Term term) {
  std::conditional_t<std::is_integral_v<T>, T, double> total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  *out = T(total);
}

#ifndef __CUDACC__

template <class Body>
void for_each_index(const Cuda&, int64_t, int64_t, Body) {
  throw Error("its code for the GPU was not compiled by nvcc");
}

#else

inline void check_cuda(cudaError_t status) {
  OPREGISTRY_CHECK(status == cudaSuccess, "CUDA failed: ", cudaGetErrorString(status));
}

namespace detail {

constexpr int kLoopThreads = 512;

template <class Body>
__global__ void __launch_bounds__(kLoopThreads) loop_kernel(int64_t count, Body body) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) body(i);
}

template <class T, class Term>
__global__ void sum_kernel(int64_t count, T* out, Term term) {
  __shared__ std::conditional_t<std::is_integral_v<T>, T, double> totals[kLoopThreads];
  auto& total = totals[threadIdx.x] = 0;
  for (int64_t i = threadIdx.x; i < count; i += kLoopThreads) total += term(i);
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int i = 1; i < kLoopThreads; ++i) total += totals[i];
  *out = T(total);
}

}  // namespace detail

template <class Body>
void for_each_index(const Cuda& cuda, int64_t count, int64_t /*cost*/, Body body) {
  const auto blocks =
      static_cast<unsigned>(std::min<int64_t>(count / detail::kLoopThreads + 1, 1 << 16));
  detail::loop_kernel<<<blocks, detail::kLoopThreads, 0, cuda.stream()>>>(count, body);
}

template <class T, class Term>
void sum_over_indices(const Cuda& cuda, int64_t count, T* out, Term term) {
  detail::sum_kernel<<<1, detail::kLoopThreads, 0, cuda.stream()>>>(count, out, term);
}

#endif

}  // namespace opregistry
