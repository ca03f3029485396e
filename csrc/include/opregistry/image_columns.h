// im2col and col2im, which each framework wraps in its own way.
#pragma once

#include "opregistry/launch.h"
#include "opregistry/running_call.h"

namespace opregistry {

// A window that slides along one axis.
struct Sliding {
  int64_t size = 1, kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;

  OPREGISTRY_BOTH int64_t places() const {
    return (size + before + after - dilation * (kernel - 1) - 1) / stride + 1;
  }
  // Where a tap of the window at `place` reads. -1 is the padding.
  OPREGISTRY_BOTH int64_t position(int64_t place, int64_t tap) const {
    const int64_t at = place * stride + tap * dilation - before;
    return at >= 0 && at < size ? at : -1;
  }
  // The window whose tap reads `position`, or -1.
  OPREGISTRY_BOTH int64_t place(int64_t position, int64_t tap) const {
    const int64_t at = position + before - tap * dilation;
    return at >= 0 && at % stride == 0 && at / stride < places() ? at / stride : -1;
  }
};

// The columns are (channels, taps, places), or with channels last (places, taps, channels).
struct Patches {
  int64_t channels;
  Sliding depth, height, width;
  bool channels_last = false;

  OPREGISTRY_BOTH int64_t pixels() const { return depth.size * height.size * width.size; }
  OPREGISTRY_BOTH int64_t taps() const { return depth.kernel * height.kernel * width.kernel; }
  OPREGISTRY_BOTH int64_t places() const {
    return depth.places() * height.places() * width.places();
  }

  OPREGISTRY_BOTH int64_t pixel_at(int64_t place, int64_t tap) const {
    const int64_t across = width.places(), down = height.places();
    const int64_t x = width.position(place % across, tap % width.kernel),
                  y = height.position(place / across % down, tap / width.kernel % height.kernel),
                  z = depth.position(place / across / down, tap / width.kernel / height.kernel);
    return x < 0 || y < 0 || z < 0 ? -1 : (z * height.size + y) * width.size + x;
  }

  OPREGISTRY_BOTH int64_t place_of(int64_t pixel, int64_t tap) const {
    const int64_t row = pixel / width.size;
    const int64_t x = width.place(pixel % width.size, tap % width.kernel),
                  y = height.place(row % height.size, tap / width.kernel % height.kernel),
                  z = depth.place(row / height.size, tap / width.kernel / height.kernel);
    return x < 0 || y < 0 || z < 0 ? -1 : (z * height.places() + y) * width.places() + x;
  }
};

namespace detail {

template <class T>
struct ToColumns {
  Patches p;
  const T* image;
  T* columns;

  OPREGISTRY_BOTH void operator()(int64_t i) const {
    const int64_t inner = p.channels_last ? p.channels : p.places(), outer = i / inner / p.taps();
    const int64_t channel = p.channels_last ? i % inner : outer;
    const int64_t pixel = p.pixel_at(p.channels_last ? outer : i % inner, i / inner % p.taps());
    const int64_t at =
        p.channels_last ? pixel * p.channels + channel : channel * p.pixels() + pixel;
    columns[i] = pixel < 0 ? T(0) : image[at];
  }
};

template <class T>
struct ToImage {
  Patches p;
  const T* columns;
  T* image;
  bool adds;

  OPREGISTRY_BOTH void operator()(int64_t i) const {
    const int64_t channel = p.channels_last ? i % p.channels : i / p.pixels(),
                  pixel = p.channels_last ? i / p.channels : i % p.pixels();
    Wide<T> total = adds ? Wide<T>(image[i]) : 0;
    for (int64_t tap = 0; tap < p.taps(); ++tap) {
      const int64_t place = p.place_of(pixel, tap);
      if (place < 0) continue;
      total += Wide<T>(columns[p.channels_last ? (place * p.taps() + tap) * p.channels + channel
                                               : (channel * p.taps() + tap) * p.places() + place]);
    }
    image[i] = T(total);
  }
};

}  // namespace detail

template <class Where, class T>
void image_to_columns(const Patches& patches, const T* image, T* columns) {
  for_each_index(Where(running_host()), patches.channels * patches.taps() * patches.places(), 8,
                 detail::ToColumns<T>{patches, image, columns});
}

template <class Where, class T>
void columns_to_image(const Patches& patches, const T* columns, T* image, bool adds) {
  for_each_index(Where(running_host()), patches.channels * patches.pixels(), 8 * patches.taps(),
                 detail::ToImage<T>{patches, columns, image, adds});
}

}  // namespace opregistry
