// The three passes on the CPU, for channels last. Vectors run along the channels, and a table of
// pixel addresses, made once for all of them, stands in for padding.
#pragma once

#include "kernels/depthwise/correlate.h"
#include "kernels/depthwise/phase.h"

namespace opregistry::kernels {
namespace {

// Pixels of a row that are worked on together, so that a loaded vector serves several.
constexpr int kPixelBlock = 7;

// A block is read across its pixels, an order that the processor's prefetcher does not follow. So
// the work on each vector asks for its share of the next block, which begins at base[ahead].
template <class T>
OPREGISTRY_INLINE void prefetch_share(const T* base, int64_t ahead, int vector) {
  constexpr int kShare = kPixelBlock * kLanes<T>;
  prefetch<kShare * sizeof(T)>(base, ahead + int64_t{vector} * kShare);
}

// Taps along a row, and the pixels that a block reads through them. Result k meets tap t, whose
// number in the filter is first_tap + t * tap_step, at pixel k * stride + t.
template <class T>
class Lines {
 public:
  // Lines of several taps must be asked for, since only float has loops for them.
  Lines(int taps, int stride, int spacing, bool joins, const T* zeros, int width, int64_t depth)
      : joined_(joins && spacing == 1 &&
                (stride == 1 ? taps <= 5 || taps == 7
                             : stride == 2 && (taps == 3 || taps == 5 || taps == 7))),
        taps_(taps),
        stride_(stride),
        spacing_(spacing),
        width_(width),
        depth_(depth),
        zeros_(zeros) {}

  void clear() { pixels_.clear(), first_taps_.clear(); }

  void add_row(const T* row, int first_column, int first_tap, int tap_step) {
    const auto add_pixels = [&](int column, int count, int step) {
      for (int i = 0; i < count; ++i, column += step)
        pixels_.push_back(column >= 0 && column < width_ ? row + column * depth_ : zeros_);
    };
    tap_step_ = tap_step;
    row_before_ = last_row_, last_row_ = row, first_column_ = first_column;
    for (int t = 0; t < (joined_ ? std::min(taps_, 1) : taps_); ++t) {
      first_taps_.push_back(first_tap + t * tap_step);
      if (joined_) add_pixels(first_column, (kPixelBlock - 1) * stride_ + taps_, 1);
      else add_pixels(first_column + t * spacing_, kPixelBlock, stride_);
    }
  }

  // Only the last rows are new to the cache: as many as the stride.
  OPREGISTRY_INLINE void prefetch_next_block(int vector) const {
    const int64_t ahead = (first_column_ + kPixelBlock * stride_ + taps_ - 1) * depth_;
    if (stride_ == 1) return prefetch_share(last_row_, ahead, vector);
    for (const T* row : {row_before_, last_row_})
      prefetch_share(row, ahead, 2 * vector), prefetch_share(row, ahead, 2 * vector + 1);
  }

  // Calls function(taps, stride) with the constants that `for_each_product` needs.
  template <class Function>
  void with_form(Function function) const {
    using One = std::integral_constant<int, 1>;
    if constexpr (std::is_same_v<T, float>) {
      const auto attempt = [&](auto stride, auto... taps) {
        return stride_ == stride && ((taps_ == taps && (function(taps, stride), true)) || ...);
      };
      using std::integral_constant;
      using Two = integral_constant<int, 2>;
      using Three = integral_constant<int, 3>;
      using Five = integral_constant<int, 5>;
      using Seven = integral_constant<int, 7>;
      if (joined_ &&
          (attempt(One{}, Two{}, Three{}, integral_constant<int, 4>{}, Five{}, Seven{}) ||
           attempt(Two{}, Three{}, Five{}, Seven{})))
        return;
    }
    function(One{}, One{});
  }

