// What one bin of a region reads, on either device. The geometry is worked out once for several
// channels, which a `Lanes` type holds: kCount values of type V, each a number or a CPU vector.
#pragma once

#include <limits>

#include "kernels/common/math.h"
#include "kernels/regions/region.h"

namespace opregistry::kernels {
namespace {

// The two pixels around a position: `low`, and the next, whose share is `above`.
template <class Real>
struct Neighbours {
  int low;  // -1 for a sample that counts as 0
  Real above;
};

template <class Real>
OPREGISTRY_INLINE Neighbours<Real> neighbours(Real at, int size) {
  if (!(at >= -1 && at <= size)) return {-1, 0};
  if (at >= size - 1) return {size - 1, 0};
  if (at <= 0) return {0, 0};
  const int low = static_cast<int>(at);
  return {low, at - low};
}

template <class Real>
OPREGISTRY_INLINE Real sample_position(const Span<Real>& span, int bin, int sample) {
  return span.start + rounded_product<Real>(bin, span.bin) +
         (sample + Real(0.5)) * span.bin / span.samples;
}

// The samples of an upright bin form a grid, so each axis has its own weights. Samples that share a
// pixel are merged, and a bin of n by n samples reads about (n + 1)^2 pixels, not 4 n^2.
template <class Real>
class AxisTaps {
 public:
  OPREGISTRY_INLINE AxisTaps(const Span<Real>& span, int bin, int size)
      : span_(span), bin_(bin), size_(size) {
    advance();
  }

  OPREGISTRY_INLINE bool next() {
    pixel = carry_ != 0 ? pixel + 1 : ahead_.low;
    weight = carry_;
    carry_ = 0;
    if (pixel < 0) return false;
    for (; ahead_.low == pixel; advance()) {
      weight += 1 - ahead_.above;
      carry_ += ahead_.above;
    }
    return true;
  }

  int pixel = 0;
  Real weight = 0;

 private:
  OPREGISTRY_INLINE void advance() {
    ahead_.low = -1;
    while (ahead_.low < 0 && sample_ < span_.samples) {
      ahead_ = neighbours(sample_position(span_, bin_, sample_++), size_);
    }
  }

  Span<Real> span_;
  int bin_, size_, sample_ = 0;
  Neighbours<Real> ahead_ = {-1, 0};
  Real carry_ = 0;
};

struct Window {
  int begin, end;
};

template <class Real>
class Bin {
 public:
  OPREGISTRY_INLINE Bin(const Geometry& g, const Region<Real>& region, int row, int column)
      : g(g), region(region), row(row), column(column) {}

  OPREGISTRY_INLINE int sample_count() const { return region.y.samples * region.x.samples; }

  // What the weighted sum of the taps is divided by.
  OPREGISTRY_INLINE Real divisor() const {
    if (g.rule.method != RegionRule::Average) return at_least(sample_count(), 1);
    const Window down = rows(), across = columns();
    return at_least((down.end - down.begin) * (across.end - across.begin), 1);
  }

  // Calls visit(pixel, weight) for a mean, and for the candidates of RegionRule::Max.
  template <class Visit>
  OPREGISTRY_INLINE void for_each_tap(Visit visit) const {
    if (g.rule.method >= RegionRule::Max) {
      for_each_pixel(visit);
    } else if (g.rule.boxes != RegionRule::Corners) {
      for (int y = 0; y < region.y.samples; ++y) {
        for (int x = 0; x < region.x.samples; ++x) for_each_corner(y, x, visit);
      }
    } else {
      const AxisTaps<Real> first_column(region.x, column, g.width);
      for (AxisTaps<Real> y(region.y, row, g.height); y.next();) {
        for (AxisTaps<Real> x = first_column; x.next();) {
          visit(y.pixel * g.width + x.pixel, y.weight * x.weight);
        }
      }
    }
  }

  template <class Visit>
  OPREGISTRY_INLINE void for_each_pixel(Visit visit) const {
    const Window down = rows(), across = columns();
    for (int y = down.begin; y < down.end; ++y) {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int x = across.begin; x < across.end; ++x) visit(y * g.width + x, Real(1));
    }
  }

  // The pixels of one sample.
  template <class Visit>
  OPREGISTRY_INLINE void for_each_corner(int sample_y, int sample_x, Visit visit) const {
    Real at_y = sample_position(region.y, row, sample_y);
    Real at_x = sample_position(region.x, column, sample_x);
    if (g.rule.boxes != RegionRule::Corners) {
      const Real turned_y = at_y * region.cosine - at_x * region.sine + region.centre_y;
      at_x = at_x * region.cosine + at_y * region.sine + region.centre_x;
      at_y = turned_y;
    }
    const Neighbours<Real> y = neighbours(at_y, g.height), x = neighbours(at_x, g.width);
    if (y.low < 0 || x.low < 0) return;
    const int down = y.above > 0 ? g.width : 0, across = x.above > 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int corner = 0; corner < 4; ++corner) {
      visit(y.low * g.width + x.low + (corner & 2 ? down : 0) + (corner & across),
            (corner & 2 ? y.above : 1 - y.above) * (corner & 1 ? x.above : 1 - x.above));
    }
  }

