// The inner loops for channels first. A vector runs along a row, and a block runs down the rows.
#pragma once

#include "kernels/depthwise/operands.h"

namespace opregistry::kernels::depthwise {
namespace {

// The columns' taps, with their lanes as masks.
template <class Real>
struct MaskedColumns : Columns {
  using Mask = Bits<Vec<Real>>;
  struct MaskedTap {
    Mask mask;
    int64_t offset, number;
  };

  MaskedColumns(const Depthwise::Axis& axis, Pass pass)
      : Columns(axis, pass, kLanes<Real>), masked_taps(taps.size()) {
    Mask bit_of_lane;
    for (int lane = 0; lane < kLanes<Real>; ++lane) bit_of_lane[lane] = 1u << lane;
    for (size_t i = 0; i < taps.size(); ++i)
      masked_taps[i] = {bit_cast<Mask>((bit_of_lane & taps[i].lanes) != 0), taps[i].offset,
                        taps[i].number};
  }

  std::vector<MaskedTap> masked_taps;
};

// One band of one plane.
template <class Real>
struct PlaneWork {
  Range blocks;
  Window<const Real> source;
  Window<Real> results;  // for the filter's gradient, dy
  Lookahead next_source, next_results;
};

template <class Real>
[[gnu::noinline]] void store_narrow_rows(const Real* from, int from_step, Real* to, int64_t step,
                                         int rows, int width) {
  for (int k = 0; k < rows; ++k) store(to + k * step, load(from + k * from_step), width);
}

template <class Real, class F, Reading kReading>
class PlaneLoops {
  using V = Vec<Real>;
  using Across = MaskedColumns<Real>;
  using Tap = typename Across::MaskedTap;
  static constexpr int kCount = kLanes<Real>;
  static constexpr bool kPaired = kReading == Reading::Paired,
                        kDoubled = kReading == Reading::Doubled,
                        kGathered = kReading == Reading::Gathered;

 public:
  // Only the general form takes weights that are not finite: the others multiply them by the zeros
  // of masked lanes.
  static void convolve(const Blocks& down, const Across& across, PlaneWork<Real>& work,
                       const Real* filter, int filter_width, Real bias) {
    const int64_t tap_step = down.tap_step * filter_width,
                  step = int64_t{down.result_step} * across.results;
    const int width = std::min(across.results, across.per_vector);
    filter += down.first_tap * filter_width;
    for_each_block(
        down, across, work, [&](Real* to, int rows, auto for_each_run) OPREGISTRY_INLINED {
          V sums[kBlock];
#pragma GCC unroll 8
          for (V& sum : sums) sum = splat<V>(kPaired ? 0 : bias);
          for_each_run([&](const Tap& tap, int run, auto for_each_product) OPREGISTRY_INLINED {
            const Bits<V> mask = tap.mask;
            V weights[F::kTaps];
#pragma GCC unroll 8
            for (int t = 0; t < F::kTaps; ++t)
              weights[t] = weight_at(filter + tap.number + (run + t) * tap_step);
            if constexpr (F::kGeneral) weights[0] = masked(weights[0], mask);
            for_each_product([&](V value) { return masked(value, mask); },
                             [&](V value, int t, int k) { sums[k] += weights[t] * value; });
          });
          if constexpr (kPaired) add_pairs(sums, bias);
          store_block(sums, to, step, rows, width);
        });
  }

  // Adds the products of x and dy to the totals, which go column by column of the filter.
  static void correlate(const Blocks& down, const Across& across, PlaneWork<Real>& work,
                        V* totals) {
    const int64_t step = int64_t{down.result_step} * across.results,
                  filter_height = F::kGeneral ? down.taps : F::kTaps;
    for_each_block(
        down, across, work, [&](const Real* dy, int rows, auto for_each_run) OPREGISTRY_INLINED {
          V gradients[kBlock];
#pragma GCC unroll 8
          for (int k = 0; k < kBlock; ++k)
            gradients[k] = k >= rows ? V{}
                           : kPaired ? load_doubled(dy + k * step)
                                     : load(dy + k * step);
          for_each_run([&](const Tap& tap, int run, auto for_each_product) OPREGISTRY_INLINED {
            V sums[F::kTaps] = {};
            for_each_product([](V value) { return value; },
                             [&](V value, int t, int k) { sums[t] += gradients[k] * value; });
            const Bits<V> mask = tap.mask;
            V* to = totals + tap.number * filter_height + run;
#pragma GCC unroll 8
            for (int t = 0; t < F::kTaps; ++t) to[t] += masked(sums[t], mask);
          });
        });
  }

