// Runs a formula over flat tensors on a GPU. A source is a `const T*` or an Operand.
#pragma once

#include "kernels/common/cuda.cuh"
#include "kernels/common/operand.h"

namespace opregistry::kernels {

template <class T>
__device__ __forceinline__ Pack<T> read(const T* source, int64_t at, int64_t count) {
  return load_pack(source + at, count);
}

template <class T>
__device__ __forceinline__ Pack<T> read(const Operand& source, int64_t at, int64_t count) {
  const T* data = static_cast<const T*>(source.data);
  if (source.kind == Operand::Kind::Dense) return load_pack(data + at, count);
  const T everywhere = source.kind == Operand::Kind::Single ? *data : T(1.0f);
  Pack<T> pack;
#pragma unroll
  for (int i = 0; i < pack.kSize; ++i) pack.at[i] = everywhere;
  if (source.kind == Operand::Kind::Broadcast) source.gather(at, count, pack.at);
  return pack;
}

template <class T, class Formula, class... Packs>
__device__ __forceinline__ void evaluate(Wide<T> (&values)[Pack<T>::kSize], Formula formula,
                                         const Packs&... packs) {
#pragma unroll
  for (int i = 0; i < Pack<T>::kSize; ++i) values[i] = formula(Wide<T>(packs.at[i])...);
}

template <class T, class Formula, class... Sources>
__global__ void map_kernel(int64_t count, T* out, Formula formula,
                           const __grid_constant__ Sources... sources) {
  const int64_t at = global_thread() * Pack<T>::kSize;
  if (at >= count) return;
  Wide<T> values[Pack<T>::kSize];
  evaluate<T>(values, formula, read<T>(sources, at, count - at)...);
  Pack<T> pack;
#pragma unroll
  for (int i = 0; i < pack.kSize; ++i) pack.at[i] = T(values[i]);
  store_pack(out + at, pack, count - at);
}

template <class T, class Formula, class... Sources>
__global__ void sum_kernel(int64_t count, GridSum<T> sum, Formula formula,
                           const __grid_constant__ Sources... sources) {
  constexpr int kSize = Pack<T>::kSize;
  const int64_t step = int64_t{gridDim.x} * kBlock * kSize;
  Wide<T> total = 0;
  for (int64_t at = global_thread() * kSize; at < count; at += step) {
    const int left = static_cast<int>(min(count - at, int64_t{kSize}));
    Wide<T> values[kSize];
    evaluate<T>(values, formula, read<T>(sources, at, left)...);
#pragma unroll
    for (int i = 0; i < kSize; ++i) total += i < left ? values[i] : 0;
  }
  sum.add(total);
}

template <class T, class Formula, class... Sources>
void map_elements(const Cuda& cuda, int64_t count, T* out, Formula formula, Sources... sources) {
  if (count == 0) return;
  map_kernel<<<blocks_for(count, kBlock * Pack<T>::kSize), kBlock, 0, cuda.stream()>>>(
      count, out, formula, sources...);
}

template <class T, class Formula, class... Sources>
void sum_elements(const Cuda& cuda, int64_t count, double factor, T* out, Formula formula,
                  Sources... sources) {
  const int64_t packs = ceil_div(count, Pack<T>::kSize);
  const unsigned blocks = blocks_for(std::min(ceil_div(packs, 4), 8 * resident_threads()));
  const GridSum<T> sum(cuda, blocks, factor, out);
  sum_kernel<<<blocks, kBlock, 0, cuda.stream()>>>(count, sum, formula, sources...);
  sum.finish(cuda);
}

}  // namespace opregistry::kernels
