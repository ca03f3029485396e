// Expressions over the last two axes of images: padding, pooling and patches.
#pragma once

#include "mshadow/reductions.h"
#include "opregistry/image_columns.h"

namespace mshadow::expr {

template <int kRank>
Shape<kRank> with_image_size(Shape<kRank> shape, index_t height, index_t width) {
  return shape[kRank - 2] = height, shape[kRank - 1] = width, shape;
}

// Each pixel of the result shows the source's at (y / scale - top, x / scale - left), or zero.
template <class E>
struct Resampled {
  E source;
  int64_t height, width, top, left, scale;

  MSHADOW_XINLINE typename E::Element operator()(int64_t i) const {
    const int64_t rows = source.shape_[E::kDim - 2], columns = source.shape_[E::kDim - 1];
    const int64_t x = i % width / scale - left, y = i / width % height / scale - top;
    if (x < 0 || x >= columns || y < 0 || y >= rows) return 0;
    return source.at((i / width / height * rows + y) * columns + x);
  }
};

template <class E>
auto resampled(const E& source, index_t top, index_t left, index_t scale) {
  const index_t height = (source.shape_[E::kDim - 2] + 2 * top) * scale,
                width = (source.shape_[E::kDim - 1] + 2 * left) * scale;
  return generated<typename E::Element>(with_image_size(source.shape_, height, width),
                                        Resampled<E>{source, height, width, top, left, scale});
}

template <OPREGISTRY_SOURCE>
auto pad(const Exp<E, T, kKind>& source, index_t rows, index_t columns) {
  return resampled(source.self(), rows, columns, 1);
}
template <OPREGISTRY_SOURCE>
auto pad(const Exp<E, T, kKind>& source, index_t both) {
  return pad(source, both, both);
}
template <OPREGISTRY_SOURCE>
auto upsampling_nearest(const Exp<E, T, kKind>& source, index_t scale) {
  return resampled(source.self(), 0, 0, scale);
}

// Windows may hang over the end, where they see fewer pixels.
template <class Reducer, class E>
struct Pooled {
  E source;
  opregistry::Sliding down, across;
  int64_t height, width;

  MSHADOW_XINLINE auto operator()(int64_t i) const {
    Total<Reducer, typename E::Element> total;
    for (int64_t tap = 0; tap < down.kernel * across.kernel; ++tap) {
      const int64_t y = down.position(i / width % height, tap / across.kernel),
                    x = across.position(i % width, tap % across.kernel);
      if (x >= 0 && y >= 0)
        total.add(source.at((i / width / height * down.size + y) * across.size + x));
    }
    return total.value;
  }
};

template <class Reducer, OPREGISTRY_SOURCE>
auto pool(const Exp<E, T, kKind>& source, Shape<2> size, index_t kernel_y, index_t kernel_x,
          index_t stride_y, index_t stride_x) {
  const auto shape = source.self().shape_;
  return generated<T>(with_image_size(shape, size[0], size[1]),
                      Pooled<Reducer, E>{source.self(),
                                         {shape[E::kDim - 2], kernel_y, stride_y},
                                         {shape[E::kDim - 1], kernel_x, stride_x},
                                         size[0],
                                         size[1]});
}

template <class Reducer, OPREGISTRY_SOURCE>
auto pool(const Exp<E, T, kKind>& source, index_t kernel_y, index_t kernel_x, index_t stride_y,
          index_t stride_x) {
  const auto shape = source.self().shape_;
  const Shape<2> size = Shape2((shape[E::kDim - 2] - kernel_y) / stride_y + 1,
                               (shape[E::kDim - 1] - kernel_x) / stride_x + 1);
  return pool<Reducer>(source, size, kernel_y, kernel_x, stride_y, stride_x);
}

template <class Reducer, class E, class Result, class Gradient>
struct Unpooled {
  E source;
  Result pooled;
  Gradient gradient;
  int64_t kernel_y, kernel_x, stride_y, stride_x;

