// Both passes on the CPU for channels first. Planes are read where they lie, in the order of
// memory.
#pragma once

#include "kernels/depthwise/filter_sums.h"
#include "kernels/depthwise/plane_loops.h"

namespace opregistry::kernels::depthwise {
namespace {

// One pass over a plane, with the loops that suit it.
template <class Real>
class PlanePass {
  using Across = MaskedColumns<Real>;

 public:
  PlanePass(const Depthwise& p, Pass pass, bool weights_are_finite)
      : across(p.columns, pass), bands(bands_of(p, pass, across)), filter_width_(p.columns.kernel) {
    for (const Phase& phase : phases_of(p.rows, pass)) {
      const Loops loops = loops_for(phase, weights_are_finite);
      phases_.emplace_back(Blocks(phase, loops.taps_per_run), loops);
    }
    for (const Band& band : bands)
      largest_ = std::max({largest_, band.source.count, band.results.count});
  }

  // For any band's source or results.
  int64_t buffer_size() const { return Elements<Real>::buffer_size(largest_); }

  // Of the planes that begin at these elements. The results go `to` the tensor or a buffer.
  static PlaneWork<Real> work(const Band& band, const Elements<Real>& source, int64_t source_plane,
                              const Elements<Real>& results, int64_t result_plane, Window<Real> to,
                              Real* buffer) {
    return {band.blocks,
            source.readable(source_plane, band.source.first, band.source.count, buffer), to,
            source.lookahead(source_plane + band.source.ahead, band.source.pace),
            results.lookahead(result_plane + band.results.ahead, band.results.pace)};
  }

  void convolve(PlaneWork<Real> work, const Real* filter, Real bias) const {
    for (const auto& [down, loops] : phases_)
      loops.convolve(down, across, work, filter, filter_width_, bias);
  }
  void correlate(PlaneWork<Real> work, Vec<Real>* totals) const {
    for (const auto& [down, loops] : phases_) loops.correlate(down, across, work, totals);
  }

  const Across across;
  const std::vector<Band> bands;

 private:
  struct Loops {
    int taps_per_run;
    void (*convolve)(const Blocks&, const Across&, PlaneWork<Real>&, const Real*, int, Real);
    void (*correlate)(const Blocks&, const Across&, PlaneWork<Real>&, Vec<Real>*);
  };

  template <Reading kReading, int S = 1, int... K>
  static Loops choose(const Phase& phase, bool may_be_tuned) {
    Loops loops;
    const auto take = [&](auto form) {
      using Chosen = PlaneLoops<Real, decltype(form), kReading>;
      loops = {form.kTaps, Chosen::convolve, nullptr};
      if constexpr (kReading != Reading::Doubled) loops.correlate = Chosen::correlate;
    };
    take(GeneralForm{});
    if constexpr (kHasForms<Real> && sizeof...(K) > 0) {
      if (may_be_tuned) visit_form<S, K...>(phase, take);
    }
    return loops;
  }

  Loops loops_for(const Phase& phase, bool weights_are_finite) const {
    switch (across.reading) {
      case Reading::Plain: return choose<Reading::Plain, 1, 3, 5, 7>(phase, weights_are_finite);
      case Reading::Paired: return choose<Reading::Paired, 2, 3, 5, 7>(phase, weights_are_finite);
      case Reading::Doubled:
        return choose<Reading::Doubled, 1, 1, 2, 3, 4>(phase, weights_are_finite);
      default: return choose<Reading::Gathered>(phase, weights_are_finite);
    }
  }

