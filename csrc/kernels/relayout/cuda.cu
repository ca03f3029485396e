#include "kernels/common/any_float.h"
#include "kernels/common/cuda.cuh"
#include "kernels/relayout/relayout.h"

namespace opregistry::kernels {
namespace {

constexpr int kTileRows = kBlock / kWarp;

// A block turns one square tile in shared memory, so that both its reads and writes coalesce.
template <class From, class To>
__global__ void transpose_kernel(Transposition move, Divisor down, Divisor across) {
  using Real = Wide<From>;
  __shared__ Real tile[kWarp][kWarp + 1];
  int index = blockIdx.x;
  const int64_t first_column = int64_t{across.take(index)} * kWarp;
  const int64_t first_row = int64_t{down.take(index)} * kWarp;
  const From* in = static_cast<const From*>(move.in) + index * move.rows * move.columns;
  To* out = static_cast<To*>(move.out) + index * move.rows * move.columns;
  const int lane = threadIdx.x % kWarp, line = threadIdx.x / kWarp;
  if (const int64_t column = first_column + lane; column < move.columns) {
    const Real bias = move.bias ? Real(static_cast<const To*>(move.bias)[column]) : 0;
#pragma unroll
    for (int i = 0; i < kWarp; i += kTileRows) {
      const int64_t row = first_row + line + i;
      if (row < move.rows) tile[line + i][lane] = Real(in[row * move.columns + column]) + bias;
    }
  }
  __syncthreads();
  if (const int64_t row = first_row + lane; row < move.rows) {
#pragma unroll
    for (int i = 0; i < kWarp; i += kTileRows) {
      const int64_t column = first_column + line + i;
      if (column < move.columns) out[column * move.rows + row] = To(tile[lane][line + i]);
    }
  }
}

template <class Real>
__global__ void convert_kernel(Transposition move) {
  const int64_t at = global_thread();
  if (at < move.columns) store_as(move.to, move.out, at, load_as<Real>(move.from, move.in, at));
}

}  // namespace

void transpose(const Cuda& cuda, const Transposition& move) {
  const int64_t down = ceil_div(move.rows, kWarp), across = ceil_div(move.columns, kWarp);
  if (move.batch * down * across == 0) return;
  visit_float(move.to, [&](auto zero) {
    using To = decltype(zero);
    if (move.batch == 1 && move.rows == 1 && !move.bias) {
      convert_kernel<Wide<To>><<<blocks_for(move.columns), kBlock, 0, cuda.stream()>>>(move);
      return;
    }
    OPREGISTRY_CHECK(move.from == move.to || move.from == dtype_of<Wide<To>>(), "no kernel turns ",
                     move.from, " into ", move.to);
    const auto kernel =
        move.from == move.to ? transpose_kernel<To, To> : transpose_kernel<Wide<To>, To>;
    kernel<<<blocks_for(move.batch * down * across, 1), kBlock, 0, cuda.stream()>>>(
        move, Divisor(down), Divisor(across));
  });
}

void fill_zeros(const Cuda& cuda, void* data, int64_t bytes) {
  if (bytes > 0) cudaMemsetAsync(data, 0, bytes, cuda.stream());
}

}  // namespace opregistry::kernels