  // The pixels behind a maximum. Returns false if `chosen` is not one that the forward pass gives.
  template <class Visit>
  OPREGISTRY_INLINE bool for_each_chosen(int64_t chosen, Visit visit) const {
    if (chosen < -1 || chosen >= (g.rule.method == RegionRule::Max ? g.pixels() : sample_count())) {
      return false;
    }
    const int index = static_cast<int>(chosen);
    if (index < 0) return true;
    if (g.rule.method == RegionRule::Max) visit(index, Real(1));
    else for_each_corner(index / region.x.samples, index % region.x.samples, visit);
    return true;
  }

  OPREGISTRY_INLINE Window rows() const { return window(region.y, row, g.height); }
  OPREGISTRY_INLINE Window columns() const { return window(region.x, column, g.width); }

  const Geometry& g;
  const Region<Real>& region;
  const int row, column;

 private:
  OPREGISTRY_INLINE Window window(const Span<Real>& span, int bin, int size) const {
    const Real from = rounded_product<Real>(bin, span.bin);
    const Real to = rounded_product<Real>(bin + 1, span.bin);
    const auto inside = [size](Real edge) {
      return edge <= 0 ? 0 : edge >= size ? size : int(edge);
    };
    if (g.rule.method == RegionRule::Max) {
      return {inside(std::floor(from) + span.start), inside(std::ceil(to) + span.start)};
    }
    return {inside(std::floor(from + span.start)), inside(std::ceil(to + span.start))};
  }
};

template <class V, int N>
struct Values {
  V at[N];
};

// Channels that lie apart in memory. Only the first `live` exist.
template <class T>
struct StridedLanes {
  using V = Wide<std::remove_const_t<T>>;
  static constexpr int kCount = 8;

  OPREGISTRY_INLINE T& at(int pixel, int lane) const {
    return first[pixel * pixel_stride + lane * lane_stride];
  }
  OPREGISTRY_INLINE auto read(int pixel) const {
    Values<V, kCount> values;
    for (int i = 0; i < kCount; ++i) values.at[i] = i < live ? V(at(pixel, i)) : V{};
    return values;
  }

  T* first;
  int64_t pixel_stride, lane_stride;
  int live;
};

// The output channels `channel`, `channel + step` and so on, as a bin finds them in the map.
template <class T, class Real>
OPREGISTRY_INLINE StridedLanes<T> strided_lanes(T* map, const Bin<Real>& bin, int64_t channel,
                                                int64_t step, int live) {
  const Geometry& g = bin.g;
  return {map + bin.region.image * g.map.item +
              g.map_channel(channel, bin.row, bin.column) * g.map.channel,
          g.map.pixel, step * g.cells() * g.map.channel, live};
}

template <class Lanes>
struct Pooled {
  using V = typename Lanes::V;
  using Real = Lane<V>;
  static constexpr int kCount = Lanes::kCount;

  // `taps` is the bin, or a faster list of the same taps.
  template <class Taps>
  OPREGISTRY_INLINE void pool(const Bin<Real>& bin, const Taps& taps, const Lanes& lanes) {
    if (bin.g.rule.method == RegionRule::Max) {
      const Window down = bin.rows(), across = bin.columns();
      start(down.begin < down.end && across.begin < across.end ? kLowest : 0);
      bin.for_each_pixel([&](int pixel, Real) {
        const auto found = lanes.read(pixel);
        for (int i = 0; i < kCount; ++i) offer(i, found.at[i], pixel);
      });
    } else if (bin.g.rule.method == RegionRule::AlignMax) {
      start(kLowest);
      for (int sample = 0; sample < bin.sample_count(); ++sample) {
        V sums[kCount] = {};
        const int across = bin.region.x.samples;
        bin.for_each_corner(sample / across, sample % across, Adder{lanes, sums});
        for (int i = 0; i < kCount; ++i) offer(i, sums[i], sample);
      }
    } else {
      start(0);
      taps.for_each_tap(Adder{lanes, value});
      const Real share = 1 / bin.divisor();
      for (int i = 0; i < kCount; ++i) value[i] *= share;
    }
  }

  OPREGISTRY_INLINE void start(Real fill) {
    for (int i = 0; i < kCount; ++i) {
      value[i] = splat<V>(fill);
      chosen[i] = ~Bits<V>{};
    }
  }

  V value[kCount];
  Bits<V> chosen[kCount];  // -1 where nothing was

 private:
  static constexpr Real kLowest = std::numeric_limits<Real>::lowest();

  struct Adder {
    const Lanes& lanes;
    V (&sums)[kCount];

    OPREGISTRY_INLINE void operator()(int pixel, Real weight) const {
      const auto found = lanes.read(pixel);
      for (int i = 0; i < kCount; ++i) sums[i] += found.at[i] * weight;
    }
  };

  // The first of equal maxima wins, and NaN never does.
  OPREGISTRY_INLINE void offer(int lane, V candidate, unsigned index) {
    chosen[lane] = candidate > value[lane] ? Bits<V>{} + index : chosen[lane];
    value[lane] = candidate > value[lane] ? candidate : value[lane];
  }
};

template <class Real>
OPREGISTRY_INLINE Real value_of_unread(int image) {
  return image == kPadding ? Real(0) : Real(NAN);
}

}  // namespace
}  // namespace opregistry::kernels
