// Both passes on the CPU for channels last. Pixels are read where they lie, in the order of memory.
#pragma once

#include "kernels/depthwise/filter_sums.h"
#include "kernels/depthwise/pixel_loops.h"

namespace opregistry::kernels::depthwise {
namespace {

// One pass over an image, with the loops that suit it.
template <class Real>
class PixelPass {
  using V = Vec<Real>;
  static constexpr int kCount = kLanes<Real>;

 public:
  [[gnu::noinline]] PixelPass(const Depthwise& p, Pass pass)
      : channels(pass == Pass::DataGradient ? Channels<Real>{p.channels, p.multiplier, 1}
                                            : Channels<Real>{p.filters(), 1, p.multiplier}),
        per_vector(int64_t{channels.times} * p.taps() + 1),
        down_(p, pass) {
    std::vector<Phase> phases = phases_of(p.columns, pass);
    places_ = sort_taps(phases, p, channels.times);
    int64_t ticks = 0;
    for (const Phase& phase : phases) {
      const Loops loops = loops_for(phase, p.dtype);
      ticks += phases_.emplace_back(Blocks(phase, loops.taps_per_run), loops).first.count *
               int64_t{channels.vectors()};
    }
    source_per_row_ = down_.source_size / std::max(rows(), 1);
    source_pace = source_per_row_ / std::max<int64_t>(ticks, 1),
    result_pace = down_.result_width / std::max<int64_t>(ticks, 1);
  }

  int rows() const { return down_.of_result.size(); }

  // The weights, and the biases or else zeros, for the vectors of `all`.
  [[gnu::noinline]] V* table(const Cpu& cpu, Channels<Real> all, const Real* weights,
                             const Real* biases) const {
    V* table = ScratchSlices<V>(cpu, 1, all.vectors() * per_vector)[0];
    const int64_t count = per_vector - 1;
    for (int vector = 0; vector < all.vectors(); ++vector) {
      const Real* from = weights + all.first(vector) * count;
      V* to = table + vector * per_vector;
      for (int64_t first = 0; first < count; first += kCount) {
        V square[kCount];
#pragma GCC unroll 16
        for (int k = 0; k < kCount; ++k)
          square[k] = k < all.count ? load(from + k * count + first) : V{};
        transpose(square);
#pragma GCC unroll 16
        for (int k = 0; k < kCount; ++k) {
          if (first + k < count) to[places_[first + k]] = square[k];
        }
      }
      to[count] = biases ? load(biases + all.first(vector), all.lanes()) : V{};
    }
    return table;
  }

  // Calls body(work) for all channels of these rows. Phases take turns on a few rows at a time,
  // which stay in the cache.
  template <class Body>
  void for_each_work(const Elements<Real>& source, const Elements<Real>& results, int64_t image,
                     Range rows, V* table, Body body) const {
    const int end = std::min(rows.end, this->rows()),
              at_once = phases_.size() == 1 ? end : 2048 / (down_.result_width + 1) + 1;
    for (int row = rows.begin; row < end; row += at_once)
      body(work(source, results, image, {row, std::min(row + at_once, end)}, table));
  }

  void convolve(PixelWork<Real> work, Finish finish) const {
    for (const auto& [across, loops] : phases_)
      loops.convolve(down_, across, channels, work, finish);
  }
  void correlate(PixelWork<Real> work) const {
    for (const auto& [across, loops] : phases_) loops.correlate(down_, across, channels, work);
  }

  const Channels<Real> channels;
  const int64_t per_vector;
  int64_t source_pace, result_pace;  // the elements that each block should fetch

 private:
  struct Loops {
    int taps_per_run;
    void (*convolve)(const TapRows&, const Blocks&, Channels<Real>, PixelWork<Real>&, Finish);
    void (*correlate)(const TapRows&, const Blocks&, Channels<Real>, PixelWork<Real>&);
  };

  template <class T, bool kWhole, class F>
  static Loops loops_of(F) {
    return {F::kTaps, PixelLoops<T, F, kWhole>::convolve, PixelLoops<T, F, kWhole>::correlate};
  }

  template <class T>
  Loops choose(const Phase& phase) const {
    if (!channels.are_whole()) return loops_of<T, false>(GeneralForm{});
    Loops loops = loops_of<T, true>(GeneralForm{});
    if constexpr (kHasForms<T>) {
      const auto take = [&](auto form) { loops = loops_of<T, true>(form); };
      if (!visit_form<1, 1, 2, 3, 4, 5, 7>(phase, take)) visit_form<2, 3, 5, 7>(phase, take);
    }
    return loops;
  }

