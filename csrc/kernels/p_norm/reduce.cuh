// Reduces along one axis, in a fixed order.
// Rows (inner == 1) get a group of threads each. Columns get a thread for each pack of them.
#pragma once

#include "kernels/common/cuda.cuh"
#include "kernels/p_norm/formulas.h"

namespace opregistry::kernels {
namespace {

// Loads that a thread has in flight.
constexpr int kUnroll = 4;

int power_of_two_up_to(int64_t value, int most) {
  int power = 1;
  while (power < most && 2 * power <= value) power *= 2;
  return power;
}

// Where a total goes: to the result, or to a second pass if the axis is cut into pieces.
template <class Out, class Real>
struct Results {
  Out* out;
  Real* partials;
  int64_t count;
  int pieces;

  template <class Kind>
  __device__ void put(int64_t index, Real total, Kind kind) const {
    if (partials) partials[index * pieces + blockIdx.y] = total;
    else out[index] = Out(kind.finish(total));
  }
};

template <class Out, class Real, class Kind>
__global__ void finish_kernel(Results<Out, Real> results, int width, Kind kind) {
  const int64_t index = global_thread() >> (__ffs(width) - 1);
  Real total = Kind::kStart;
  if (index < results.count) {
    const Real* partials = results.partials + index * results.pieces;
    for (int i = threadIdx.x & (width - 1); i < results.pieces; i += width)
      total = kind(total, partials[i]);
  }
  total = reduce_group(total, width, kind);
  if (index < results.count && (threadIdx.x & (width - 1)) == 0)
    results.out[index] = Out(kind.finish(total));
}

// What thread `lane` of `width` makes of a run of elements that starts at any address.
template <class T, class Kind>
__device__ __forceinline__ Wide<T> reduce_run(const T* x, int count, int lane, int width,
                                              Wide<T> norm, Kind kind) {
  using P = Pack<T>;
  const int head =
      min(count, static_cast<int>(-reinterpret_cast<uintptr_t>(x) % sizeof(P) / sizeof(T)));
  const int packs = (count - head) / P::kSize, loose = count - packs * P::kSize;
  Wide<T> total = Kind::kStart;
  for (int first = lane; first < packs; first += kUnroll * width) {
    P loaded[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      if (first + u * width < packs)
        loaded[u] = load_aligned<P>(x + head + (first + u * width) * P::kSize);
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      if (first + u * width >= packs) break;
#pragma unroll
      for (int i = 0; i < P::kSize; ++i)
        total = kind(total, kind.term(Wide<T>(loaded[u].at[i]), norm));
    }
  }
#pragma unroll 1
  for (int i = lane; i < loose; i += width) {
    total = kind(total, kind.term(Wide<T>(x[i < head ? i : i + packs * P::kSize]), norm));
  }
  return total;
}

template <class T, class Out, class Kind>
__global__ void __launch_bounds__(kBlock)
    reduce_rows_kernel(PNorm p, int piece, int width, Results<Out, Wide<T>> results, Kind kind) {
  const int64_t row = global_thread() >> (__ffs(width) - 1), start = int64_t{blockIdx.y} * piece;
  const int lane = threadIdx.x & (width - 1);
  Wide<T> total = Kind::kStart;
  if (row < p.outer) {
    const Wide<T> norm = Kind::kReadsNorm ? Wide<T>(static_cast<const T*>(p.norm)[row]) : 0;
    const int count = static_cast<int>(min(int64_t{piece}, p.length - start));
    total = reduce_run(static_cast<const T*>(p.x) + row * p.length + start, count, lane, width,
                       norm, kind);
  }
  total = reduce_group(total, width, kind);
  if (row < p.outer && lane == 0) results.put(row, total, kind);
}

// threadIdx.x runs over packs of columns, and threadIdx.y along the block's piece of the axis.
template <class P>
struct ColumnWalk {
  __device__ ColumnWalk(const PNorm& p, const Divisor& inner, int64_t piece) {
    result = global_thread() * P::kSize;
    int64_t outer = result;
    const int64_t column = inner.take(outer), start = blockIdx.y * piece + threadIdx.y;
    const int64_t end = min(p.length, (blockIdx.y + 1) * piece);
    active = outer < p.outer;
    rows = active && start < end
               ? static_cast<int>(end - start + blockDim.y - 1) >> (__ffs(blockDim.y) - 1)
               : 0;
    element = (outer * p.length + start) * p.inner + column;
    step = blockDim.y * p.inner;
  }

  // Calls body(pack) for each of the thread's rows.
  template <class T, class Body>
  __device__ __forceinline__ void visit(const T* x, Body body) const {
    constexpr int kDepth = P::kSize == 1 ? 2 * kUnroll : kUnroll;
    const T* from = x + element;
    int left = rows;
#pragma unroll 1
    for (; left >= kDepth; left -= kDepth) {
      P loaded[kDepth];
#pragma unroll
      for (P& pack : loaded) pack = load_aligned<P>(from), from += step;
#pragma unroll
      for (const P& pack : loaded) body(pack);
    }
    P loaded[kDepth - 1];
#pragma unroll
    for (int u = 0; u < kDepth - 1; ++u) {
      if (u < left) loaded[u] = load_aligned<P>(from + u * step);
    }
#pragma unroll
    for (int u = 0; u < kDepth - 1; ++u) {
      if (u < left) body(loaded[u]);
    }
  }

