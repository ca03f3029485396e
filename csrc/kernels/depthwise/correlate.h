// The CPU's two inner loops, over rows that are already padded and widened.
#pragma once

#include <vector>

#include "kernels/common/simd.h"
#include "kernels/depthwise/depthwise.h"

namespace opregistry::kernels {
namespace {

// Rows of output that are worked on together, so that a loaded vector serves several.
constexpr int kRowBlock = 7;

// Output (r, c) reads source[(r * row_stride + i * row_spacing) * pitch + c + columns[j]] for tap
// (i, j), whose value is at j * rows + i.
struct Taps {
  int rows, row_stride, row_spacing;
  std::vector<int> columns;

  int count() const { return rows * static_cast<int>(columns.size()); }
};

// Keeps the compiler from loading a vector again for each product that uses it.
template <class V>
OPREGISTRY_INLINE V in_register(V value) {
#ifdef __x86_64__
  asm("" : "+v"(value));
#endif
  return value;
}

// For sums that are still in the cache.
template <class Real>
void activate(Activation activation, Real* sums, int64_t count) {
  if (activation == Activation::None) return;
  for_each_vector<Real>(0, count, [=](int64_t at, auto lanes) {
    store(sums + at, activated(activation, load(sums + at, lanes)), lanes);
  });
}

template <class Real>
struct Rows {
  Real* data;
  int64_t pitch;
};

// A sum for each part of the batch, filter and tap. The parts depend on the shape alone.
template <class Real>
struct PartialSums {
  const Real* data;
  int64_t parts;
};

// Calls function(rows of taps, row stride) with constants where there is a loop for them, or zeros.
template <class Real, class Function>
void visit_taps(const Taps& taps, Function function) {
  const auto attempt = [&](auto rows, auto stride) {
    const bool fits =
        taps.rows == rows && taps.row_stride == stride && (taps.row_spacing == 1 || rows == 1);
    return fits && (function(rows, stride), true);
  };
  using std::integral_constant;
  const auto with_stride = [&](auto stride) {
    return attempt(integral_constant<int, 3>{}, stride) ||
           attempt(integral_constant<int, 5>{}, stride) ||
           attempt(integral_constant<int, 7>{}, stride);
  };
  if constexpr (std::is_same_v<Real, float>) {
    if (with_stride(integral_constant<int, 1>{}) || with_stride(integral_constant<int, 2>{}))
      return;
  }
  function(integral_constant<int, 0>{}, integral_constant<int, 0>{});
}

// out = start + the taps' products, added to what is there if `add`. The source must reach whole
// vectors and whole blocks of rows.
template <class Real>
void correlate(Rows<const Real> source, const Taps& taps, const Real* weights, Real start,
               Rows<Real> out, int rows, int columns, bool add) {
  using V = Vec<Real>;
  const int* offsets = taps.columns.data();
  const int width = taps.columns.size(), height = taps.rows;
  const int64_t pitch = source.pitch, row_step = taps.row_stride * pitch,
                tap_step = taps.row_spacing * pitch;
  visit_taps<Real>(taps, [=](auto known_rows, auto known_stride) {
    constexpr int K = known_rows, S = known_stride;
    for (int row = 0; row < rows; row += kRowBlock) {
      for (int next = 0; next < columns; next += kLanes<Real>) {
        // A last vector that overlaps the one before is cheaper than a partial store.
        const int column = add ? next : std::max(std::min(next, columns - kLanes<Real>), 0);
        V totals[kRowBlock];
#pragma GCC unroll 8
        for (V& total : totals) total = splat<V>(start);
        for (int j = 0; j < width; ++j) {
          const Real* from = source.data + row * row_step + column + offsets[j];
          if constexpr (K > 0) {
            V w[K];
#pragma GCC unroll 8
            for (int i = 0; i < K; ++i) w[i] = splat<V>(weights[j * K + i]);
#pragma GCC unroll 32
            for (int line = 0; line < (kRowBlock - 1) * S + K; ++line, from += pitch) {
              const V value = in_register(load(from));
#pragma GCC unroll 8
              for (int r = 0; r < kRowBlock; ++r) {
                if (line >= r * S && line < r * S + K) totals[r] += w[line - r * S] * value;
              }
            }
          } else {
            for (int i = 0; i < height; ++i, from += tap_step) {
              const V w = splat<V>(weights[j * height + i]);
#pragma GCC unroll 8
              for (int r = 0; r < kRowBlock; ++r) totals[r] += w * load(from + r * row_step);
            }
          }
        }
        Real* to = out.data + row * out.pitch + column;
        const int count = columns - column;
#pragma GCC unroll 8
        for (int r = 0; r < kRowBlock; ++r, to += out.pitch) {
          if (row + r < rows) store(to, add ? totals[r] + load(to, count) : totals[r], count);
        }
      }
    }
  });
}

// Adds each tap's products with `dy` to its vector of `totals`. `dy` must be zero up to whole
// vectors and whole blocks of rows.
template <class Real>
void accumulate_taps(Rows<const Real> source, const Taps& taps, Rows<const Real> dy, int rows,
                     int columns, Real* totals) {
  using V = Vec<Real>;
  const int64_t pitch = source.pitch, row_step = taps.row_stride * pitch,
                tap_step = taps.row_spacing * pitch;
  const int height = taps.rows;
  visit_taps<Real>(taps, [&](auto known_rows, auto known_stride) {
    constexpr int K = known_rows, S = known_stride, kAtOnce = K ? K : 1;
    // Few taps would each wait for their own last product, so they keep several sums.
    constexpr int kCopies = K == 0 ? 4 : K == 3 ? 2 : 1;
    Real* total = totals;
    for (const int offset : taps.columns) {
      for (int first = 0; first < height; first += kAtOnce) {
        V sums[kAtOnce][kCopies] = {};
        for (int row = 0; row < rows; row += kRowBlock) {
          for (int column = 0; column < columns; column += kLanes<Real>) {
            const Real* from = source.data + row * row_step + first * tap_step + column + offset;
            V gradients[kRowBlock];
#pragma GCC unroll 8
            for (int r = 0; r < kRowBlock; ++r)
              gradients[r] = load(dy.data + (row + r) * dy.pitch + column);
            if constexpr (K > 0) {
#pragma GCC unroll 32
              for (int line = 0; line < (kRowBlock - 1) * S + K; ++line, from += pitch) {
                const V value = in_register(load(from));
#pragma GCC unroll 8
                for (int r = 0; r < kRowBlock; ++r) {
                  if (line >= r * S && line < r * S + K)
                    sums[line - r * S][r % kCopies] += gradients[r] * value;
                }
              }
            } else {
#pragma GCC unroll 8
              for (int r = 0; r < kRowBlock; ++r)
                sums[0][r % kCopies] += gradients[r] * load(from + r * row_step);
            }
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kAtOnce; ++i, total += kLanes<Real>) {
          V sum = load(total);
#pragma GCC unroll 4
          for (const V& copy : sums[i]) sum += copy;
          store(total, sum);
        }
      }
    }
  });
}

}  // namespace
}  // namespace opregistry::kernels
