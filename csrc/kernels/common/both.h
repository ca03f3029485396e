// For a source whose name ends in _both.cc. It is compiled once for the CPU and once for CUDA, and
// says what to do with loops that run on whichever device that is.
#pragma once

#include <array>

#include "kernels/common/arena.h"

#ifdef __CUDACC__
#include "core/cuda_status.h"
#include "kernels/common/cuda.cuh"
// Marks the body of a loop: `[=] OPREGISTRY_BODY(int64_t i) { ... }`.
#define OPREGISTRY_BODY __device__
#else
#define OPREGISTRY_BODY
#endif

namespace opregistry::kernels {

#ifdef __CUDACC__

using ThisDevice = Cuda;

template <class Body>
__global__ void for_each_kernel(int64_t rows, Divisor columns, const __grid_constant__ Body body) {
  int64_t row = global_thread();
  const int64_t column = columns.take(row);
  if (row < rows) body(row, column);
}

// Calls body(row, column) for each pair, in any order.
template <class Body>
void for_each(const Cuda& cuda, int64_t rows, int64_t columns, Body body) {
  if (rows * columns == 0) return;
  for_each_kernel<<<blocks_for(rows * columns), kBlock, 0, cuda.stream()>>>(rows, Divisor(columns),
                                                                            body);
}

#else

using ThisDevice = Cpu;

template <class Body>
void for_each(const Cpu& cpu, int64_t rows, int64_t columns, Body body) {
  cpu.parallel_for(rows * columns, 8, [=](int64_t begin, int64_t end, int) {
    for (int64_t row = begin / columns; row * columns < end; ++row) {
      const int64_t first = row * columns, last = std::min(columns, end - first);
      for (int64_t column = std::max<int64_t>(begin - first, 0); column < last; ++column)
        body(row, column);
    }
  });
}

#endif

// Bad data raises an error on the CPU. A CUDA call that has no other cause to wait gives NaN.
constexpr bool kChecksData = ThisDevice::kDevice == Device::CPU;

template <class Body>
void for_each(const ThisDevice& device, int64_t count, Body body) {
  for_each(device, 1, count, [=] OPREGISTRY_BODY(int64_t, int64_t i) { body(i); });
}

template <class T>
OPREGISTRY_INLINE void copy_row(const T* from, int count, T* to) {
  for (int i = 0; i < count; ++i) to[i] = from[i];
}

// The numbers travel as a kernel's arguments, which a CUDA graph keeps, unlike host memory.
template <class T>
const T* on_device(Arena<ThisDevice>& arena, const std::vector<T>& numbers) {
  constexpr size_t kAtOnce = 2048 / sizeof(T);  // before CUDA 12.1, arguments have 4 KB
  T* copy = arena.template take<T>(numbers.size());
  for (size_t first = 0; first < numbers.size(); first += kAtOnce) {
    const size_t count = std::min(kAtOnce, numbers.size() - first);
    std::array<T, kAtOnce> part = {};
    std::copy_n(&numbers[first], count, part.data());
    for_each(arena, count, [=] OPREGISTRY_BODY(int64_t i) { copy[first + i] = part[i]; });
  }
  return copy;
}

// On CUDA this waits for the stream.
template <class T>
std::vector<T> read_back([[maybe_unused]] const ThisDevice& device, const T* data, int64_t count) {
#ifdef __CUDACC__
  std::vector<T> copy(count);
  if (count == 0) return copy;
  check_status(cudaGetLastError());  // after a launch that failed, there is nothing to read
  check_status(cudaMemcpyAsync(copy.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost,
                               device.stream()));
  check_status(cudaStreamSynchronize(device.stream()));
  return copy;
#else
  return {data, data + count};
#endif
}

}  // namespace opregistry::kernels
