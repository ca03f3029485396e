// A thread for each cell, so that a warp reads each class's scores side by side.
#include "kernels/common/cuda.cuh"
#include "kernels/softmax_focal_loss/formulas.h"

namespace opregistry::kernels {
namespace {

constexpr int kForwardThreads = 128, kBackwardThreads = 256;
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

struct alignas(8) Cell {
  int label;
  float slope;
};

// For the cell of this index, whose first class is element `first`.
template <class T>
__device__ Wide<T> slope_of(const SoftmaxFocalLoss& p, int64_t index, int64_t first, int& label) {
  using Real = Wide<T>;
  const int64_t given = label_at(p, index);
  label = -1;
  if (given < 0 || given >= p.classes) return given < 0 ? 0 : Real(NAN);
  label = static_cast<int>(given);
  const Focus<T> focus(p);
  const Real probability = static_cast<const T*>(p.input)[first + given * p.cells];
  return focus.slope(probability) * focus.weight(given) *
         Real(*static_cast<const T*>(p.loss_grad)) * Real(p.scale);
}

// Calls finish(class, load(class)) for every class, with many loads in flight.
template <class T, class Load, class Finish>
__device__ __forceinline__ void over_classes(int classes, Load load, Finish finish) {
  constexpr int kBatch = 16;
  const auto batch = [&](int first, auto count) {
    T loaded[kBatch];
#pragma unroll
    for (int c = 0; c < kBatch; ++c) {
      if (c < count) loaded[c] = load(first + c);
    }
#pragma unroll
    for (int c = 0; c < kBatch; ++c) {
      if (c < count) finish(first + c, Wide<T>(loaded[c]));
    }
  };
  int first = 0;
#pragma unroll 1
  for (; first + kBatch <= classes; first += kBatch)
    batch(first, std::integral_constant<int, kBatch>{});
  batch(first, classes - first);
}

template <class T>
__global__ void __launch_bounds__(kBackwardThreads)
    backward_kernel(SoftmaxFocalLoss p, Divisor cells) {
  const int64_t index = global_thread();
  if (index >= p.groups * p.cells) return;
  const int64_t first = first_element(p, cells, index);
  const T* __restrict__ from = static_cast<const T*>(p.input) + first;
  T* __restrict__ to = static_cast<T*>(p.output) + first;
  int label;
  const Wide<T> slope = slope_of<T>(p, index, first, label);
  const auto load = [&](int) { return *((from += p.cells) - p.cells); };
  over_classes<T>(p.classes, load, [&](int c, Wide<T> probability) {
    *to = T(slope * ((c == label ? 1 : 0) - probability));
    to += p.cells;
  });
}

// Writes that straddle cache lines are slow. Where the planes do not start on one, a block shifts
// its cells from class to class so that each warp writes whole lines.
__global__ void __launch_bounds__(kBackwardThreads)
    shifted_backward_kernel(SoftmaxFocalLoss p, Divisor tiles) {
  __shared__ Cell shared[kWarp + kBackwardThreads];
  int group = blockIdx.x;
  const int cells = static_cast<int>(p.cells), start = tiles.take(group) * kBackwardThreads;
  const int64_t first = int64_t{group} * p.classes * cells;
  for (int i = threadIdx.x; i < kWarp + kBackwardThreads; i += kBackwardThreads) {
    const int cell = start - kWarp + i;
    if (cell >= 0 && cell < cells)
      shared[i].slope =
          slope_of<float>(p, int64_t{group} * cells + cell, first + cell, shared[i].label);
  }
  __syncthreads();
  const float* __restrict__ from = static_cast<const float*>(p.input) + first;
  float* __restrict__ to = static_cast<float*>(p.output) + first;
  const unsigned skew = reinterpret_cast<uintptr_t>(to) / sizeof(float), own = start + threadIdx.x;
  const auto cell_of = [&](unsigned c) { return own - (skew + c * cells) % kWarp; };
  const auto load = [&](unsigned c) {
    return cell_of(c) < cells ? __ldg(from + (c * cells + cell_of(c))) : 0;
  };
  over_classes<float>(p.classes, load, [&](unsigned c, float probability) {
    const Cell cell = shared[cell_of(c) + kWarp - start];
    if (cell_of(c) < cells)
      to[c * cells + cell_of(c)] = cell.slope * ((c == cell.label ? 1 : 0) - probability);
  });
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

void softmax_focal_loss_backward(const Cuda& cuda, const SoftmaxFocalLoss& p) {
  if (p.groups * p.cells == 0) return;
  if (p.dtype == DType::Float32 && p.cells % kWarp && p.cells >= 4 * kBackwardThreads &&
      p.cells * p.classes <= INT32_MAX) {
    const int64_t tiles = ceil_div(p.cells + kWarp - 1, kBackwardThreads);
    shifted_backward_kernel<<<blocks_for(p.groups * tiles, 1), kBackwardThreads, 0,
                              cuda.stream()>>>(p, Divisor(tiles));
    return;
  }
  visit_float(p.dtype, [&](auto zero) {
    backward_kernel<decltype(zero)>
        <<<blocks_for(p.groups * p.cells, kBackwardThreads), kBackwardThreads, 0, cuda.stream()>>>(
            p, Divisor(p.cells));
  });
}

}  // namespace opregistry::kernels
