// The definition of each pass, for any geometry, layout and type.
#pragma once

#include "kernels/common/cuda.cuh"
#include "kernels/depthwise/definition.h"

namespace opregistry::kernels {

__device__ inline bool below(int value, int limit) {
  return static_cast<unsigned>(value) < static_cast<unsigned>(limit);
}

// kSide is the kernel's side where that is known, for unrolling, and otherwise 0.
template <class T, int kSide = 0>
__device__ Wide<T> output_at(const Depthwise& p, int64_t n, int filter, int row, int column) {
  const int height = kSide ? kSide : p.rows.kernel, width = kSide ? kSide : p.columns.kernel;
  const Strides strides = Strides::of_x(p);
  const int top = row * p.rows.stride - p.rows.pad,
            left = column * p.columns.stride - p.columns.pad;
  const T* x = static_cast<const T*>(p.x) +
               strides.at(n, p.multiplier > 1 ? filter / p.multiplier : filter, top, left);
  const T* weight = static_cast<const T*>(p.weight) + int64_t{filter} * height * width;
  Wide<T> total = p.bias ? Wide<T>(static_cast<const T*>(p.bias)[filter]) : 0;
#pragma unroll(kSide ? kSide : 1)
  for (int i = 0; i < height; ++i, x += p.rows.dilation * strides.row) {
#pragma unroll(kSide ? kSide : 1)
    for (int j = 0; j < width; ++j) {
      const bool inside = below(top + i * p.rows.dilation, p.rows.in) &&
                          below(left + j * p.columns.dilation, p.columns.in);
      total += Wide<T>(weight[i * width + j]) *
               (inside ? Wide<T>(x[j * p.columns.dilation * strides.column]) : 0);
    }
  }
  return activated(p.activation, total);
}

template <class T, int kSide = 0>
__device__ Wide<T> data_gradient_at(const Depthwise& p, int64_t n, int channel, int row,
                                    int column) {
  const int height = kSide ? kSide : p.rows.kernel, width = kSide ? kSide : p.columns.kernel;
  const Strides strides = Strides::of_y(p);
  Wide<T> total = 0;
#pragma unroll 1
  for (int filter = channel * p.multiplier; filter < (channel + 1) * p.multiplier; ++filter) {
    const T* dy = static_cast<const T*>(p.dy) + strides.at(n, filter, 0, 0);
    const T* weight = static_cast<const T*>(p.weight) + int64_t{filter} * height * width;
#pragma unroll(kSide ? kSide : 1)
    for (int i = 0; i < height; ++i) {
      const int r = reader_of(p.rows, row, i);
      if (!kSide && r < 0) continue;
#pragma unroll(kSide ? kSide : 1)
      for (int j = 0; j < width; ++j) {
        const int c = reader_of(p.columns, column, j);
        if ((r | c) >= 0)
          total +=
              Wide<T>(weight[i * width + j]) * Wide<T>(dy[r * strides.row + c * strides.column]);
      }
    }
  }
  return total;
}

// Adds up `parts` sets of the filters' gradients, in a fixed order.
void finish_filter_gradients(const Cuda& cuda, const Depthwise& p, const void* partials,
                             int64_t parts);

// The tuned kernels. method_for in cuda.cu says what each takes.
void columns_forward(const Cuda& cuda, const Depthwise& p);
void columns_backward(const Cuda& cuda, const Depthwise& p);
bool has_strips(DType dtype);
void strips_forward(const Cuda& cuda, const Depthwise& p);
void strips_backward(const Cuda& cuda, const Depthwise& p);
void walk_forward(const Cuda& cuda, const Depthwise& p);
void walk_backward(const Cuda& cuda, const Depthwise& p);

// Calls function(kernel side, stride), both as constants.
template <class Function>
void visit_window(const Depthwise& p, Function function) {
  using std::integral_constant;
  const auto with_side = [&](auto side) {
    if (p.rows.stride == 1) function(side, integral_constant<int, 1>{});
    else function(side, integral_constant<int, 2>{});
  };
  if (p.rows.kernel == 3) with_side(integral_constant<int, 3>{});
  else if (p.rows.kernel == 5) with_side(integral_constant<int, 5>{});
  else with_side(integral_constant<int, 7>{});
}

// The same, with a zero of the element type first.
template <class Function>
void visit_tuned_form(const Depthwise& p, Function function) {
  visit_float(p.dtype, [&](auto zero) {
    if constexpr (sizeof zero < 8)
      visit_window(p, [&](auto side, auto stride) { function(zero, side, stride); });
  });
}

}  // namespace opregistry::kernels
