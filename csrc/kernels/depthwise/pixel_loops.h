// The inner loops for channels last. A vector runs along the channels, and a block along a row.
#pragma once

#include "kernels/depthwise/runs.h"

namespace opregistry::kernels::depthwise {
namespace {

// The vectors that cover `count` channels of a result. Channel c reads c * times / over of a pixel.
// The last vector overlaps the one before, if there is one, so as to be full.
template <class Real>
struct Channels {
  int count, times, over;

  int vectors() const { return ceil_div(count, kLanes<Real>); }
  int lanes() const { return std::min(count, kLanes<Real>); }
  int first(int vector) const { return std::min(vector * kLanes<Real>, count - lanes()); }
  bool are_whole() const { return times == over && count >= kLanes<Real>; }

  template <class T>
  [[gnu::noinline]] Vec<T> gather(const T* pixel, int first) const {
    if (times == over) return load(pixel + first, lanes());
    Real values[kLanes<T>] = {};
    for (int k = 0; k < lanes(); ++k) values[k] = pixel[(first + k) * times / over];
    return load(values);
  }
};

// Some rows of one image's results, for some vectors of channels.
template <class Real>
struct PixelWork {
  const void* source;  // with none, there are no taps
  void* results;       // for the filters' gradients, dy
  Range rows, vectors;
  Vec<Real>* table;  // for each of those vectors, `per_vector` entries: its taps and then its bias
  int64_t per_vector;
  Lookahead next_source, next_results;
};

// How results are stored, where that is more than a copy.
struct Finish {
  Activation activation = Activation::None;
  bool add = false;
};

// The first `repeated` lanes overlap the vector before, and must not be added again.
template <class T>
[[gnu::noinline]] void finish_block(const Vec<T>* sums, T* to, int64_t step, int count, int lanes,
                                    int repeated, Finish finish) {
  for (int k = 0; k < count; ++k) {
    Vec<T> value = activated(finish.activation, sums[k]);
    if (finish.add)
      value = load(to + k * step, lanes) + (first_lanes<Vec<T>>(repeated) ? Vec<T>{} : value);
    store(to + k * step, value, lanes);
  }
}

template <class T, class F, bool kWhole>
class PixelLoops {
  using V = Vec<T>;
  using Real = Wide<T>;

 public:
  static void convolve(const TapRows& down, const Blocks& across, Channels<Real> channels,
                       PixelWork<Real>& work, Finish finish) {
    const bool is_plain = kWhole && !finish.add && finish.activation == Activation::None;
    const int64_t step = int64_t{across.result_step} * channels.count, bias = work.per_vector - 1;
    for_each_block(
        down, across, channels, work,
        [&](T* to, int count, int vector, V* entries, auto for_each_run) OPREGISTRY_INLINED {
          V sums[kBlock];
#pragma GCC unroll 8
          for (V& sum : sums) sum = entries[bias];
          for_each_run([&](const V* taps, auto for_each_product) OPREGISTRY_INLINED {
            V weights[F::kTaps];
#pragma GCC unroll 8
            for (int t = 0; t < F::kTaps; ++t) weights[t] = taps[t];
            for_each_product([&](V value, int t, int k) { sums[k] += weights[t] * value; });
          });
          if (is_plain) {
#pragma GCC unroll 8
            for (int k = 0; k < kBlock; ++k, to += step) {
              store(to, sums[k]);
              if (k + 1 == count) break;
            }
            return;
          }
          V spilled[kBlock];
#pragma GCC unroll 8
          for (int k = 0; k < kBlock; ++k) spilled[k] = sums[k];
          finish_block(spilled, to, step, count, channels.lanes(),
                       vector * kLanes<T> - channels.first(vector), finish);
        });
  }

