#include "kernels/common/simd.h"
#include "kernels/deformable_conv/columns.h"

namespace opregistry::kernels {
namespace {

struct Range {
  int64_t begin, end;
};

// The channels of one site that a worker has, and where they go in a row of the matrix.
template <class Real>
struct Channels {
  // Calls body(channel, its place in the row, count) for each vector.
  template <class Body>
  OPREGISTRY_INLINE void for_each(Body body) const {
    for (int64_t begin = range.begin, group = first_group; begin < range.end; ++group) {
      const int64_t end = std::min(range.end, (group + 1) * per_group);
      Real* shifted = of_tap + group * group_step;
      for_each_vector<Real>(begin, end,
                            [&](int64_t at, auto count) { body(at, shifted + at, count); });
      begin = end;
    }
  }

  Range range;
  int64_t first_group, per_group, group_step;
  Real* of_tap;
};

// Calls body(sample, channels) for each site of these rows that has any of these channels.
template <class Real, class Body>
void for_each_site(const Columns& c, Range rows, Range channels, Body body) {
  const int64_t per_group = c.group_channels(), per_offset = c.offset_channels();
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t pixel = (c.first_row + row) % c.out_pixels();
    Site site = {(c.first_row + row) / c.out_pixels(),
                 int(pixel / c.out_width),
                 int(pixel % c.out_width),
                 int(channels.begin / per_offset),
                 0,
                 0};
    for (; site.offset_group * per_offset < channels.end; ++site.offset_group) {
      const Range own = {std::max(channels.begin, site.offset_group * per_offset),
                         std::min(channels.end, (site.offset_group + 1) * per_offset)};
      Channels<Real> each = {own, own.begin / per_group, per_group, per_group * (c.taps() - 1),
                             static_cast<Real*>(c.matrix) + row * c.row_size()};
      for (site.tap_y = 0; site.tap_y < c.kernel_height; ++site.tap_y) {
        for (site.tap_x = 0; site.tap_x < c.kernel_width; ++site.tap_x, each.of_tap += per_group) {
          body(Sample<Real>(c, site), each);
        }
      }
    }
  }
}

// Forward fills the matrix. Backward first takes from it the offsets' and the mask's gradients.
template <class Real, bool kBackward>
void read_image(const Cpu& cpu, const Columns& c) {
  const Real* image = static_cast<const Real*>(c.image);
  const bool fills = !kBackward || c.refill;
  const auto read_site = [&](const Sample<Real> sample, const Channels<Real>& channels) {
    Vec<Real> dots[4] = {};
    channels.for_each([&](int64_t channel, Real* entry, auto count) {
      Vec<Real> value = {};
      for (int i = 0; i < 4 && sample.inside; ++i) {
        const Vec<Real> corner = load(image + sample.at[i] + channel, count);
        value += corner * sample.weight[i];
        if (kBackward) dots[i] += corner * load(entry, count);
      }
      if (fills) store(entry, value, count);
    });
    if (!kBackward) return;
    sample.store_gradients(
        c, {sum_lanes(dots[0]), sum_lanes(dots[1]), sum_lanes(dots[2]), sum_lanes(dots[3])});
  };
  cpu.parallel_for(c.rows, c.row_size(), [&](int64_t begin, int64_t end, int) {
    for_each_site<Real>(c, {begin, end}, {0, c.channels}, read_site);
  });
}

// Each worker owns whole cache lines of channels, so the sums need no atomics and keep their order.
template <class Real>
void add_to_image(const Cpu& cpu, const Columns& c) {
  constexpr int64_t kLine = 64 / sizeof(Real);
  Real* image_grad = static_cast<Real*>(c.image_grad);
  const auto add_site = [&](const Sample<Real> sample, const Channels<Real>& channels) {
    if (!sample.inside) return;
    channels.for_each([&](int64_t channel, const Real* entry, auto count) {
      const Vec<Real> gradient = load(entry, count);
      for (int i = 0; i < 4; ++i) {
        Real* sum = image_grad + sample.at[i] + channel;
        store(sum, load(sum, count) + gradient * sample.weight[i], count);
      }
    });
  };
  const int64_t lines = ceil_div<int64_t>(c.channels, kLine);
  cpu.parallel_for(lines, c.rows * c.taps() * kLine, [&](int64_t begin, int64_t end, int) {
    const Range channels = {begin * kLine, std::min<int64_t>(end * kLine, c.channels)};
    for_each_site<Real>(c, {0, c.rows}, channels, add_site);
  });
}

}  // namespace

void fill_columns(const SimdCpu& cpu, const Columns& c) {
  visit_wide(c.dtype, [&](auto zero) { read_image<decltype(zero), false>(cpu, c); });
}

void spread_columns(const SimdCpu& cpu, const Columns& c) {
  visit_wide(c.dtype, [&](auto zero) {
    if (c.image_grad) add_to_image<decltype(zero)>(cpu, c);
    if (c.needs_values()) read_image<decltype(zero), true>(cpu, c);
  });
}

void sum_channels(const SimdCpu& cpu, const ChannelSums& sums) {
  cpu.parallel_for(sums.channels, sums.batch * sums.pixels, [&](int64_t begin, int64_t end, int) {
    for (int64_t channel = begin; channel < end; ++channel) {
      double total = 0;
      for (int64_t image = 0; image < sums.batch; ++image) {
        const int64_t first = (image * sums.channels + channel) * sums.pixels;
        for (int64_t i = 0; i < sums.pixels; ++i) {
          total += load_as<double>(sums.dtype, sums.in, first + i);
        }
      }
      store_as(sums.dtype, sums.out, channel, total);
    }
  });
}

}  // namespace opregistry::kernels
