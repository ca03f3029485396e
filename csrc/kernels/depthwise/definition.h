// Which pixels meet in the convolution, for both devices.
#pragma once

#include "kernels/depthwise/depthwise.h"

namespace opregistry::kernels {

struct Range {
  int begin, end;
  OPREGISTRY_INLINE int size() const { return end - begin; }
  // The range must not be reversed.
  OPREGISTRY_INLINE bool has(int value) const {
    return static_cast<unsigned>(value - begin) < static_cast<unsigned>(size());
  }
  OPREGISTRY_INLINE Range operator&(Range other) const {
    const int first = std::max(begin, other.begin);
    return {first, std::max(std::min(end, other.end), first)};
  }
};

struct Strides {
  OPREGISTRY_INLINE Strides(const Depthwise& p, int channels, int rows, int columns)
      : image(int64_t{channels} * rows * columns),
        channel(p.channels_last() ? 1 : int64_t{rows} * columns),
        row(p.channels_last() ? int64_t{columns} * channels : columns),
        column(p.channels_last() ? channels : 1) {}

  OPREGISTRY_INLINE static Strides of_x(const Depthwise& p) {
    return {p, p.channels, p.rows.in, p.columns.in};
  }
  OPREGISTRY_INLINE static Strides of_y(const Depthwise& p) {
    return {p, p.filters(), p.rows.out, p.columns.out};
  }

  OPREGISTRY_INLINE int64_t at(int64_t n, int c, int r, int w) const {
    return n * image + c * channel + r * row + w * column;
  }

  int64_t image, channel, row, column;
};

// The output whose tap `tap` reads input `at`, or a negative number.
OPREGISTRY_INLINE int reader_of(const Depthwise::Axis& axis, int at, int tap) {
  int out = at + axis.pad - tap * axis.dilation;
  if (axis.stride == 2) out = out & 1 ? -1 : out >> 1;
  else if (axis.stride > 2) out = out % axis.stride ? -1 : out / axis.stride;
  return out < axis.out ? out : -1;
}

// What a part of one image adds to the gradient of a filter's tap.
//
// The fast loops multiply some pixels by a zero that stands for an output that does not exist. An
// infinite pixel then gives NaN, so they work a sum that is NaN out again with this.
template <class T>
OPREGISTRY_INLINE Wide<T> tap_gradient(const Depthwise& p, int64_t n, int filter, int tap,
                                       Range rows, Range columns) {
  const Strides of_x = Strides::of_x(p), of_y = Strides::of_y(p);
  const T* x = static_cast<const T*>(p.x) + of_x.at(n, filter / p.multiplier, 0, 0);
  const T* dy = static_cast<const T*>(p.dy) + of_y.at(n, filter, 0, 0);
  const int i = tap / p.columns.kernel, j = tap % p.columns.kernel;
  Wide<T> total = 0;
  for (int row = rows.begin; row < rows.end && total == total; ++row) {
    const int r = reader_of(p.rows, row, i);
    Wide<T> of_row = 0;
    for (int column = columns.begin; r >= 0 && column < columns.end; ++column) {
      const int c = reader_of(p.columns, column, j);
      if (c < 0) continue;
      of_row += Wide<T>(x[row * of_x.row + column * of_x.column]) *
                Wide<T>(dy[r * of_y.row + c * of_y.column]);
    }
    total += of_row;
  }
  return total;
}

}  // namespace opregistry::kernels