 private:
  // Calls body(first result, rows, for_each_run) for each vector of each block. The last calls its
  // argument with (column's tap, run, for_each_product), and that takes (prepare, product).
  template <class Body>
  OPREGISTRY_INLINE static void for_each_block(const Blocks& down, const Across& across,
                                               PlaneWork<Real>& work, Body body) {
    const Real* source = work.source.data;
    const Tap* taps = across.masked_taps.data();
    const int64_t width = across.sources,
                  step = width * (F::kTaps > 1 ? down.spacing : down.source_step);
    const int runs = F::kGeneral ? down.runs : 1;
    Lookahead next_source = work.next_source, next_results = work.next_results;
    for (int block = work.blocks.begin; block < std::min(work.blocks.end, down.count); ++block) {
      const int first = block * kBlock, rows = std::min(down.results - first, kBlock);
      const int64_t top = work.source.origin + (down.offset + first * down.source_step) * width,
                    row = down.first_result + first * down.result_step;
      Real* results = work.results.data + (work.results.origin + row * across.results);
      const unsigned *all_present = down.present.data() + int64_t{block} * runs,
                     present = F::kGeneral ? 0 : *all_present;
      for (const Columns::Vector& vector : across.vectors) {
        next_source.tick<kBlock * F::kStep * sizeof(V) / (kDoubled ? 4 : 1)>();
        next_results.tick<kBlock * sizeof(V) / (kPaired ? 2 : 1)>();
        body(results + vector.result, rows, [&](auto on_run) OPREGISTRY_INLINED {
          const int64_t left = top + vector.source;
          for (const Tap *tap = taps + vector.first_tap, *end = taps + vector.end_tap; tap < end;
               ++tap) {
            int columns[kCount];
            for (int k = 0; kGathered && k < kCount; ++k)
              columns[k] = tap->mask[k] ? across.gathered(vector.source + tap->offset, k) : 0;
            for (int run = 0; run < runs; ++run) {
              on_run(*tap, run, [&](auto prepare, auto product) OPREGISTRY_INLINED {
                const auto read_at = [&](int64_t at) OPREGISTRY_INLINED {
                  return prepare(read(source + at, columns));
                };
                F::for_each_product(
                    F::kGeneral ? all_present[run] : present,
                    (kGathered ? top : left + tap->offset) + run * down.spacing * width, step,
                    read_at, product);
              });
            }
          }
        });
      }
    }
    work.next_source = next_source, work.next_results = next_results;
  }

  OPREGISTRY_INLINE static V read(const Real* from, const int* columns) {
    if constexpr (kGathered) return gather(from, columns);
    else return kDoubled ? load_doubled(from) : load(from);
  }

  [[gnu::noinline]] static V gather(const Real* row, const int* columns) {
    V value = {};
#pragma GCC unroll 16
    for (int k = 0; k < kCount; ++k) value[k] = row[columns[k]];
    return value;
  }

  OPREGISTRY_INLINE static V masked(V value, Bits<V> mask) {
    return bit_cast<V>(bit_cast<Bits<V>>(value) & mask);
  }

  OPREGISTRY_INLINE static V weight_at(const Real* from) {
    if constexpr (!kPaired && !kDoubled) return splat<V>(*from);
    else if constexpr (sizeof(Real) == 4)
      return bit_cast<V>(Bits<Floats64>{} + read_as<uint64_t>(from));
    else
      return pick_lanes(splat<V>(from[0]), splat<V>(from[1]),
                        [](size_t i) { return i % 2 * kCount; });
  }

  // Each even vector comes to hold its own results and then those of the next.
  OPREGISTRY_INLINE static void add_pairs(V (&sums)[kBlock], Real bias) {
#pragma GCC unroll 8
    for (int k = 0; k < kBlock; k += 2) {
      const V a = sums[k], b = sums[k + 1];
      sums[k] = pick_lanes(a, b, [](size_t i) { return 2 * i; }) +
                pick_lanes(a, b, [](size_t i) { return 2 * i + 1; }) + bias;
    }
  }

  OPREGISTRY_INLINE static void store_block(V (&sums)[kBlock], Real* to, int64_t step, int rows,
                                            int width) {
    constexpr int kWidth = kPaired ? kCount / 2 : kCount;
    if (__builtin_expect(width == kWidth, true)) {
#pragma GCC unroll 8
      for (int k = 0; k < kBlock; ++k) {
        if constexpr (kPaired)
          std::memcpy(to, reinterpret_cast<Real*>(&sums[k & ~1]) + k % 2 * kWidth, sizeof(V) / 2);
        else store(to, sums[k]);
        if (k + 1 == rows) break;
        to += step;
      }
      return;
    }
    Real spilled[(kBlock + 1) * kWidth];
#pragma GCC unroll 8
    for (int k = 0; k < kBlock; k += kCount / kWidth) store(spilled + k * kWidth, sums[k]);
    store_narrow_rows(spilled, kWidth, to, step, rows, width);
  }
};

}  // namespace
}  // namespace opregistry::kernels::depthwise
