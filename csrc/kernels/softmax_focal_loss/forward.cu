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

// A write of part of a sector is slow. Where planes of floats do not start on one, warps overlap by
// a sector's worth of cells, and of each class every warp writes the three sectors that it covers.
constexpr int kOverlap = 8, kAdvance = kWarp - kOverlap;

template <bool kOverlaps>
struct Place {
  // `slots` is the number of threads for each group.
  __device__ Place(const SoftmaxFocalLoss& p, const Divisor& slots) {
    int64_t group = global_thread(), cell = slots.take(group);
    first = group * p.classes * p.cells;
    if constexpr (kOverlaps) {
      const int lane = threadIdx.x % kWarp;
      cell = cell / kWarp * kAdvance - kOverlap + lane;
      has_loss = lane >= kOverlap, writes = 0;
      const unsigned start = reinterpret_cast<uintptr_t>(p.output) / sizeof(float) + first;
#pragma unroll
      for (unsigned c = 0; c < kOverlap; ++c) {
        const unsigned skew = (start + c * static_cast<unsigned>(p.cells)) % kOverlap;
        writes |= (lane - kOverlap + skew < kAdvance) << c;
      }
    }
    exists = group < p.groups && (!kOverlaps || (cell >= 0 && cell < p.cells));
    index = group * p.cells + cell, first += cell;
  }

  // Among all cells, and of the cell's first class among all scores.
  int64_t index, first;
  bool exists, has_loss = true;
  // A bit for each class, modulo kOverlap.
  unsigned writes = ~0u;
};

// Given a plain condition, the compiler makes a branch for each store.
__device__ __forceinline__ void store_if(int wanted, float* to, float value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f32 [%1], %2; }" ::"r"(wanted),
               "l"(to), "f"(value));
}

// Up to kMostClasses scores stay in registers and are read once. With 0 they are read three times.
template <class T, int kMostClasses, bool kOverlaps = false>
__global__ void __launch_bounds__(kForwardThreads)
    forward_kernel(SoftmaxFocalLoss p, Divisor slots, GridSum<T> sum) {
  using Real = Wide<T>;
  const Place<kOverlaps> place(p, slots);
  Real loss = 0;
  if (place.exists) {
    const int64_t first = place.first, label = place.has_loss ? label_at(p, place.index) : -1;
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
        if constexpr (kOverlaps) store_if(place.writes >> c % kOverlap & 1, to, values[c] * total);
        else *to = T(values[c] * total);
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

template <class T, bool kOverlaps>
auto kernel_for(int classes) {
  const decltype(&forward_kernel<T, 0>) by_classes[] = {
      forward_kernel<T, 24, kOverlaps>, forward_kernel<T, 48, kOverlaps>,
      forward_kernel<T, 72, kOverlaps>, forward_kernel<T, 96, kOverlaps>};
  return by_classes[(classes - 1) / kClassStep];
}

}  // namespace

void softmax_focal_loss_forward(const Cuda& cuda, const SoftmaxFocalLoss& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    auto kernel = forward_kernel<T, 0>;
    int64_t slots = p.cells;
    const bool in_registers = p.cells * sizeof(T) <= UINT32_MAX && p.classes > 4 && p.classes <= 96;
    if constexpr (sizeof(T) < 8) {
      if (in_registers) kernel = kernel_for<T, false>(p.classes);
    }
    if constexpr (sizeof(T) == 4) {
      // With few classes, the overlap costs more than it saves.
      if (in_registers && p.classes > kClassStep && p.cells % kOverlap && p.cells > 4 * kWarp) {
        kernel = kernel_for<T, true>(p.classes);
        slots = ceil_div(p.cells + kOverlap - 1, kAdvance) * kWarp;
      }
    }
    const unsigned blocks = blocks_for(p.groups * slots, kForwardThreads);
    const GridSum<T> sum(cuda, blocks, p.scale, static_cast<T*>(p.loss));
    kernel<<<blocks, kForwardThreads, 0, cuda.stream()>>>(p, Divisor(std::max<int64_t>(slots, 1)),
                                                          sum);
    sum.finish(cuda);
  });
}

}  // namespace opregistry::kernels
