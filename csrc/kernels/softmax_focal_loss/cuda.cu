// A thread for each cell, so that a warp reads each class's scores side by side.
#include "kernels/common/cuda.cuh"
#include "kernels/softmax_focal_loss/formulas.h"

namespace opregistry::kernels {
namespace {

constexpr int kThreads = 128;

__device__ inline float fast_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * float(1 / math::kLn2)));
  return x;
}
__device__ inline double fast_exp(double x) { return ::exp(x); }

__device__ inline int64_t first_element(const SoftmaxFocalLoss& p, const Divisor& cells,
                                        int64_t index) {
  const int64_t cell = cells.take(index);
  return index * p.classes * p.cells + cell;
}

// Up to kMostClasses scores stay in registers and are read once. With 0 they are read three times.
template <class T, int kMostClasses>
__global__ void __launch_bounds__(kThreads)
    forward_kernel(SoftmaxFocalLoss p, Divisor cells, GridSum<T> sum) {
  using Real = Wide<T>;
  const int64_t index = global_thread();
  Real loss = 0;
  if (index < p.groups * p.cells) {
    const int64_t first = first_element(p, cells, index), label = label_at(p, index);
    const T* __restrict__ scores = static_cast<const T*>(p.input) + first;
    T* __restrict__ probabilities = static_cast<T*>(p.output) + first;
    const bool known = label >= 0 && label < p.classes;
    const Real labelled = known ? Real(scores[label * p.cells]) : Real(NAN);
    Real top = -INFINITY, total = 0;
    if constexpr (kMostClasses > 0) {
      const uint32_t stride = static_cast<uint32_t>(p.cells);
      T loaded[kMostClasses];
      Real values[kMostClasses];
#pragma unroll
      for (int c = 0; c < kMostClasses; ++c) {
        loaded[c] = T(-INFINITY);
        if (c < p.classes) loaded[c] = scores[uint64_t(c) * stride];
      }
#pragma unroll
      for (int c = 0; c < kMostClasses; ++c) top = ::fmax(top, values[c] = loaded[c]);
#pragma unroll
      for (Real& value : values) total += value = fast_exp(value - top);
      total = 1 / total;
#pragma unroll
      for (int c = 0; c < kMostClasses; ++c) {
        if (c < p.classes) probabilities[uint64_t(c) * stride] = T(values[c] * total);
      }
    } else {
#pragma unroll 8
      for (int c = 0; c < p.classes; ++c) top = ::fmax(top, Real(scores[c * p.cells]));
#pragma unroll 8
      for (int c = 0; c < p.classes; ++c) total += fast_exp(Real(scores[c * p.cells]) - top);
      total = 1 / total;
#pragma unroll 8
      for (int c = 0; c < p.classes; ++c)
        probabilities[c * p.cells] = T(fast_exp(Real(scores[c * p.cells]) - top) * total);
    }
    const Focus<T> focus(p);
    if (label >= 0) loss = focus.loss(fast_exp(labelled - top) * total) * focus.weight(label);
  }
  sum.add(loss);
}

template <class T>
__global__ void __launch_bounds__(kThreads) backward_kernel(SoftmaxFocalLoss p, Divisor cells) {
  using Real = Wide<T>;
  constexpr int kBatch = 64 / sizeof(T);
  const int64_t index = global_thread();
  if (index >= p.groups * p.cells) return;
  const int64_t first = first_element(p, cells, index), label = label_at(p, index);
  const T* __restrict__ probabilities = static_cast<const T*>(p.input) + first;
  T* __restrict__ gradient = static_cast<T*>(p.output) + first;
  Real slope = label < 0 ? 0 : Real(NAN);
  if (label >= 0 && label < p.classes) {
    const Focus<T> focus(p);
    const Real factor = Real(*static_cast<const T*>(p.loss_grad)) * Real(p.scale);
    slope = focus.slope(Real(probabilities[label * p.cells])) * focus.weight(label) * factor;
  }
  int to_label = label < 0 ? -1 : static_cast<int>(label);
  for (int left = p.classes; left > 0; left -= kBatch, to_label -= kBatch) {
    T loaded[kBatch];
#pragma unroll
    for (int c = 0; c < kBatch; ++c, probabilities += p.cells) {
      if (c < left) loaded[c] = *probabilities;
    }
#pragma unroll
    for (int c = 0; c < kBatch; ++c, gradient += p.cells) {
      if (c < left) *gradient = T(slope * ((c == to_label ? 1 : 0) - Real(loaded[c])));
    }
  }
}

}  // namespace

void softmax_focal_loss_forward(const Cuda& cuda, const SoftmaxFocalLoss& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    auto kernel = forward_kernel<T, 0>;
    if constexpr (sizeof(T) < 8) {
      if (p.cells <= UINT32_MAX && p.classes <= 96) {
        kernel = p.classes <= 8    ? forward_kernel<T, 8>
                 : p.classes <= 32 ? forward_kernel<T, 32>
                                   : forward_kernel<T, 96>;
      }
    }
    const unsigned blocks = blocks_for(p.groups * p.cells, kThreads);
    const GridSum<T> sum(cuda, blocks, p.scale, static_cast<T*>(p.loss));
    kernel<<<blocks, kThreads, 0, cuda.stream()>>>(p, Divisor(std::max<int64_t>(p.cells, 1)), sum);
    sum.finish(cuda);
  });
}

void softmax_focal_loss_backward(const Cuda& cuda, const SoftmaxFocalLoss& p) {
  if (p.groups * p.cells == 0) return;
  visit_float(p.dtype, [&](auto zero) {
    backward_kernel<decltype(zero)>
        <<<blocks_for(p.groups * p.cells, kThreads), kThreads, 0, cuda.stream()>>>(
            p, Divisor(p.cells));
  });
}

}  // namespace opregistry::kernels
