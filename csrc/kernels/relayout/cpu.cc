#include <cstring>

#include "kernels/common/any_float.h"
#include "kernels/common/math.h"
#include "kernels/relayout/relayout.h"

namespace opregistry::kernels {
namespace {

void transpose_4x4(const float* in, int64_t in_stride, float* out, int64_t out_stride) {
  typedef float Four __attribute__((vector_size(16)));
  Four v[4];
  for (int i = 0; i < 4; ++i) std::memcpy(&v[i], in + i * in_stride, sizeof(Four));
  const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
  const Four a = low(v[0], v[2]), b = low(v[1], v[3]), c = high(v[0], v[2]), d = high(v[1], v[3]);
  const Four turned[] = {low(a, b), high(a, b), low(c, d), high(c, d)};
  for (int i = 0; i < 4; ++i) std::memcpy(out + i * out_stride, &turned[i], sizeof(Four));
}

template <class Real>
void copy_elements(Block<const Real> from, Block<Real> to, int64_t first_row, int64_t rows,
                   int64_t first_column, int64_t columns) {
  for (int64_t column = first_column; column < columns; ++column) {
    for (int64_t row = first_row; row < rows; ++row) {
      to.data[row * to.row_stride + column * to.column_stride] =
          from.data[row * from.row_stride + column * from.column_stride];
    }
  }
}

template <class Real>
void transpose_tile(const Transposition& move, int64_t first_in, int64_t first_out, int64_t rows,
                    int64_t first_column, int64_t columns) {
  const bool same_type = move.from == dtype_of<Real>() && move.to == move.from;
  if (same_type) {
    copy_block<Real>({static_cast<const Real*>(move.in) + first_in, move.columns, 1},
                     {static_cast<Real*>(move.out) + first_out, 1, move.rows}, rows, columns);
    if (!move.bias) return;
  }
  for (int64_t column = 0; column < columns; ++column) {
    const Real bias = move.bias ? load_as<Real>(move.to, move.bias, first_column + column) : 0;
    const int64_t out = first_out + column * move.rows;
    if (same_type) {
      for (int64_t row = 0; row < rows; ++row) static_cast<Real*>(move.out)[out + row] += bias;
      continue;
    }
    for (int64_t row = 0; row < rows; ++row) {
      const Real value = load_as<Real>(move.from, move.in, first_in + row * move.columns + column);
      store_as(move.to, move.out, out + row, value + bias);
    }
  }
}

}  // namespace

template <class Real>
void copy_block(Block<const Real> from, Block<Real> to, int64_t rows, int64_t columns) {
  if (from.column_stride != 1) {
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
    std::swap(rows, columns);
  }
  if (from.column_stride == 1 && to.column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to.data + row * to.row_stride, from.data + row * from.row_stride,
                  columns * sizeof(Real));
    }
    return;
  }
  int64_t whole_rows = 0, whole_columns = 0;
  if constexpr (std::is_same_v<Real, float>) {
    if (from.column_stride == 1 && to.row_stride == 1) {
      whole_rows = rows / 4 * 4;
      whole_columns = columns / 4 * 4;
    }
    // Bands of 16 rows, so that whole cache lines are written.
    for (int64_t band = 0; band < whole_rows; band += 16) {
      for (int64_t column = 0; column < whole_columns; column += 4) {
        for (int64_t row = band; row < std::min(band + 16, whole_rows); row += 4) {
          transpose_4x4(from.data + row * from.row_stride + column, from.row_stride,
                        to.data + column * to.column_stride + row, to.column_stride);
        }
      }
    }
  }
  copy_elements(from, to, 0, whole_rows, whole_columns, columns);
  copy_elements(from, to, whole_rows, rows, 0, columns);
}

template void copy_block(Block<const float>, Block<float>, int64_t, int64_t);
template void copy_block(Block<const double>, Block<double>, int64_t, int64_t);

void transpose(const Cpu& cpu, const Transposition& move) {
  constexpr int64_t kSide = 128;
  const int64_t down = ceil_div(move.rows, kSide), across = ceil_div(move.columns, kSide);
  const int64_t cost = std::min(kSide, move.rows) * std::min(kSide, move.columns);
  cpu.parallel_for(move.batch * down * across, cost, [&](int64_t begin, int64_t end, int) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t matrix = tile / (down * across) * move.rows * move.columns;
      const int64_t row = tile / across % down * kSide, column = tile % across * kSide;
      visit_wide(move.from, [&](auto zero) {
        transpose_tile<decltype(zero)>(
            move, matrix + row * move.columns + column, matrix + column * move.rows + row,
            std::min(kSide, move.rows - row), column, std::min(kSide, move.columns - column));
      });
    }
  });
}

void fill_zeros(const Cpu& cpu, void* data, int64_t bytes) {
  constexpr int64_t kPage = 4096;
  cpu.parallel_for(ceil_div(bytes, kPage), kPage / 16, [&](int64_t begin, int64_t end, int) {
    std::memset(static_cast<char*>(data) + begin * kPage, 0,
                std::min(end * kPage, bytes) - begin * kPage);
  });
}

}  // namespace opregistry::kernels