  Loops loops_for(const Phase& phase, DType dtype) const {
    if constexpr (std::is_same_v<Real, float>) {
      if (dtype == DType::Float16) return choose<Half>(phase);
      if (dtype == DType::BFloat16) return choose<BFloat16>(phase);
    }
    return choose<Real>(phase);
  }

  // It fetches the rows that come next.
  PixelWork<Real> work(const Elements<Real>& source, const Elements<Real>& results, int64_t image,
                       Range rows, V* table) const {
    const int64_t from = image * down_.source_size, to = image * this->rows() * down_.result_width;
    const int64_t ahead = phases_.size() > 1 ? rows.size() * down_.result_width
                                             : std::min(down_.result_width, kFarthestFetch);
    return {source.at(from),
            results.at(to),
            rows,
            {0, channels.vectors()},
            table,
            per_vector,
            source.lookahead(from + down_.lead + rows.begin * source_per_row_ + kNearestFetch,
                             source_pace),
            results.lookahead(to + rows.begin * down_.result_width + ahead + kNearestFetch,
                              result_pace)};
  }

  const TapRows down_;
  std::vector<std::pair<Blocks, Loops>> phases_;
  std::vector<int> places_;
  int64_t source_per_row_;
};

// A task is a row of y.
template <class Real>
void pixels_forward(const Cpu& cpu, const Depthwise& p, const Operands<Real>& o) {
  const PixelPass<Real> pass(p, Pass::Forward);
  Vec<Real>* table = pass.table(cpu, pass.channels, o.weights, o.biases);
  const int64_t cost = int64_t{p.columns.out} * p.filters() * (p.taps() / 4 + 1);
  cpu.parallel_for(p.batch * p.rows.out, cost, [&](int64_t begin, int64_t end, int) {
    for_each_image(begin, end, p.rows.out, [&](int64_t image, Range rows) {
      pass.for_each_work(o.x, o.y, image, rows, table,
                         [&](PixelWork<Real> work) { pass.convolve(work, {p.activation}); });
    });
  });
}

// One pass gives all three gradients. A task is a part of the batch, and a part is a run of steps.
// A step is a row of dy and a stride's worth of rows of dx.
template <class Real>
void pixels_backward(const Cpu& cpu, const Depthwise& p, const Operands<Real>& o) {
  using V = Vec<Real>;
  const PixelPass<Real> data(p, Pass::DataGradient), filters(p, Pass::FilterGradient);
  V* table = o.dx ? data.table(cpu, data.channels, o.weights, nullptr) : nullptr;
  const int stride = p.rows.stride, per_image = std::max(p.rows.out, ceil_div(p.rows.in, stride));
  const Parts parts(p, p.batch * per_image, int64_t{stride} * p.columns.in, 1);
  const FilterSums<Real> sums(cpu, p, parts.count, kLanes<Real>);
  const auto write_dx = [&](PixelWork<Real> work) {
    data.convolve(work, {Activation::None, p.dx.add});
  };
  const int64_t cost = parts.most_items * p.columns.out * p.filters() * (p.taps() / 2 + 1);
  cpu.parallel_for(parts.count, cost, [&](int64_t begin, int64_t end, int) {
    for (int64_t part = begin; part < end; ++part) {
      V* totals = reinterpret_cast<V*>(sums.at(part, 0));
      if (totals) std::fill_n(totals, filters.channels.vectors() * filters.per_vector, V{});
      // Taking turns row by row, the two would push each other's rows out of the cache.
      for_each_image(
          parts.first_of(part), parts.first_of(part + 1), per_image,
          [&](int64_t image, Range steps) {
            if (table)
              data.for_each_work(o.y, o.dx, image, {steps.begin * stride, steps.end * stride},
                                 table, write_dx);
            if (!totals) return;
            filters.for_each_work(o.x, o.y, image, steps, totals, [&](PixelWork<Real> work) {
              if (!o.dw) work.source = nullptr;
              filters.correlate(work);
            });
          });
    }
  });
  sums.store_gradients(cpu, o);
}

}  // namespace
}  // namespace opregistry::kernels::depthwise