  // Adds the products of x and dy to the table.
  static void correlate(const TapRows& down, const Blocks& across, Channels<Real> channels,
                        PixelWork<Real>& work) {
    const Channels<Real> of_dy = {channels.count, 1, 1};
    const int64_t step = int64_t{across.result_step} * channels.count, bias = work.per_vector - 1;
    for_each_block(
        down, across, channels, work,
        [&](const T* dy, int count, int, V* entries, auto for_each_run) OPREGISTRY_INLINED {
          V gradients[kBlock], total = {};
#pragma GCC unroll 8
          for (int k = 0; k < kBlock; ++k)
            total += gradients[k] = k >= count ? V{}
                                    : kWhole   ? load(dy + k * step)
                                               : of_dy.gather(dy + k * step, 0);
          entries[bias] += total;
          for_each_run([&](V* taps, auto for_each_product) OPREGISTRY_INLINED {
            V sums[F::kTaps] = {};
            for_each_product([&](V value, int t, int k) { sums[t] += gradients[k] * value; });
#pragma GCC unroll 8
            for (int t = 0; t < F::kTaps; ++t) taps[t] += sums[t];
          });
        });
  }

 private:
  // Calls body(first result, pixels, vector, its entries, for_each_run) for each vector of each
  // block. The last calls its argument with (the run's entries, for_each_product).
  template <class Body>
  OPREGISTRY_INLINE static void for_each_block(const TapRows& down, const Blocks& across,
                                               Channels<Real> channels, PixelWork<Real>& shared,
                                               Body body) {
    constexpr int kBlockBytes = kBlock * kLanes<T> * sizeof(T);
    PixelWork<Real> work = shared;
    const T* source = static_cast<const T*>(work.source);
    const int64_t depth = kWhole ? channels.count : channels.count * channels.times / channels.over;
    const int64_t step = depth * (F::kTaps > 1 ? across.spacing : across.source_step),
                  source_step = down.source_step, tap_step = down.tap_step;
    const int runs = F::kGeneral ? across.runs : 1, filters = kWhole ? 1 : channels.times;
    for (int index = work.rows.begin; index < work.rows.end; ++index) {
      const TapRows::Row row = down.of_result[index];
      const int64_t first_tap = row.first_tap + across.first_tap, tap_rows = source ? row.count : 0;
      const unsigned* all_present = across.present.data();
      for (int first = 0; first < across.results; first += kBlock, all_present += runs) {
        const int count = std::min(across.results - first, kBlock);
        const unsigned present = F::kGeneral ? 0 : *all_present;
        const int64_t corner = row.source + (across.offset + first * across.source_step) * depth,
                      column = across.first_result + first * across.result_step;
        T* pixel =
            static_cast<T*>(work.results) + index * down.result_width + column * channels.count;
        V* entries = work.table;
        for (int vector = work.vectors.begin; vector < work.vectors.end;
             ++vector, entries += work.per_vector) {
          work.next_source.template tick<kBlockBytes * F::kStep * F::kStep>();
          work.next_results.template tick<kBlockBytes>();
          const int channel = kWhole ? std::min(vector * kLanes<T>, channels.count - kLanes<T>)
                                     : channels.first(vector);
          const auto read = [&](int64_t at) OPREGISTRY_INLINED {
            return kWhole ? load(source + at) : channels.gather(source + at, channel);
          };
          body(pixel + channel, count, vector, entries, [&](auto on_run) OPREGISTRY_INLINED {
            int64_t at = corner + (kWhole ? channel : 0), tap = first_tap;
            for (int64_t i = 0; i < tap_rows; ++i, at += source_step, tap += tap_step) {
              for (int m = 0; m < filters; ++m) {
                for (int run = 0; run < runs; ++run) {
                  on_run(entries + tap + m * down.taps + run, [&](auto product) OPREGISTRY_INLINED {
                    F::for_each_product(F::kGeneral ? all_present[run] : present,
                                        at + m + run * across.spacing * depth, step, read, product);
                  });
                }
              }
            }
          });
        }
      }
    }
    shared.next_source = work.next_source, shared.next_results = work.next_results;
  }
};

}  // namespace
}  // namespace opregistry::kernels::depthwise
