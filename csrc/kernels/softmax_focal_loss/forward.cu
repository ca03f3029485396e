// The forward pass. A thread has a cell, so that a warp reads each class's scores side by side.
#include "kernels/common/cuda.cuh"
#include "kernels/softmax_focal_loss/formulas.h"

namespace opregistry::kernels {
namespace {

constexpr int kForwardThreads = 128;
// There is a kernel for each multiple of this many classes, up to 96.
constexpr int kClassStep = 24;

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
__global__ void __launch_bounds__(kForwardThreads)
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
      const auto each_class = [&](auto body) {
#pragma unroll
        for (int c = 0; c < kMostClasses; ++c) {
          if (c < kMostClasses - kClassStep || c < p.classes) body(c);
        }
      };
      Real values[kMostClasses] = {};
      uint32_t stride = static_cast<uint32_t>(p.cells * sizeof(T));
      const auto at = [&](auto* base, int c) {
        return reinterpret_cast<decltype(base)>(reinterpret_cast<uintptr_t>(base) +
                                                uint64_t{stride} * c);
      };
      uint32_t words[kMostClasses] = {};
      each_class([&](int c) {
        if constexpr (sizeof(T) == 2)
          asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(words[c]) : "l"(at(scores, c)));
        else words[c] = load_aligned<uint32_t>(at(scores, c));
      });
      each_class([&](int c) {
        if constexpr (sizeof(T) == 2) values[c] = bit_cast<T>(static_cast<uint16_t>(words[c]));
        else values[c] = bit_cast<float>(words[c]);
        top = ::fmax(top, values[c]);
      });
      each_class([&](int c) { total += values[c] = fast_exp(values[c] - top); });
      total = 1 / total;
      each_class([&](int c) {
        T* to = at(probabilities, c);
        __builtin_assume(__isGlobal(to));
        *to = T(values[c] * total);
      });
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

}  // namespace

void softmax_focal_loss_forward(const Cuda& cuda, const SoftmaxFocalLoss& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    auto kernel = forward_kernel<T, 0>;
    if constexpr (sizeof(T) < 8) {
      if (p.cells * sizeof(T) <= UINT32_MAX && p.classes > 4 && p.classes <= 96) {
        const decltype(kernel) by_classes[] = {forward_kernel<T, 24>, forward_kernel<T, 48>,
                                               forward_kernel<T, 72>, forward_kernel<T, 96>};
        kernel = by_classes[(p.classes - 1) / kClassStep];
      }
    }
    const unsigned blocks = blocks_for(p.groups * p.cells, kForwardThreads);
    const GridSum<T> sum(cuda, blocks, p.scale, static_cast<T*>(p.loss));
    kernel<<<blocks, kForwardThreads, 0, cuda.stream()>>>(p, Divisor(std::max<int64_t>(p.cells, 1)),
                                                          sum);
    sum.finish(cuda);
  });
}

}  // namespace opregistry::kernels
