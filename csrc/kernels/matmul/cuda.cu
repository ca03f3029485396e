#include "kernels/common/any_float.h"
#include "kernels/common/cuda.cuh"
#include "kernels/matmul/matmul.h"

namespace opregistry::kernels {
namespace {

// A block makes a square tile of the product, and each thread a square of 4 by 4 within it.
constexpr int kSide = 64, kDepth = 16, kOwn = 4;

template <class Real>
using Slab = Pack<Real, kOwn>[kDepth][kSide / kOwn + 1];

// Brings kSide lines of a matrix, from `first` on, into shared memory, with zeros past its edges.
template <class Real>
__device__ void stage(Slab<Real>& slab, DType dtype, const void* data, int64_t first,
                      int64_t line_stride, int64_t lines, int64_t depth_stride, int64_t depth) {
#pragma unroll
  for (int i = 0; i < kSide * kDepth; i += kBlock) {
    const int at = i + threadIdx.x;
    const int line = depth_stride == 1 ? at / kDepth : at % kSide;
    const int k = depth_stride == 1 ? at % kDepth : at / kSide;
    slab[k][line / kOwn].at[line % kOwn] =
        line < lines && k < depth
            ? load_as<Real>(dtype, data, first + line * line_stride + k * depth_stride)
            : 0;
  }
}

template <class Real>
__global__ void multiply_kernel(MatrixProduct product, Divisor down, Divisor across) {
  __shared__ Slab<Real> left, right;
  const Matrices &a = product.a, &b = product.b, &out = product.out;
  int batch = blockIdx.x;
  const int64_t first_column = int64_t{across.take(batch)} * kSide;
  const int64_t first_row = int64_t{down.take(batch)} * kSide;
  const int y = threadIdx.x / (kSide / kOwn), x = threadIdx.x % (kSide / kOwn);
  Real sums[kOwn][kOwn] = {};
  for (int64_t k = 0; k < product.depth; k += kDepth) {
    stage<Real>(left, product.dtype, a.data,
                batch * a.batch_stride + first_row * a.row_stride + k * a.column_stride,
                a.row_stride, product.rows - first_row, a.column_stride, product.depth - k);
    stage<Real>(right, product.dtype, b.data,
                batch * b.batch_stride + first_column * b.column_stride + k * b.row_stride,
                b.column_stride, product.columns - first_column, b.row_stride, product.depth - k);
    __syncthreads();
#pragma unroll 4
    for (int step = 0; step < kDepth; ++step) {
      const Pack<Real, kOwn> column = left[step][y], row = right[step][x];
#pragma unroll
      for (int i = 0; i < kOwn * kOwn; ++i) {
        sums[i / kOwn][i % kOwn] += column.at[i / kOwn] * row.at[i % kOwn];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kOwn * kOwn; ++i) {
    const int64_t row = first_row + y * kOwn + i / kOwn,
                  column = first_column + x * kOwn + i % kOwn;
    if (row >= product.rows || column >= product.columns) continue;
    const int64_t at = batch * out.batch_stride + row * out.row_stride + column;
    const Real before = product.add ? load_as<Real>(product.dtype, out.data, at) : 0;
    store_as(product.dtype, const_cast<void*>(out.data), at, before + sums[i / kOwn][i % kOwn]);
  }
}

struct Borrower : Cuda {
  Blas* blas() const { return dynamic_cast<Blas*>(host_); }
};

}  // namespace

void multiply(const Cuda& cuda, const MatrixProduct& product) {
  const int64_t down = ceil_div(product.rows, kSide), across = ceil_div(product.columns, kSide);
  if (product.batch * down * across == 0) return;
  Blas* lent = Borrower{cuda}.blas();
  if (lent && product.depth > 0 && lent->multiply(product)) return;
  visit_wide(product.dtype, [&](auto zero) {
    multiply_kernel<decltype(zero)>
        <<<blocks_for(product.batch * down * across, 1), kBlock, 0, cuda.stream()>>>(
            product, Divisor(down), Divisor(across));
  });
}

}  // namespace opregistry::kernels