  MSHADOW_XINLINE auto operator()(int64_t i) const {
    const int64_t height = source.shape_[E::kDim - 2], width = source.shape_[E::kDim - 1],
                  rows = pooled.shape_[E::kDim - 2], columns = pooled.shape_[E::kDim - 1];
    const int64_t x = i % width, y = i / width % height;
    Total<red::sum, typename E::Element> total;
    for (int64_t row = y / stride_y; row >= 0 && row * stride_y + kernel_y > y; --row) {
      for (int64_t column = x / stride_x; column >= 0 && column * stride_x + kernel_x > x;
           --column) {
        const int64_t at = (i / width / height * rows + row) * columns + column;
        if (row < rows && column < columns)
          total.add(Reducer::PartialGrad(pooled.at(at), source.at(i)) * gradient.at(at));
      }
    }
    return total.value;
  }
};

template <class Reducer, OPREGISTRY_SOURCE, class Result, class Gradient>
auto unpool(const Exp<E, T, kKind>& source, const Result& pooled, const Gradient& gradient,
            index_t kernel_y, index_t kernel_x, index_t stride_y, index_t stride_x) {
  common_shape(pooled, gradient);
  return generated<T>(source.self().shape_,
                      Unpooled<Reducer, E, Result, Gradient>{
                          source.self(), pooled, gradient, kernel_y, kernel_x, stride_y, stride_x});
}

// The columns of all images stand side by side: (channels * taps, images * places).
template <int kRank>
opregistry::Patches patches_of(Shape<kRank> shape, index_t kernel_y, index_t kernel_x,
                               index_t stride_y, index_t stride_x, index_t dilation_y,
                               index_t dilation_x) {
  return {shape[kRank - 3],
          {},
          {shape[kRank - 2], kernel_y, stride_y, dilation_y},
          {shape[kRank - 1], kernel_x, stride_x, dilation_x}};
}

template <class E>
struct Unpacked {
  E source;
  opregistry::Patches p;
  int64_t columns;

  MSHADOW_XINLINE auto operator()(int64_t i) const {
    const int64_t row = i / columns, column = i % columns;
    const int64_t plane = column / p.places() * p.channels + row / p.taps();
    return source.at(plane * p.pixels() + p.pixel_at(column % p.places(), row % p.taps()));
  }
};

template <OPREGISTRY_SOURCE>
auto unpack_patch2col(const Exp<E, T, kKind>& source, index_t kernel_y, index_t kernel_x,
                      index_t stride_y, index_t stride_x, index_t dilation_y, index_t dilation_x) {
  const auto shape = source.self().shape_;
  const auto p = patches_of(shape, kernel_y, kernel_x, stride_y, stride_x, dilation_y, dilation_x);
  const index_t columns = shape.ProdShape(0, E::kDim - 3) * p.places();
  return generated<T>(Shape2(p.channels * p.taps(), columns),
                      Unpacked<E>{source.self(), p, columns});
}

template <OPREGISTRY_SOURCE>
auto unpack_patch2col(const Exp<E, T, kKind>& source, index_t kernel_y, index_t kernel_x,
                      index_t stride, index_t dilation) {
  return unpack_patch2col(source, kernel_y, kernel_x, stride, stride, dilation, dilation);
}

template <class E>
struct Packed {
  E source;
  opregistry::Patches p;

  MSHADOW_XINLINE auto operator()(int64_t i) const {
    const int64_t channel = i / p.pixels() % p.channels, image = i / p.pixels() / p.channels;
    Total<red::sum, typename E::Element> total;
    for (int64_t tap = 0; tap < p.taps(); ++tap) {
      const int64_t place = p.place_of(i % p.pixels(), tap), row = channel * p.taps() + tap;
      if (place >= 0) total.add(source.at(row * source.shape_[1] + image * p.places() + place));
    }
    return total.value;
  }
};

template <OPREGISTRY_SOURCE, int kRank>
auto pack_col2patch(const Exp<E, T, kKind>& source, Shape<kRank> shape, index_t kernel_y,
                    index_t kernel_x, index_t stride_y, index_t stride_x, index_t dilation_y,
                    index_t dilation_x) {
  const auto p = patches_of(shape, kernel_y, kernel_x, stride_y, stride_x, dilation_y, dilation_x);
  CHECK(source.self().shape_ ==
        Shape2(p.channels * p.taps(), shape.ProdShape(0, kRank - 3) * p.places()))
      << "the columns do not fit the image";
  return generated<T>(shape, Packed<E>{source.self(), p});
}

template <OPREGISTRY_SOURCE, int kRank>
auto pack_col2patch(const Exp<E, T, kKind>& source, Shape<kRank> shape, index_t kernel_y,
                    index_t kernel_x, index_t stride, index_t dilation) {
  return pack_col2patch(source, shape, kernel_y, kernel_x, stride, stride, dilation, dilation);
}

}  // namespace mshadow::expr
