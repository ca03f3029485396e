// The three passes on the CPU, for any channels-first shape. A task is a band of rows of one plane.
#pragma once

#include <numeric>

#include "kernels/depthwise/padded_rows.h"

namespace opregistry::kernels {
namespace {

// Whole blocks of rows, about as many as fill the first-level cache.
inline int band_height(int rows, int64_t bytes_per_row) {
  const int64_t blocks = std::max<int64_t>((24 << 10) / (bytes_per_row * kRowBlock), 1);
  return round_up(ceil_div<int64_t>(rows, ceil_div<int64_t>(rows, blocks * kRowBlock)), kRowBlock);
}

// How the forward pass and the filters' gradients read x.
template <class Real>
struct InputBands {
  explicit InputBands(const Depthwise& p)
      : padded(p.rows.in, p.columns.in, p.columns.stride, -p.columns.pad,
               (p.columns.kernel - 1) * p.columns.dilation - p.columns.pad, p.columns.out,
               kLanes<Real>),
        taps{p.rows.kernel, p.rows.stride, p.rows.dilation, {}},
        height(band_height(p.rows.out, padded.pitch() * p.rows.stride * sizeof(Real))),
        count(ceil_div(p.rows.out, height)),
        p_(p) {
    for (int j = 0; j < p.columns.kernel; ++j)
      taps.columns.push_back(padded.offset(j * p.columns.dilation - p.columns.pad));
  }

  int64_t buffer_size() const { return rows_read(height) * padded.pitch(); }
  int rows_of(int band) const { return std::min(height, p_.rows.out - band * height); }

  template <class T>
  void fill(Real* buffer, int64_t plane, int band) const {
    const T* x = static_cast<const T*>(p_.x) + plane * p_.rows.in * p_.columns.in;
    padded.fill(buffer, x, band * height * p_.rows.stride - p_.rows.pad,
                rows_read(round_up(rows_of(band), kRowBlock)));
  }

  PaddedRows padded;
  Taps taps;
  int height, count;

