// The three passes on the CPU, for channels first with many channels. A vector's worth of planes is
// interleaved band by band, so no lane idles however narrow the image is.
#pragma once

#include "kernels/depthwise/interleave.h"
#include "kernels/depthwise/padded_rows.h"
#include "kernels/depthwise/strips.h"

namespace opregistry::kernels {
namespace {

// Otherwise the loops over single planes are faster, or give the threads more to share.
template <class T>
bool suits_groups(const Depthwise& p) {
  const int64_t groups = ceil_div(p.channels, kLanes<T>);
  const int64_t window = (p.rows.kernel - 1) * p.rows.dilation + p.rows.stride;
  const bool fills_lanes = 10 * int64_t{p.channels} >= 7 * groups * kLanes<T>,
             fits_cache = window * (p.columns.in + 2 * p.columns.pad) <= 4096,
             is_narrow = p.columns.out < 4 * kLanes<T>;
  return !p.channels_last() && p.multiplier == 1 && p.rows.in > 0 && p.columns.in > 0 &&
         fills_lanes && fits_cache && (is_narrow || p.batch * groups >= 32);
}

// Where the bands of x, or of its gradient, lie in a padded buffer.
template <class T>
class GroupBands {
 public:
  using V = Vec<T>;

  explicit GroupBands(const Depthwise& p)
      : down_(p.rows),
        width_(p.columns.in),
        pitch(std::max(reach(p.columns, p.columns.out), p.columns.pad + p.columns.in)),
        height(height_for(p.rows, int64_t{pitch} * sizeof(V))),
        count(ceil_div(p.rows.out, height)),
        shared_(std::max(reach(p.rows, 1) - p.rows.stride, 0)),
        // Rows that no window reaches have a gradient too.
        held_((height + 1) * p.rows.stride + shared_) {
    for (int row = 0; row < std::min(held_, p.rows.in); ++row) {
      for (int column = 0; column < width_; ++column)
        places_.push_back(row * pitch + p.columns.pad + column);
    }
  }

  int size() const { return held_ * pitch; }
  int rows_of(int band) const { return std::min(height, down_.out - band * height); }

  // The buffer holds the band before, if there is one, and its padding is zero.
  void read(V* buffer, Planes<const T> x, int band) const {
    const int kept = band ? shared_ : 0, rows = rows_of(band) * down_.stride + shared_;
    if (band) keep_shared_rows(buffer);
    const auto [begin, end] = in_image(band, kept, rows);
    if (count > 1) clear(buffer, kept, begin), clear(buffer, end, rows);
    if (begin == end) return;
    interleave(x.from(pixel_of(band, begin)), (end - begin) * width_, buffer + begin * pitch,
               places_.data());
  }

  // Writes the rows that no later band adds to, and readies the buffer for the next.
  void write(V* buffer, Planes<T> dx, int band, bool add) const {
    const bool is_last = band + 1 == count;
    const auto [begin, end] = in_image(band, 0, is_last ? held_ : height * down_.stride);
    if (begin < end) {
      deinterleave(buffer + begin * pitch, places_.data(), (end - begin) * width_,
                   dx.from(pixel_of(band, begin)), add);
    }
    if (!is_last) keep_shared_rows(buffer);
    clear(buffer, is_last ? 0 : shared_, height * down_.stride + shared_);
  }

 private:
  static int reach(const Depthwise::Axis& axis, int outputs) {
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  }

  // A band stays in the second-level cache, but has rows enough to outweigh those that are shared.
  static int height_for(const Depthwise::Axis& down, int64_t row_bytes) {
    const int64_t fitting = ((64 << 10) / row_bytes - reach(down, 1)) / down.stride + 1;
    const int64_t wanted = std::max<int64_t>(fitting, 2 * reach(down, 1) / down.stride);
    return ceil_div<int64_t>(down.out, ceil_div<int64_t>(down.out, std::max<int64_t>(wanted, 1)));
  }

  int top_of(int band) const { return band * height * down_.stride - down_.pad; }
  int64_t pixel_of(int band, int row) const { return int64_t{top_of(band) + row} * width_; }

  std::pair<int, int> in_image(int band, int begin, int end) const {
    return {std::clamp(-top_of(band), begin, end), std::clamp(down_.in - top_of(band), begin, end)};
  }

  void keep_shared_rows(V* buffer) const {
    std::memmove(buffer, buffer + height * down_.stride * pitch, shared_ * pitch * sizeof(V));
  }

  void clear(V* buffer, int begin, int end) const {
    if (begin < end) std::memset(buffer + begin * pitch, 0, (end - begin) * pitch * sizeof(V));
  }

  const Depthwise::Axis down_;
  const int width_;

 public:
  const int pitch, height, count;

