#include "kernels/common/cuda.cuh"

namespace opregistry::kernels {
namespace {

// A thread reads its label, and finds its place, once for this many classes.
constexpr int kClassesPerRow = 16;
constexpr bool kRereadsCheaply = false;

template <class T>
struct ElementRun {
  using V = Wide<T>;

  OPREGISTRY_INLINE V load(const T* row) const { return row[at]; }
  OPREGISTRY_INLINE void store(T* row, V value) const { row[at] = T(value); }
  OPREGISTRY_INLINE V labels(const int32_t* row) const { return row[at]; }

  int64_t at;
};

template <class T, class Formula>
__global__ void sweep_kernel(int64_t count, Divisor width, const __grid_constant__ Formula formula,
                             bool sums, GridSum<T> sum) {
  Wide<T> total = 0;
#pragma unroll 1
  for (int64_t index = global_thread(); index < count; index += int64_t{gridDim.x} * kBlock) {
    int64_t row = index;
    const int64_t at = width.take(row);
    total += formula(row, ElementRun<T>{at});
  }
  if (sums) sum.add(total);
}

template <class T, class Formula>
void sweep(const Cuda& cuda, int64_t rows, int64_t width, const Formula& formula, T* total) {
  const unsigned blocks = blocks_for(std::min(rows * width, 8 * resident_threads()));
  const GridSum<T> sum(cuda, total ? blocks : 1, 1, total);
  sweep_kernel<<<blocks, kBlock, 0, cuda.stream()>>>(
      rows * width, Divisor(std::max<int64_t>(width, 1)), formula, total != nullptr, sum);
  sum.finish(cuda);
}

template <class Body>
__global__ void index_kernel(int64_t count, const __grid_constant__ Body body) {
  if (global_thread() < count) body(global_thread());
}

template <class Body>
void for_each_index(const Cuda& cuda, int64_t count, const Body& body) {
  index_kernel<<<blocks_for(count), kBlock, 0, cuda.stream()>>>(count, body);
}

}  // namespace
}  // namespace opregistry::kernels

#include "kernels/detectron_loss/formulas.h"

namespace opregistry::kernels {

void run_detectron(const Cuda& cuda, const SigmoidFocal& call) { run_any(cuda, call); }
void run_detectron(const Cuda& cuda, const GroupSoftmax& call) { run_any(cuda, call); }
void run_detectron(const Cuda& cuda, const SmoothL1& call) { run_any(cuda, call); }
void run_detectron(const Cuda& cuda, const SelectSmoothL1& call) { run_any(cuda, call); }
void run_detectron(const Cuda& cuda, const SigmoidCrossEntropy& call) { run_any(cuda, call); }

}  // namespace opregistry::kernels