 private:
  int rows_read(int rows) const {
    return (rows - 1) * p_.rows.stride + (p_.rows.kernel - 1) * p_.rows.dilation + 1;
  }
  const Depthwise& p_;
};

template <class T>
void planes_forward(const Cpu& cpu, const Depthwise& p) {
  using Real = Wide<T>;
  constexpr bool kNarrows = !std::is_same_v<T, Real>;
  const InputBands<Real> bands(p);
  const int width = p.columns.out;
  const int64_t tasks = p.batch * p.channels * bands.count,
                band_size = int64_t{bands.height} * width;
  const int64_t cost = band_size * p.multiplier * (p.taps() / 4 + 1);
  const Workspace<Real> space(cpu, cpu.workers(tasks, cost),
                              bands.buffer_size() + p.taps() + kNarrows * band_size);
  cpu.parallel_for(tasks, cost, [&](int64_t begin, int64_t end, int worker) {
    Real *buffer = space.zeroed(worker), *weights = buffer + bands.buffer_size(),
         *wide = weights + p.taps();
    int64_t plane = begin / bands.count;
    int band = begin % bands.count, channel = plane % p.channels;
    for (int64_t task = begin; task < end; ++task) {
      bands.template fill<T>(buffer, plane, band);
      const int rows = bands.rows_of(band);
      for (int m = 0; m < p.multiplier; ++m) {
        const int64_t filter = int64_t{channel} * p.multiplier + m;
        const T* from = static_cast<const T*>(p.weight) + filter * p.taps();
        for (int i = 0; i < p.rows.kernel; ++i) {
          for (int j = 0; j < p.columns.kernel; ++j) weights[j * p.rows.kernel + i] = *from++;
        }
        const Real bias = p.bias ? Real(static_cast<const T*>(p.bias)[filter]) : 0;
        T* y = static_cast<T*>(p.y) + (plane * p.multiplier + m) * p.rows.out * width +
               band * band_size;
        Real* out = kNarrows ? wide : reinterpret_cast<Real*>(y);
        correlate<Real>({buffer, bands.padded.pitch()}, bands.taps, weights, bias, {out, width},
                        rows, width, false);
        activate(p.activation, out, int64_t{rows} * width);
        if constexpr (kNarrows) {
          for_each_vector<T>(0, int64_t{rows} * width, [=](int64_t at, auto lanes) {
            store(y + at, load(wide + at, lanes), lanes);
          });
        }
      }
      if (++band < bands.count) continue;
      band = 0, ++plane;
      if (++channel == p.channels) channel = 0;
    }
  });
}

// Writes one row of dx from its column phases, which lie `phase_size` apart.
template <class T>
void weave(T* dx, const Wide<T>* phases, int64_t phase_size, int stride, int width, bool add) {
  const auto put = [=](int at, Vec<T> value) {
    if (at < width) store(dx + at, add ? value + load(dx + at, width - at) : value, width - at);
  };
  constexpr int kCount = kLanes<T>;
  if (stride == 1) {
    for (int at = 0; at < width; at += kCount) put(at, load(phases + at));
  } else if (stride == 2 && width > 1) {
    for (int at = 0; at < width; at += 2 * kCount) {
      const Vec<T> even = load(phases + at / 2), odd = load(phases + phase_size + at / 2);
      put(at, pick_lanes(even, odd, [](size_t i) { return i / 2 + i % 2 * kCount; }));
      put(at + kCount,
          pick_lanes(even, odd, [](size_t i) { return (i + kCount) / 2 + i % 2 * kCount; }));
    }
  } else {
    for (int at = 0; at < width; ++at)
      dx[at] = T(phases[at % stride * phase_size + at / stride] + (add ? Wide<T>(dx[at]) : 0));
  }
}

// Each phase of the stride is a convolution of dy at stride 1.
template <class T>
void planes_data_gradient(const Cpu& cpu, const Depthwise& p) {
  using Real = Wide<T>;
  const Depthwise::Axis &down = p.rows, &across = p.columns;
  const int rows = ceil_div(down.in, down.stride),
            width = round_up(ceil_div(across.in, across.stride), kLanes<T>);
  const PaddedRows padded(down.out, across.out, 1, Phase::least_offset(across),
                          Phase::greatest_offset(across), width, kLanes<T>);
  struct Part {
    Taps taps;
    int first_row;
    std::vector<int> weights;
  };
  std::vector<Part> parts;
  for (int a = 0; a < Phase::count(down); ++a) {
    const Phase r(down, a);
    for (int b = 0; b < Phase::count(across); ++b) {
      const Phase c(across, b);
      const int count = r.taps.size();
      Part& part = parts.emplace_back(Part{
          {count, 1, r.spacing(), {}}, count ? r.offsets[0] - Phase::least_offset(down) : 0, {}});
      for (size_t j = 0; j < c.taps.size(); ++j) {
        part.taps.columns.push_back(padded.offset(c.offsets[j]));
        for (int tap : r.taps) part.weights.push_back(tap * across.kernel + c.taps[j]);
      }
    }
  }
  const bool in_place = std::is_same_v<T, Real> && down.stride == 1 && across.stride == 1;
  const int reach = Phase::greatest_offset(down) - Phase::least_offset(down);
  const int height =
      band_height(rows, (padded.pitch() + !in_place * parts.size() * width) * sizeof(Real));
  const int64_t bands = ceil_div(rows, height), tasks = p.batch * p.channels * bands,
                part_size = int64_t{height} * width;
  const int64_t buffer_size = (height + reach) * padded.pitch(),
                cost = part_size * p.multiplier * (p.taps() / 4 + 1);
  const Workspace<Real> space(cpu, cpu.workers(tasks, cost),
                              buffer_size + parts.size() * part_size + p.taps());
  cpu.parallel_for(tasks, cost, [&](int64_t begin, int64_t end, int worker) {
    Real *buffer = space.zeroed(worker), *sums = buffer + buffer_size,
         *weights = sums + parts.size() * part_size;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t plane = task / bands;
      const int first = task % bands * height, count = std::min(height, rows - first);
      T* dx = static_cast<T*>(p.dx.data) + (plane * down.in + first * down.stride) * across.in;
      for (int m = 0; m < p.multiplier; ++m) {
        const T* dy =
            static_cast<const T*>(p.dy) + (plane * p.multiplier + m) * down.out * across.out;
        const T* filter =
            static_cast<const T*>(p.weight) + (plane % p.channels * p.multiplier + m) * p.taps();
        padded.fill(buffer, dy, first + Phase::least_offset(down), count + reach);
        Real* out = sums;
        for (const Part& part : parts) {
          for (size_t i = 0; i < part.weights.size(); ++i) weights[i] = filter[part.weights[i]];
          correlate<Real>({buffer + part.first_row * padded.pitch(), padded.pitch()}, part.taps,
                          weights, 0,
                          in_place ? Rows<Real>{reinterpret_cast<Real*>(dx), across.in}
                                   : Rows<Real>{out, width},
                          count, in_place ? across.in : width, m > 0 || (in_place && p.dx.add));
          out += part_size;
        }
      }
      if (in_place) continue;
      const int last = std::min(count * down.stride, down.in - first * down.stride);
      for (int row = 0, phase = 0, index = 0; row < last; ++row, dx += across.in) {
        weave(dx, sums + phase * Phase::count(across) * part_size + int64_t{index} * width,
              part_size, across.stride, across.in, p.dx.add);
        if (++phase == down.stride) phase = 0, ++index;
      }
    }
  });
}

template <class T>
PartialSums<Wide<T>> planes_filter_gradients(const Cpu& cpu, const Depthwise& p) {
  using Real = Wide<T>;
  const InputBands<Real> bands(p);
  const PaddedRows padded_dy(p.rows.out, p.columns.out, 1, 0, 0, p.columns.out, kLanes<T>);
  const int64_t items = p.batch * bands.count, band_size = bands.height * padded_dy.pitch();
  const int64_t per_part = ceil_div<int64_t>(std::max(1 << 15, 256 * p.taps()), band_size);
  const int64_t parts = ceil_div(items, per_part);
  const int64_t sums = p.taps() + 1, tasks = parts * p.filters();
  const int64_t cost = std::min(items, per_part) * band_size * (p.taps() / 4 + 1);
  Real* partials = cpu.scratch<Real>(tasks * sums);
  const Workspace<Real> space(cpu, cpu.workers(tasks, cost),
                              bands.buffer_size() + band_size + sums * kLanes<T>);
  cpu.parallel_for(tasks, cost, [&](int64_t begin, int64_t end, int worker) {
    Real *x = space.zeroed(worker), *dy = x + bands.buffer_size(), *totals = dy + band_size;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t filter = task / parts, part = task % parts;
      std::fill_n(totals, sums * kLanes<T>, 0);
      Vec<T> bias = {};
      for (int64_t item = part * per_part; item < std::min(items, (part + 1) * per_part); ++item) {
        const int64_t plane = item / bands.count * p.filters() + filter;
        const int band = item % bands.count, rows = round_up(bands.rows_of(band), kRowBlock);
        padded_dy.fill(dy, static_cast<const T*>(p.dy) + plane * p.rows.out * p.columns.out,
                       band * bands.height, rows);
        if (p.db.data) {
          Vec<T> total = {};
          for (int64_t at = 0; at < rows * padded_dy.pitch(); at += kLanes<T>)
            total += load(dy + at);
          bias += total;
        }
        if (!p.dw.data) continue;
        bands.template fill<T>(x, plane / p.multiplier, band);
        accumulate_taps<Real>({x, bands.padded.pitch()}, bands.taps, {dy, padded_dy.pitch()}, rows,
                              p.columns.out, totals);
      }
      Real* out = partials + (part * p.filters() + filter) * sums;
      for (int i = 0; i < p.rows.kernel; ++i) {
        for (int j = 0; j < p.columns.kernel; ++j)
          *out++ = sum_lanes(load(totals + (j * p.rows.kernel + i) * kLanes<T>));
      }
      *out = sum_lanes(bias);
    }
  });
  return {partials, parts};
}

}  // namespace
}  // namespace opregistry::kernels
