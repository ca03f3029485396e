// The gradient. A block takes a tile of cells, and each of its warps a few classes of them. Small
// maps, doubles and very many classes get a thread for each cell.
#include "kernels/common/cuda.cuh"
#include "kernels/softmax_focal_loss/formulas.h"

namespace opregistry::kernels {
namespace {

constexpr int kCellsPerLane = 4, kTile = kWarp * kCellsPerLane;
// The least give a thread to each cell's slope, and the most leave each thread 80 registers.
constexpr int kLeastWarps = kCellsPerLane, kMostWarps = 24;
constexpr int kFewPerWarp = 6, kManyPerWarp = 12;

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

template <class T>
__global__ void __launch_bounds__(kBlock) backward_kernel(SoftmaxFocalLoss p, Divisor cells) {
  const int64_t index = global_thread();
  if (index >= p.groups * p.cells) return;
  const int64_t first = index + cells.quotient(index) * (p.classes - 1) * p.cells;
  const T* __restrict__ from = static_cast<const T*>(p.input) + first;
  T* __restrict__ to = static_cast<T*>(p.output) + first;
  int label;
  const Wide<T> slope = slope_of<T>(p, index, first, label);
  constexpr int kBatch = 8;
#pragma unroll 1
  for (int c = 0; c < p.classes; c += kBatch) {
    T loaded[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (c + i < p.classes) loaded[i] = from[(c + i) * p.cells];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (c + i < p.classes)
        to[(c + i) * p.cells] = T(slope * ((c + i == label ? 1 : 0) - Wide<T>(loaded[i])));
    }
  }
}

// A write of part of a cache line is slow, so for each class the tile steps back to where one
// starts.
template <class T, int kMostClassesPerWarp>
__global__ void __launch_bounds__(kMostWarps* kWarp)
    tiled_backward_kernel(SoftmaxFocalLoss p, Divisor tiles, int per_warp) {
  int group = block_from_end();
  const int cells = p.cells, start = tiles.take(group) * kTile;
  const int first_class = threadIdx.x / kWarp * per_warp,
            classes = min(per_warp, p.classes - first_class);
  const int64_t first_cell = int64_t{group} * cells,
                first_score = first_cell * p.classes + first_class * cells;
  const T* const from = static_cast<const T*>(p.input) + first_score;
  T* const to = static_cast<T*>(p.output) + first_score;
  const auto skew = [&](unsigned c) -> int {
    return (reinterpret_cast<uintptr_t>(to) / sizeof(T) + c * cells) % kWarp;
  };
  const auto exists = [&](int first, int slot) {
    return slot == 0 ? static_cast<unsigned>(first) < cells : first < cells - slot * kWarp;
  };
  const int own = start + threadIdx.x % kWarp;

  // Nothing waits for these until they are widened.
  uint32_t words[kMostClassesPerWarp][kCellsPerLane];
#pragma unroll
  for (int c = 0; c < kMostClassesPerWarp; ++c) {
    if (c >= classes) break;
    const int first = own - skew(c);
    const T* row = from + (c * cells + first);
#pragma unroll
    for (int j = 0; j < kCellsPerLane; ++j)
      words[c][j] = exists(first, j) ? load_aligned<Words<T>>(row + j * kWarp) : 0;
  }

  __shared__ Cell shared[kWarp + kTile];
  const int first_slope = skew(0) || skew(1) ? 0 : kWarp;
#pragma unroll 1
  for (int i = first_slope + threadIdx.x; i < kWarp + kTile; i += blockDim.x) {
    const int cell = start - kWarp + i;
    if (!exists(cell, 0)) continue;
    shared[i].slope =
        slope_of<T>(p, first_cell + cell, first_cell * p.classes + cell, shared[i].label);
  }
  __syncthreads();
#pragma unroll
  for (int c = 0; c < kMostClassesPerWarp; ++c) {
    if (c >= classes) break;
    int first = own - skew(c);
    // Otherwise the compiler keeps all that it worked out for the loads, and spills it.
    asm volatile("" : "+r"(first));
    T* const row = to + (c * cells + first);
#pragma unroll
    for (int j = 0; j < kCellsPerLane; ++j) {
      if (!exists(first, j)) continue;
      const Cell cell = shared[first - start + (j + 1) * kWarp];
      const float probability = bit_cast<T>(static_cast<Words<T>>(words[c][j]));
      row[j * kWarp] = T(cell.slope * ((first_class + c == cell.label ? 1 : 0) - probability));
    }
  }
}

bool suits_tiles(const SoftmaxFocalLoss& p) {
  return p.cells >= kTile / 2 && p.classes > 2 * kLeastWarps &&
         p.classes <= kMostWarps * kManyPerWarp &&
         (p.cells + kTile) * (p.classes + kMostWarps) <= INT32_MAX;
}

template <class T>
void launch_tiles(const Cuda& cuda, const SoftmaxFocalLoss& p) {
  const bool on_lines = p.cells % kWarp == 0 && is_aligned<Pack<T, kWarp>>(p.output);
  const int64_t tiles = ceil_div(p.cells + (on_lines ? 0 : kWarp - 1), kTile);
  // Few classes make small blocks, of which many must be resident.
  const bool has_few = p.classes <= 8 * kFewPerWarp;
  const int warps =
      std::max(ceil_div(p.classes, has_few ? kFewPerWarp : kManyPerWarp), kLeastWarps);
  const auto kernel =
      has_few ? tiled_backward_kernel<T, kFewPerWarp> : tiled_backward_kernel<T, kManyPerWarp>;
  kernel<<<blocks_for(p.groups * tiles, 1), warps * kWarp, 0, cuda.stream()>>>(
      p, Divisor(tiles), ceil_div(p.classes, warps));
}

}  // namespace

void softmax_focal_loss_backward(const Cuda& cuda, const SoftmaxFocalLoss& p) {
  if (p.groups * p.cells == 0) return;
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (sizeof(T) < 8) {
      if (suits_tiles(p)) return launch_tiles<T>(cuda, p);
    }
    backward_kernel<T>
        <<<blocks_for(p.groups * p.cells), kBlock, 0, cuda.stream()>>>(p, Divisor(p.cells));
  });
}

}  // namespace opregistry::kernels