 private:
  const int shared_, held_;
  std::vector<int> places_;
};

// The planes of one group of channels in one image, where each has `size` elements.
template <class T, class Void>
Planes<T> group_of(const Depthwise& p, Void* tensor, int64_t size, int64_t image, int group) {
  const int first = group * kLanes<std::remove_const_t<T>>;
  return {static_cast<T*>(tensor) + (image * p.channels + first) * size, size,
          std::min(p.channels - first, kLanes<std::remove_const_t<T>>)};
}

template <class T>
void groups_forward(const Cpu& cpu, const Depthwise& p) {
  using V = Vec<T>;
  const GroupBands<T> bands(p);
  const Strips<V> strips(p.columns);
  const int groups = ceil_div(p.channels, kLanes<T>), band_size = bands.height * p.columns.out;
  const int64_t in_size = int64_t{p.rows.in} * p.columns.in,
                out_size = int64_t{p.rows.out} * p.columns.out;
  const int64_t tasks = p.batch * groups, cost = out_size * kLanes<T> * (p.taps() / 4 + 1);
  const Workspace<V> space(cpu, cpu.workers(tasks, cost), bands.size() + band_size + p.taps());
  cpu.parallel_for(tasks, cost, [&](int64_t begin, int64_t end, int worker) {
    V *x = space.zeroed(worker), *y = x + bands.size(), *weights = y + band_size;
    Strip<V> strip = {p.rows, p.columns, 0, bands.pitch, weights, x, y, nullptr, nullptr, {}};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t image = task / groups;
      const int group = task % groups;
      interleave(group_of<const T>(p, p.weight, p.taps(), 0, group), p.taps(), weights, InOrder{});
      if (p.bias) {
        const auto biases = group_of<const T>(p, p.bias, 1, 0, group);
        strip.bias = load(biases.data, biases.count);
      }
      for (int band = 0; band < bands.count; ++band) {
        bands.read(x, group_of<const T>(p, p.x, in_size, image, group), band);
        strip.rows = bands.rows_of(band);
        strips.forward(strip);
        activate(p.activation, reinterpret_cast<Wide<T>*>(y),
                 strip.rows * p.columns.out * kLanes<T>);
        deinterleave(y, InOrder{}, strip.rows * p.columns.out,
                     group_of<T>(p, p.y, out_size, image, group).from(int64_t{band} * band_size),
                     false);
      }
    }
  });
}

// One pass writes dx and sums the filters' gradients.
template <class T>
PartialSums<Wide<T>> groups_backward(const Cpu& cpu, const Depthwise& p) {
  using V = Vec<T>;
  const GroupBands<T> bands(p);
  const Strips<V> strips(p.columns);
  const int groups = ceil_div(p.channels, kLanes<T>), band_size = bands.height * p.columns.out;
  const int64_t in_size = int64_t{p.rows.in} * p.columns.in,
                out_size = int64_t{p.rows.out} * p.columns.out;
  const int sums = p.taps() + 1;
  const int64_t per_part = ceil_div<int64_t>(32 * sums, in_size);
  const int64_t parts = ceil_div(p.batch, per_part);
  const bool sums_wanted = p.wants_filter_gradients();
  Wide<T>* partials = cpu.scratch<Wide<T>>(sums_wanted * parts * p.channels * sums);
  const int64_t tasks = parts * groups,
                cost = std::min(p.batch, per_part) * out_size * kLanes<T> * (p.taps() / 2 + 1);
  const Workspace<V> space(cpu, cpu.workers(tasks, cost), 2 * bands.size() + band_size + 3 * sums);
  cpu.parallel_for(tasks, cost, [&](int64_t begin, int64_t end, int worker) {
    V *x = space.zeroed(worker), *dx = x + bands.size(), *dy = dx + bands.size();
    V *weights = dy + band_size, *of_band = weights + sums, *totals = of_band + sums;
    Strip<V> strip = {p.rows,
                      p.columns,
                      0,
                      bands.pitch,
                      weights,
                      x,
                      dy,
                      p.dx.data ? dx : nullptr,
                      sums_wanted ? of_band : nullptr,
                      {}};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task / groups;
      const int group = task % groups;
      const auto filters = group_of<const T>(p, p.weight, p.taps(), 0, group);
      interleave(filters, p.taps(), weights, InOrder{});
      std::fill_n(totals, sums, V{});
      for (int64_t image = part * per_part; image < std::min(p.batch, (part + 1) * per_part);
           ++image) {
        for (int band = 0; band < bands.count; ++band) {
          if (sums_wanted) bands.read(x, group_of<const T>(p, p.x, in_size, image, group), band);
          strip.rows = bands.rows_of(band);
          interleave(
              group_of<const T>(p, p.dy, out_size, image, group).from(int64_t{band} * band_size),
              strip.rows * p.columns.out, dy, InOrder{});
          strips.backward(strip);
          for (int i = 0; i < sums; ++i) totals[i] += std::exchange(of_band[i], V{});
          if (p.dx.data)
            bands.write(dx, group_of<T>(p, p.dx.data, in_size, image, group), band, p.dx.add);
        }
      }
      if (!sums_wanted) continue;
      Wide<T>* to = partials + (part * p.channels + group * kLanes<T>)*sums;
      deinterleave(totals, InOrder{}, sums, Planes<Wide<T>>{to, sums, filters.count}, false);
    }
  });
  return {partials, parts};
}

}  // namespace
}  // namespace opregistry::kernels
