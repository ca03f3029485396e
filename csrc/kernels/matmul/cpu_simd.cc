#include "kernels/common/any_float.h"
#include "kernels/common/simd.h"
#include "kernels/matmul/matmul.h"
#include "kernels/relayout/relayout.h"

namespace opregistry::kernels {
namespace {

// A tile of sums fills the registers, a sliver of `a` stays in the first cache, and a packed block
// of `b` in the second.
constexpr int kTileRows = kVectorBytes == 64 ? 8 : 6;
template <class Real>
constexpr int kPanel = 2 * kLanes<Real>;
constexpr int64_t kDepth = 256, kMostRows = 480;
template <class Real>
constexpr int64_t kColumns = 1024 / sizeof(Real);

// `a` has kTileRows readable rows. Only `rows` by `columns` of the tile are stored.
template <class Real>
void multiply_tile(Block<const Real> a, const Real* panel, int64_t depth, Block<Real> out, int rows,
                   int columns, bool add) {
  constexpr int kWidth = kLanes<Real>;
  Vec<Real> left[kTileRows] = {}, right[kTileRows] = {};
  for (int64_t k = 0; k < depth; ++k, panel += 2 * kWidth, a.data += a.column_stride) {
    const Vec<Real> first = load(panel), second = load(panel + kWidth);
#pragma GCC unroll 8
    for (int i = 0; i < kTileRows; ++i) {
      left[i] += first * a.data[i * a.row_stride];
      right[i] += second * a.data[i * a.row_stride];
    }
  }
  Real sums[kTileRows][2 * kWidth];
#pragma GCC unroll 8
  for (int i = 0; i < kTileRows; ++i) {
    store(sums[i], left[i]);
    store(sums[i] + kWidth, right[i]);
  }
  for (int i = 0; i < rows; ++i) {
    Real* to = out.data + i * out.row_stride;
    for_each_vector<Real>(0, columns, [&](int64_t at, auto count) {
      const Vec<Real> sum = load(sums[i] + at);
      store(to + at, add ? sum + load(to + at, count) : sum, count);
    });
  }
}

template <class Real>
Block<Real> block_at(const Matrices& matrices, int64_t batch, int64_t row, int64_t column) {
  return {static_cast<Real*>(const_cast<void*>(matrices.data)) + batch * matrices.batch_stride +
              row * matrices.row_stride + column * matrices.column_stride,
          matrices.row_stride, matrices.column_stride};
}

struct Part {
  int64_t batch, first_row, end_row, first_column, end_column;
};

template <class Real>
void multiply_part(const MatrixProduct& product, const Part& part, Real* packed) {
  constexpr int64_t kWidth = kPanel<Real>;
  Real sliver[kDepth * kTileRows] = {};
  for (int64_t k = 0; k == 0 || k < product.depth; k += kDepth) {
    const int64_t depth = std::min(kDepth, product.depth - k);
    const auto panel = [&](int64_t column) {
      return packed + (column - part.first_column) * depth;
    };
    for (int64_t column = part.first_column; column < part.end_column; column += kWidth) {
      const int64_t columns = std::min(kWidth, part.end_column - column);
      if (columns < kWidth) std::fill_n(panel(column), kWidth * depth, 0);
      copy_block(block_at<const Real>(product.b, part.batch, k, column), {panel(column), kWidth, 1},
                 depth, columns);
    }
    for (int64_t row = part.first_row; row < part.end_row; row += kTileRows) {
      const int rows = std::min<int64_t>(kTileRows, part.end_row - row);
      auto a = block_at<const Real>(product.a, part.batch, row, k);
      if (rows < kTileRows || a.column_stride != 1) {
        copy_block(a, {sliver, 1, kTileRows}, rows, depth);
        a = {sliver, 1, kTileRows};
      }
      for (int64_t column = part.first_column; column < part.end_column; column += kWidth) {
        multiply_tile(a, panel(column), depth, block_at<Real>(product.out, part.batch, row, column),
                      rows, std::min(kWidth, part.end_column - column), product.add || k > 0);
      }
    }
  }
}

template <class Real>
void multiply_all(const Cpu& cpu, const MatrixProduct& product) {
  const int64_t across = ceil_div(product.columns, kColumns<Real>), strips = product.batch * across;
  if (strips * product.rows == 0) return;
  const int64_t row_cost = std::min(product.columns, kColumns<Real>) * product.depth / 8;
  const int workers = cpu.workers(strips * ceil_div(product.rows, 4 * kTileRows),
                                  row_cost * std::min<int64_t>(4 * kTileRows, product.rows));
  // Few strips are cut into parts that the workers share evenly.
  int64_t down = ceil_div(product.rows, kMostRows);
  while (strips * down < 4 * workers && strips * down % workers) ++down;
  const int64_t height = round_up(ceil_div(product.rows, down), kTileRows);
  cpu.parallel_for(strips * down, row_cost * height, [&](int64_t begin, int64_t end, int) {
    std::vector<Vec<Real>> packed(
        std::min(kDepth, product.depth) * 2 *
        ceil_div(std::min(product.columns, kColumns<Real>), kPanel<Real>));
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index / across % down * height, column = index % across * kColumns<Real>;
      const Part part = {index / across / down, row, std::min(row + height, product.rows), column,
                         std::min(column + kColumns<Real>, product.columns)};
      if (row < product.rows) multiply_part(product, part, reinterpret_cast<Real*>(packed.data()));
    }
  });
}

}  // namespace

void multiply(const SimdCpu& cpu, const MatrixProduct& product) {
  visit_wide(product.dtype, [&](auto zero) { multiply_all<decltype(zero)>(cpu, product); });
}

}  // namespace opregistry::kernels