  int64_t result, element, step;
  int rows;
  bool active;
};

template <class T, class P, class Out, class Kind>
__global__ void __launch_bounds__(kBlock)
    reduce_columns_kernel(PNorm p, Divisor inner, int64_t piece, Results<Out, Wide<T>> results,
                          Kind kind) {
  const ColumnWalk<P> walk(p, inner, piece);
  P norms = {};
  if (Kind::kReadsNorm && walk.active)
    norms = load_aligned<P>(static_cast<const T*>(p.norm) + walk.result);
  Wide<T> totals[P::kSize];
#pragma unroll
  for (Wide<T>& total : totals) total = Kind::kStart;
  walk.visit(static_cast<const T*>(p.x), [&](const P& pack) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i)
      totals[i] = kind(totals[i], kind.term(Wide<T>(pack.at[i]), Wide<T>(norms.at[i])));
  });

  __shared__ Wide<T> shared[kBlock * P::kSize];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, columns = blockDim.x * P::kSize;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) shared[thread * P::kSize + i] = totals[i];
  __syncthreads();
  for (int column = thread; column < columns; column += kBlock) {
    const int64_t index = int64_t{blockIdx.x} * columns + column;
    Wide<T> total = shared[column];
    for (int y = 1; y < blockDim.y; ++y) total = kind(total, shared[y * columns + column]);
    if (index < results.count) results.put(index, total, kind);
  }
}

// Cuts the axis so that `threads` become about `wanted`, into pieces that are multiples of `unit`.
int64_t piece_length(int64_t length, int64_t threads, int64_t wanted, int64_t unit) {
  const int64_t pieces =
      std::clamp<int64_t>(wanted / threads, ceil_div(length, int64_t{1} << 30), 65535);
  return round_up(std::max<int64_t>(ceil_div(length, std::max<int64_t>(pieces, 1)), 1), unit);
}

struct ColumnGrid {
  ColumnGrid(const PNorm& p, int pack) {
    constexpr int kRowsPerThread = 32;
    const int64_t packs = p.outer * p.inner / pack;
    const int across = power_of_two_up_to(2 * packs - 1, kWarp);
    const int deep = power_of_two_up_to(p.length / kRowsPerThread, kBlock / across);
    block = dim3(kBlock / deep, deep);
    const int64_t threads = (pack == 1 ? 4 : 1) * resident_threads();
    piece = piece_length(p.length, packs * deep, threads, deep * kRowsPerThread);
    grid = dim3(blocks_for(packs, block.x), std::max<int64_t>(ceil_div(p.length, piece), 1));
  }

  dim3 grid, block;
  int64_t piece;
};

template <class T>
bool columns_come_in_packs(const PNorm& p) {
  using P = Pack<T>;
  return p.inner % P::kSize == 0 && is_aligned<P>(p.x) && is_aligned<P>(p.out) &&
         is_aligned<P>(p.norm) && is_aligned<P>(p.norm_grad);
}

template <class T, class Function>
void visit_column_pack(const PNorm& p, Function function) {
  // Doubles are wide enough as they are.
  if constexpr (sizeof(T) < 8) {
    if (columns_come_in_packs<T>(p)) return function(Pack<T>{});
  }
  function(Pack<T, 1>{});
}

template <class T>
int row_width(const PNorm& p) {
  return power_of_two_up_to(p.length / (kUnroll * Pack<T>::kSize), kBlock);
}

template <class T, class Out, class Kind>
void reduce(const Cuda& cuda, const PNorm& p, Out* out, Kind kind) {
  Results<Out, Wide<T>> results{out, nullptr, p.outer * p.inner, 1};
  const auto cut_into = [&](int64_t pieces) {
    results.pieces = static_cast<int>(pieces);
    if (pieces > 1) results.partials = cuda.scratch<Wide<T>>(results.count * pieces);
  };
  if (p.inner == 1) {
    const int width = row_width<T>(p);
    const int64_t piece = piece_length(p.length, p.outer * width, 8 * resident_threads(),
                                       2 * kBlock * kUnroll * Pack<T>::kSize);
    cut_into(std::max<int64_t>(ceil_div(p.length, piece), 1));
    const dim3 grid(blocks_for(p.outer * width), results.pieces);
    reduce_rows_kernel<T><<<grid, kBlock, 0, cuda.stream()>>>(p, piece, width, results, kind);
  } else {
    visit_column_pack<T>(p, [&](auto pack) {
      const ColumnGrid g(p, pack.kSize);
      cut_into(g.grid.y);
      reduce_columns_kernel<T, decltype(pack)>
          <<<g.grid, g.block, 0, cuda.stream()>>>(p, Divisor(p.inner), g.piece, results, kind);
    });
  }
  if (!results.partials) return;
  const int width = power_of_two_up_to(results.pieces / 2, kBlock);
  finish_kernel<<<blocks_for(results.count * width), kBlock, 0, cuda.stream()>>>(results, width,
                                                                                 kind);
}

}  // namespace
}  // namespace opregistry::kernels
