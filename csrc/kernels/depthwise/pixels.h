// The three passes on the CPU, for channels last. Vectors run along the channels.
#pragma once

#include "kernels/depthwise/correlate.h"
#include "kernels/depthwise/depthwise.h"

namespace opregistry::kernels {
namespace {

// Pixels of a row that are worked on together, so that a loaded weight serves several.
constexpr int kPixelBlock = 7;

// The weights as [tap][member of a group][group], widened, with each row padded to whole vectors.
template <class T>
Wide<T>* weights_by_tap(const Cpu& cpu, const Depthwise& p, int groups, int members) {
  const int64_t pitch = round_up(groups, kLanes<T>), size = pitch * members * p.taps();
  Wide<T>* table = std::fill_n(cpu.scratch<Wide<T>>(size), size, 0) - size;
  const T* weight = static_cast<const T*>(p.weight);
  for (int group = 0; group < groups; ++group) {
    for (int member = 0; member < members; ++member) {
      for (int64_t tap = 0; tap < p.taps(); ++tap)
        table[(tap * members + member) * pitch + group] = *weight++;
    }
  }
  return table;
}

// Lane k is pixel[(first + k) * times / over], which only a channel multiplier needs.
template <class T>
[[gnu::noinline]] Vec<T> gather(const T* pixel, int first, int count, int times, int over) {
  Vec<T> value = {};
  for (int k = 0; k < count; ++k) value[k] = pixel[int64_t{first + k} * times / over];
  return value;
}

// Adds weight * source[at + k * step] to totals[k], for the pixels that lie inside the row.
template <class T, class Load>
OPREGISTRY_INLINE void add_pixels(Vec<T> (&totals)[kPixelBlock], Vec<T> weight, int at, int step,
                                  int width, bool plain, const T* row, int64_t pitch,
                                  Load load_pixel) {
  if (plain && at >= 0 && at + (kPixelBlock - 1) * step < width) {
#pragma GCC unroll 8
    for (int k = 0; k < kPixelBlock; ++k) totals[k] += weight * load(row + (at + k * step) * pitch);
    return;
  }
#pragma GCC unroll 8
  for (int k = 0; k < kPixelBlock; ++k, at += step) {
    if (at >= 0 && at < width)
      totals[k] += weight * (plain ? load(row + at * pitch) : load_pixel(row + at * pitch));
  }
}

template <class T>
[[gnu::noinline]] Vec<T> load_few(const T* from, int count) {
  return load(from, count);
}

// Reads the channels that filters `first` on use. `from` is the pixel's address plus `first`.
template <class T>
auto input_reader(const Depthwise& p, int first, int count) {
  return [=, multiplier = p.multiplier](const T* from) {
    return multiplier == 1 ? load_few(from, count)
                           : gather(from - first, first, count, 1, multiplier);
  };
}

template <class T>
void pixels_forward(const Cpu& cpu, const Depthwise& p) {
  const Depthwise::Axis down = p.rows, across = p.columns;
  const int filters = p.filters(), pitch = round_up(filters, kLanes<T>);
  const Wide<T>* weights = weights_by_tap<T>(cpu, p, filters, 1);
  const int64_t cost = int64_t{across.out} * filters * (p.taps() / 4 + 1), channels = p.channels;
  cpu.parallel_for(p.batch * down.out, cost, [&](int64_t begin, int64_t end, int) {
    for (int64_t line = begin; line < end; ++line) {
      const T* x = static_cast<const T*>(p.x) + line / down.out * down.in * across.in * channels;
      T* y = static_cast<T*>(p.y) + line * across.out * filters;
      const int top = line % down.out * down.stride - down.pad;
      for (int column = 0; column < across.out; column += kPixelBlock) {
        for (int f = 0; f < filters; f += kLanes<T>) {
          const int count = std::min(filters - f, kLanes<T>);
          const bool plain = count == kLanes<T> && p.multiplier == 1;
          const Vec<T> bias = p.bias ? load(static_cast<const T*>(p.bias) + f, count) : Vec<T>{};
          Vec<T> totals[kPixelBlock] = {bias, bias, bias, bias, bias, bias, bias};
          for (int i = 0, row = top; i < down.kernel; ++i, row += down.dilation) {
            if (row < 0 || row >= down.in) continue;
            for (int j = 0; j < across.kernel; ++j) {
              add_pixels<T>(totals, load(weights + int64_t{i * across.kernel + j} * pitch + f),
                            column * across.stride - across.pad + j * across.dilation,
                            across.stride, across.in, plain,
                            x + int64_t{row} * across.in * channels + f, channels,
                            input_reader<T>(p, f, count));
            }
          }
#pragma GCC unroll 8
          for (int k = 0; k < kPixelBlock; ++k) {
            if (column + k < across.out)
              store(y + int64_t{column + k} * filters + f, totals[k], count);
          }
        }
      }
    }
  });
}

// Pixels a stride apart meet the same taps, at neighbouring pixels of dy.
template <class T>
void pixels_data_gradient(const Cpu& cpu, const Depthwise& p) {
  const Depthwise::Axis down = p.rows, across = p.columns;
  const int channels = p.channels, multiplier = p.multiplier, pitch = round_up(channels, kLanes<T>);
  const Wide<T>* weights = weights_by_tap<T>(cpu, p, channels, multiplier);
  const int64_t filters = p.filters(), cost = across.in * filters * (p.taps() / 4 + 1);
  cpu.parallel_for(p.batch * down.in, cost, [&](int64_t begin, int64_t end, int) {
    struct Source {
      const T* row;
      const Wide<T>* weights;
      int offset;
    };
    std::vector<Source> sources;
    for (int64_t line = begin; line < end; ++line) {
      const T* dy = static_cast<const T*>(p.dy) + line / down.in * down.out * across.out * filters;
      T* dx = static_cast<T*>(p.dx.data) + line * across.in * channels;
      for (int phase = 0; phase < std::min(across.stride, across.in); ++phase) {
        sources.clear();
        for (int i = 0; i < down.kernel; ++i) {
          const int rise = line % down.in + down.pad - i * down.dilation;
          if (rise < 0 || rise % down.stride || rise / down.stride >= down.out) continue;
          for (int j = 0; j < across.kernel; ++j) {
            const int run = phase + across.pad - j * across.dilation;
            for (int m = 0; m < multiplier && run % across.stride == 0; ++m) {
              sources.push_back(
                  {dy + int64_t{rise / down.stride} * across.out * filters + m,
                   weights + (int64_t{i * across.kernel + j} * multiplier + m) * pitch,
                   run / across.stride});
            }
          }
        }
        for (int index = 0; phase + index * across.stride < across.in; index += kPixelBlock) {
          for (int c = 0; c < channels; c += kLanes<T>) {
            const int count = std::min(channels - c, kLanes<T>);
            const auto read = [=](const T* from) {
              return multiplier == 1 ? load_few(from, count)
                                     : gather(from - c, c, count, multiplier, 1);
            };
            Vec<T> totals[kPixelBlock] = {};
            for (const Source& source : sources) {
              add_pixels<T>(totals, load(source.weights + c), index + source.offset, 1, across.out,
                            count == kLanes<T> && multiplier == 1, source.row + c, filters, read);
            }
#pragma GCC unroll 8
            for (int k = 0; k < kPixelBlock; ++k) {
              const int64_t column = phase + int64_t{index + k} * across.stride;
              T* to = dx + column * channels + c;
              if (column < across.in)
                store(to, p.dx.add ? totals[k] + load_few(to, count) : totals[k], count);
            }
          }
        }
      }
    }
  });
}

// Gives a sum for each part, filter and tap. The parts depend on the shape alone.
template <class T>
Rows<Wide<T>> pixels_filter_gradients(const Cpu& cpu, const Depthwise& p, int64_t& parts) {
  using V = Vec<T>;
  const Depthwise::Axis down = p.rows, across = p.columns;
  const int64_t filters = p.filters(), channels = p.channels, sums = p.taps() + 1,
                lines = p.batch * down.out;
  const int64_t per_part = ceil_div(32 * sums, across.out), vectors = ceil_div(filters, kLanes<T>);
  parts = ceil_div(lines, per_part);
  Wide<T>* partials = cpu.scratch<Wide<T>>(parts * filters * sums);
  cpu.parallel_for(
      parts, per_part * across.out * filters * (p.taps() / 4 + 1),
      [&](int64_t begin, int64_t end, int) {
        std::vector<V> totals(vectors * sums);
        for (int64_t part = begin; part < end; ++part) {
          std::fill(totals.begin(), totals.end(), V{});
          for (int64_t line = part * per_part; line < std::min(lines, (part + 1) * per_part);
               ++line) {
            const T* x =
                static_cast<const T*>(p.x) + line / down.out * down.in * across.in * channels;
            const T* dy = static_cast<const T*>(p.dy) + line * across.out * filters;
            const int top = line % down.out * down.stride - down.pad;
            for (int column = 0; column < across.out; column += kPixelBlock) {
              const int pixels = std::min(across.out - column, kPixelBlock);
              for (int f = 0; f < filters; f += kLanes<T>) {
                const int count = std::min<int64_t>(filters - f, kLanes<T>);
                const bool plain = count == kLanes<T> && p.multiplier == 1;
                const auto read = input_reader<T>(p, f, count);
                V* total = &totals[f / kLanes<T> * sums];
                V gradients[kPixelBlock], bias = {};
#pragma GCC unroll 8
                for (int k = 0; k < kPixelBlock; ++k)
                  bias += gradients[k] =
                      k < pixels ? load(dy + (column + k) * filters + f, count) : V{};
                total[p.taps()] += bias;
                for (int i = 0, row = top; i < down.kernel && p.dw.data;
                     ++i, row += down.dilation) {
                  if (row < 0 || row >= down.in) continue;
                  const T* from = x + int64_t{row} * across.in * channels + f;
                  for (int j = 0; j < across.kernel; ++j) {
                    int at = column * across.stride - across.pad + j * across.dilation;
                    V sum = total[i * across.kernel + j];
                    if (plain && pixels == kPixelBlock && at >= 0 &&
                        at + (kPixelBlock - 1) * across.stride < across.in) {
#pragma GCC unroll 8
                      for (int k = 0; k < kPixelBlock; ++k)
                        sum += gradients[k] * load(from + (at + k * across.stride) * channels);
                    } else {
#pragma GCC unroll 8
                      for (int k = 0; k < kPixelBlock; ++k, at += across.stride) {
                        if (k < pixels && at >= 0 && at < across.in)
                          sum += gradients[k] *
                                 (plain ? load(from + at * channels) : read(from + at * channels));
                      }
                    }
                    total[i * across.kernel + j] = sum;
                  }
                }
              }
            }
          }
          for (int64_t f = 0; f < filters; ++f) {
            for (int64_t tap = 0; tap < sums; ++tap)
              partials[(part * filters + f) * sums + tap] =
                  totals[f / kLanes<T> * sums + tap][f % kLanes<T>];
          }
        }
      });
  return {partials, filters * sums};
}

}  // namespace
}  // namespace opregistry::kernels