  // For each line: takes its taps' vectors from `by_tap`, calls product(tap's vector, k, pixel's
  // vector) for all that meet, and if kWritesBack returns the vectors to their places.
  template <int K, int S, bool kWritesBack, class Read, class Product>
  OPREGISTRY_INLINE void for_each_product(Vec<T>* by_tap, Read read, Product product) const {
    const T* const* pixel = pixels_.data();
    const int tap_step = tap_step_;
    for (const int first_tap : first_taps_) {
      Vec<T> taps[K];
#pragma GCC unroll 8
      for (int t = 0; t < K; ++t) taps[t] = by_tap[first_tap + t * tap_step];
#pragma GCC unroll 32
      for (int i = 0; i < (kPixelBlock - 1) * S + K; ++i) {
        const Vec<T> value = in_register(read(*pixel++));
#pragma GCC unroll 8
        for (int k = 0; k < kPixelBlock; ++k) {
          if (i >= k * S && i < k * S + K) product(taps[i - k * S], k, value);
        }
      }
#pragma GCC unroll 8
      for (int t = 0; t < K * kWritesBack; ++t) by_tap[first_tap + t * tap_step] = taps[t];
    }
  }

 private:
  bool joined_;
  int taps_, stride_, spacing_, width_, tap_step_ = 0, first_column_ = 0;
  int64_t depth_;
  const T *zeros_, *row_before_ = nullptr, *last_row_ = nullptr;
  std::vector<const T*> pixels_;
  std::vector<int> first_taps_;
};

// The vectors that cover `count` channels of a result. Channel c reads c * times / over of a pixel.
template <class T>
struct Channels {
  Channels(const Depthwise& p, int count, int times, int over, bool may_overlap)
      : count(count),
        vectors(ceil_div(count, kLanes<T>)),
        times(times),
        over(over),
        whole(times == over && (count % kLanes<T> == 0 || (may_overlap && count > kLanes<T>))),
        zeros(p.filters() + p.multiplier, T(0.0f)) {}

  // The last vector overlaps the one before where it can, so that all are whole.
  int first(int vector) const {
    return whole ? std::min(vector * kLanes<T>, count - kLanes<T>) : vector * kLanes<T>;
  }
  int lanes(int vector) const { return std::min(count - first(vector), kLanes<T>); }
  bool joins_taps() const { return whole && std::is_same_v<T, float>; }

  [[gnu::noinline]] Vec<T> gather(const T* pixel, int vector) const {
    if (times == over) return load(pixel + first(vector), lanes(vector));
    Vec<T> value = {};
    for (int k = 0; k < lanes(vector); ++k)
      value[k] = pixel[int64_t{first(vector) + k} * times / over];
    return value;
  }

  // Calls body(vector, for_each_product), the second taking (by_tap, product).
  template <bool kWritesBack, class Body>
  void for_each_vector(const Lines<T>& lines, Body body) const {
    const auto run = [&](auto taps, auto stride, auto reader) {
      for (int v = 0; v < vectors; ++v) {
        lines.prefetch_next_block(v);
        body(v, [&](Vec<T>* by_tap, auto product) __attribute__((always_inline)) {
          lines.template for_each_product<taps.value, stride.value, kWritesBack>(by_tap, reader(v),
                                                                                 product);
        });
      }
    };
    const auto loader = [&](int v) {
      return [at = first(v)](const T* pixel) { return load(pixel + at); };
    };
    const auto gatherer = [&](int v) { return [=](const T* pixel) { return gather(pixel, v); }; };
    if (whole) lines.with_form([&](auto taps, auto stride) { run(taps, stride, loader); });
    else run(std::integral_constant<int, 1>{}, std::integral_constant<int, 1>{}, gatherer);
  }

  // Each vector's `per_channel` values of a tensor that has so many for each channel.
  std::vector<Vec<T>> transposed(const void* tensor, int per_channel) const {
    std::vector<Vec<T>> table(int64_t{vectors} * per_channel);
    for (int v = 0; v < vectors && tensor; ++v) {
      const T* from = static_cast<const T*>(tensor) + int64_t{first(v)} * per_channel;
      for (int k = 0; k < lanes(v); ++k) {
        for (int i = 0; i < per_channel; ++i) table[int64_t{v} * per_channel + i][k] = *from++;
      }
    }
    return table;
  }