  const int filter_width_;
  int64_t largest_ = 0;
  std::vector<std::pair<Blocks, Loops>> phases_;
};

// A task is a band of one plane of y.
template <class Real>
void planes_forward(const Cpu& cpu, const Depthwise& p, const Operands<Real>& o) {
  const PlanePass<Real> pass(p, Pass::Forward, o.weights_are_finite());
  const int bands = pass.bands.size();
  const int64_t tasks = p.batch * p.filters() * bands,
                cost = pass.bands[0].results.count * (p.taps() / 4 + 1);
  const ScratchSlices<Real> space(cpu, cpu.workers(tasks, cost), 2 * pass.buffer_size());
  cpu.parallel_for(tasks, cost, [&](int64_t begin, int64_t end, int worker) {
    Real *buffer = space[worker], *sums = buffer + pass.buffer_size(), *y = o.y.in_place();
    const int64_t first_plane = begin / bands;
    int64_t x_plane = first_plane / p.multiplier * o.in_size, y_plane = first_plane * o.out_size;
    int index = begin % bands, filter = first_plane % p.filters(), m = filter % p.multiplier;
    for (int64_t task = begin; task < end; ++task) {
      const Band& band = pass.bands[index];
      const int64_t first = y_plane + band.results.first;
      const Window<Real> to =
          y ? Window<Real>{y, y_plane} : Window<Real>{sums, -band.results.first};
      pass.convolve(pass.work(band, o.x, x_plane, o.y, y_plane, to, buffer),
                    o.weights + int64_t{filter} * p.taps(), o.biases[filter]);
      if (!y || p.activation != Activation::None)
        o.y.write(first, band.results.count, y ? y + first : sums, p.activation);
      if (++index < bands) continue;
      index = 0, y_plane += o.out_size;
      if (++m == p.multiplier) m = 0, x_plane += o.in_size;
      if (++filter == p.filters()) filter = 0;
    }
  });
}

// One pass gives all three gradients. A task is a chunk of the channels in one part of the batch,
// and a part is a run of bands, counted over all images.
template <class Real>
class PlanesBackward {
  using V = Vec<Real>;
  static constexpr int kCount = kLanes<Real>;

 public:
  PlanesBackward(const Depthwise& p, const Operands<Real>& operands)
      : p_(p),
        o_(operands),
        data_(p, Pass::DataGradient, operands.weights_are_finite()),
        filters_(p, Pass::FilterGradient, true),
        bands_(data_.bands.size()),
        buffer_size_(std::max(data_.buffer_size(), filters_.buffer_size())),
        per_filter_(p.taps() + 1) {}

  void run(const Cpu& cpu) const {
    // A chunk is a long stretch of memory, unless that leaves too few tasks.
    const int64_t band_size = o_.in_size / bands_,
                  longest = std::clamp<int64_t>(16384 / (o_.in_size + 1), 1, 64);
    // A sum is a whole vector here, so it takes more pixels to outweigh it.
    const Parts parts(p_, p_.batch * bands_, band_size / 4,
                      ceil_div<int64_t>(p_.channels, longest));
    const int64_t chunk = std::clamp<int64_t>(parts.count * p_.channels / 32, 1, longest);
    const int64_t chunks = ceil_div<int64_t>(p_.channels, chunk), tasks = parts.count * chunks,
                  cost = parts.most_items * chunk * band_size * (p_.taps() / 2 + 1);
    const int64_t totals_size = round_up(chunk * p_.multiplier * per_filter_, kCount);
    const FilterSums<Real> sums(cpu, p_, parts.count, 1);
    const ScratchSlices<Real> space(cpu, cpu.workers(tasks, cost),
                                    totals_size * kCount + 3 * buffer_size_);
    cpu.parallel_for(tasks, cost, [&](int64_t begin, int64_t end, int worker) {
      V* totals = reinterpret_cast<V*>(space[worker]);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t part = task / chunks, index = task % chunks;
        const Range channels = {int(index * p_.channels / chunks),
                                int((index + 1) * p_.channels / chunks)};
        std::fill_n(totals, totals_size, V{});
        for_each_image(parts.first_of(part), parts.first_of(part + 1), bands_,
                       [&](int64_t image, Range bands) {
                         run_bands(image, channels, bands, totals,
                                   space[worker] + totals_size * kCount);
                       });
        if (Real* to = sums.at(part, channels.begin * p_.multiplier))
          add_lanes(totals, channels.size() * p_.multiplier, to);
      }
    });
    sums.store_gradients(cpu, o_);
  }