  const int count, vectors, times, over;
  const bool whole;
  const std::vector<T> zeros;
};

// Calls body(lines, offset in y, pixels) for each block of these rows of y, counted over all
// images.
template <class T, class Body>
void for_each_output_block(const Depthwise& p, const Channels<T>& filters, int64_t begin,
                           int64_t end, Body body) {
  const Depthwise::Axis down = p.rows, across = p.columns;
  const int64_t pitch = int64_t{across.in} * p.channels;
  Lines<T> lines(across.kernel, across.stride, across.dilation, filters.joins_taps(),
                 filters.zeros.data(), across.in, p.channels);
  for (int64_t line = begin; line < end; ++line) {
    const T* x = static_cast<const T*>(p.x) + line / down.out * down.in * pitch;
    const int top = line % down.out * down.stride - down.pad;
    for (int column = 0; column < across.out; column += kPixelBlock) {
      lines.clear();
      for (int i = 0, row = top; i < down.kernel; ++i, row += down.dilation) {
        if (row >= 0 && row < down.in)
          lines.add_row(x + row * pitch, column * across.stride - across.pad, i * across.kernel, 1);
      }
      body(lines, (line * across.out + column) * filters.count,
           std::min(across.out - column, kPixelBlock));
    }
  }
}

// out[k * step] = start + the products of pixel k, added to what is there if `add`. The next
// block's results begin at out[ahead].
template <class T>
void convolve_block(const Channels<T>& channels, const Lines<T>& lines, Vec<T>* weights, int taps,
                    const Vec<T>* starts, T* out, int64_t step, int64_t ahead, int pixels, bool add,
                    Activation activation = Activation::None) {
  channels.template for_each_vector<false>(lines, [=, &channels](int v, auto for_each_product) {
    prefetch_share(out, ahead, v);
    const Vec<T> start = starts ? starts[v] : Vec<T>{};
    Vec<T> totals[kPixelBlock] = {start, start, start, start, start, start, start};
    for_each_product(weights + int64_t{v} * taps,
                     [&](Vec<T> weight, int k, Vec<T> value) { totals[k] += weight * value; });
    T* to = out + channels.first(v);
    if (channels.whole && !add && activation == Activation::None) {
#pragma GCC unroll 8
      for (int k = 0; k < kPixelBlock; ++k) {
        if (k < pixels) store(to + k * step, totals[k]);
      }
      return;
    }
    const Vec<T> spilled[] = {totals[0], totals[1], totals[2], totals[3],
                              totals[4], totals[5], totals[6]};
#pragma GCC unroll 1
    for (int k = 0; k < pixels; ++k, to += step)
      store(to, add ? spilled[k] + load(to, channels.lanes(v)) : activated(activation, spilled[k]),
            channels.lanes(v));
  });
}

template <class T>
void pixels_forward(const Cpu& cpu, const Depthwise& p) {
  const Channels<T> filters(p, p.filters(), 1, p.multiplier, true);
  std::vector<Vec<T>> weights = filters.transposed(p.weight, p.taps()),
                      biases = filters.transposed(p.bias, 1);
  const int64_t cost = int64_t{p.columns.out} * p.filters() * (p.taps() / 4 + 1);
  cpu.parallel_for(p.batch * p.rows.out, cost, [&](int64_t begin, int64_t end, int) {
    for_each_output_block(p, filters, begin, end,
                          [&](const Lines<T>& lines, int64_t at, int pixels) {
                            convolve_block(filters, lines, weights.data(), p.taps(), biases.data(),
                                           static_cast<T*>(p.y) + at, p.filters(),
                                           kPixelBlock * p.filters(), pixels, false, p.activation);
                          });
  });
}

// Pixels a stride apart meet the same taps, at neighbouring pixels of dy.
template <class T>
void pixels_data_gradient(const Cpu& cpu, const Depthwise& p) {
  const Depthwise::Axis down = p.rows, across = p.columns;
  const Channels<T> channels(p, p.channels, p.multiplier, 1, !p.dx.add);
  std::vector<Vec<T>> weights = channels.transposed(p.weight, p.multiplier * p.taps());
  const int64_t pitch = int64_t{across.out} * p.filters(),
                step = int64_t{across.stride} * p.channels;
  const std::vector<Phase> row_phases = Phase::all(down), column_phases = Phase::all(across);
  cpu.parallel_for(
      p.batch * down.in, int64_t{across.in} * p.filters() * (p.taps() / 4 + 1),
      [&](int64_t begin, int64_t end, int) {
        std::vector<Lines<T>> lines_of;
        for (const Phase& phase : column_phases) {
          lines_of.emplace_back(phase.taps.size(), 1, phase.spacing(), channels.joins_taps(),
                                channels.zeros.data(), across.out, p.filters());
        }
        for (int64_t line = begin; line < end; ++line) {
          const T* dy = static_cast<const T*>(p.dy) + line / down.in * down.out * pitch;
          const int row = line % down.in;
          const Phase& rows = row_phases[row % down.stride];
          for (int index = 0; index * across.stride < across.in; index += kPixelBlock) {
            for (int phase = 0, column = index * across.stride;
                 phase < across.stride && column < across.in; ++phase, ++column) {
              const Phase& columns = column_phases[phase];
              Lines<T>& lines = lines_of[phase];
              lines.clear();
              for (size_t i = 0; i < rows.taps.size() && !columns.taps.empty(); ++i) {
                const int source = row / down.stride + rows.offsets[i],
                          tap = rows.taps[i] * across.kernel + columns.taps[0];
                for (int m = 0; m < p.multiplier && source >= 0 && source < down.out; ++m) {
                  lines.add_row(dy + source * pitch + m, index + columns.offsets[0],
                                m * p.taps() + tap, columns.tap_step());
                }
              }
              convolve_block<T>(
                  channels, lines, weights.data(), p.multiplier * p.taps(), nullptr,
                  static_cast<T*>(p.dx.data) + (line * across.in + column) * p.channels, step,
                  kPixelBlock * step + (kPixelBlock - 1) * phase * p.channels,
                  std::min(ceil_div(across.in - column, across.stride), kPixelBlock), p.dx.add);
            }
          }
        }
      });
}

template <class T>
PartialSums<Wide<T>> pixels_filter_gradients(const Cpu& cpu, const Depthwise& p) {
  using V = Vec<T>;
  const Channels<T> filters(p, p.filters(), 1, p.multiplier, true);
  const int64_t depth = p.filters(), sums = p.taps() + 1, rows = p.batch * p.rows.out;
  const int64_t per_part = ceil_div(
      std::max<int64_t>(32 * sums / (p.rows.stride * p.columns.stride), 128), p.columns.out);
  const int64_t parts = ceil_div(rows, per_part);
  Wide<T>* partials = cpu.scratch<Wide<T>>(parts * depth * sums);
  cpu.parallel_for(
      parts, per_part * p.columns.out * depth * (p.taps() / 4 + 1),
      [&](int64_t begin, int64_t end, int) {
        std::vector<V> totals;
        const auto add_block = [&](const Lines<T>& lines, int64_t at, int pixels) {
          const T* dy[kPixelBlock];
          for (int k = 0; k < kPixelBlock; ++k)
            dy[k] =
                k < pixels ? static_cast<const T*>(p.dy) + at + k * depth : filters.zeros.data();
          filters.template for_each_vector<true>(lines, [&](int v, auto for_each_product) {
            prefetch_share(dy[0], kPixelBlock * depth, v);
            V gradients[kPixelBlock], bias = {};
#pragma GCC unroll 8
            for (int k = 0; k < kPixelBlock; ++k)
              bias += gradients[k] = load(dy[k] + filters.first(v), filters.lanes(v));
            totals[v * sums + sums - 1] += bias;
            for_each_product(&totals[v * sums],
                             [&](V& total, int k, V value) { total += gradients[k] * value; });
          });
        };
        for (int64_t part = begin; part < end; ++part) {
          totals.assign(filters.vectors * sums, V{});
          for_each_output_block(p, filters, part * per_part, std::min(rows, (part + 1) * per_part),
                                add_block);
          for (int v = 0; v < filters.vectors; ++v) {
            Wide<T>* to = partials + (part * depth + filters.first(v)) * sums;
            for (int k = 0; k < filters.lanes(v); ++k) {
              for (int64_t tap = 0; tap < sums; ++tap) *to++ = totals[v * sums + tap][k];
            }
          }
        }
      });
  return {partials, parts};
}

}  // namespace
}  // namespace opregistry::kernels