 private:
  void run_bands(int64_t image, Range channels, Range bands, V* totals, Real* buffers) const {
    for (int channel = channels.begin; channel < channels.end;
         ++channel, totals += p_.multiplier * per_filter_) {
      const int64_t plane = image * p_.channels + channel;
      for (int band = bands.begin; band < bands.end; ++band) {
        for (int m = 0; m < p_.multiplier && p_.wants_filter_gradients(); ++m)
          add_to_totals(plane, m, filters_.bands[band], totals + m * per_filter_, buffers);
        if (o_.dx) write_data_gradient(plane, channel, data_.bands[band], buffers);
      }
    }
  }

  int64_t dy_plane(int64_t plane, int m) const { return (plane * p_.multiplier + m) * o_.out_size; }

  void add_to_totals(int64_t plane, int m, const Band& band, V* totals, Real* buffers) const {
    const Window<const Real> dy =
        o_.y.readable(dy_plane(plane, m), band.results.first, band.results.count, buffers);
    if (o_.dw) {
      filters_.correlate(
          filters_.work(band, o_.x, plane * o_.in_size, o_.y, dy_plane(plane, m),
                        {const_cast<Real*>(dy.data), dy.origin}, buffers + buffer_size_),
          totals);
    }
    if (!o_.db) return;
    const Real* rows = dy.data + (dy.origin + band.results.first);
    V total = {};
    for_each_vector<Real>(0, band.results.count,
                          [&](int64_t at, auto lanes) { total += load(rows + at, lanes); });
    totals[p_.taps()] += total;
  }

  void write_data_gradient(int64_t plane, int channel, const Band& band, Real* buffers) const {
    const int64_t dx_plane = plane * o_.in_size, first = band.results.first,
                  count = band.results.count;
    const bool in_place = o_.dx.in_place() && p_.multiplier == 1 && !p_.dx.add;
    Real *sums = buffers + buffer_size_, *addends = sums + buffer_size_;
    if (p_.dx.add) o_.dx.read(dx_plane + first, count, sums);
    for (int m = 0; m < p_.multiplier && count > 0; ++m) {
      const bool adds = m > 0 || p_.dx.add;
      const Window<Real> to = in_place ? Window<Real>{o_.dx.in_place(), dx_plane}
                                       : Window<Real>{adds ? addends : sums, -first};
      data_.convolve(data_.work(band, o_.y, dy_plane(plane, m), o_.dx, dx_plane, to, buffers),
                     o_.weights + (int64_t{channel} * p_.multiplier + m) * p_.taps(), 0);
      for (int64_t at = 0; adds && at < count; at += kCount)
        store(sums + at, load(sums + at) + load(addends + at));
    }
    if (!in_place) o_.dx.write(dx_plane + first, count, sums);
  }

  // The totals go column by column. Where taps are paired, the odd lanes belong to the next column.
  void add_lanes(V* totals, int filters, Real* to) const {
    // First each vector shrinks, in place, to the sums of its even lanes and of its odd ones.
    Real* pairs = reinterpret_cast<Real*>(totals);
    for (int64_t first = 0; first < filters * per_filter_; first += kCount) {
      V square[kCount];
#pragma GCC unroll 16
      for (int k = 0; k < kCount; ++k) square[k] = totals[first + k];
      transpose(square);
#pragma GCC unroll 16
      for (int k = kCount - 1; k > 1; --k) square[k - 2] += square[k];
      store(pairs + 2 * first, zip<1, kCount, 0>(square[0], square[1]));
      store(pairs + 2 * first + kCount, zip<1, kCount, 1>(square[0], square[1]));
    }
    const int height = p_.rows.kernel, width = p_.columns.kernel;
    const bool is_paired = filters_.across.reading == Reading::Paired;
    for (int filter = 0; filter < filters; ++filter, pairs += 2 * per_filter_) {
      for (int i = 0; i < height; ++i) {
        for (int j = 0; j < width; ++j) {
          const Real* pair = pairs + 2 * ((is_paired ? j & ~1 : j) * height + i);
          *to++ = is_paired ? pair[j % 2] : pair[0] + pair[1];
        }
      }
      *to++ = pairs[2 * p_.taps()] + pairs[2 * p_.taps() + 1];
    }
  }

  const Depthwise& p_;
  const Operands<Real>& o_;
  const PlanePass<Real> data_, filters_;
  const int bands_;
  const int64_t buffer_size_, per_filter_;
};

}  // namespace
}  // namespace opregistry::kernels::depthwise
