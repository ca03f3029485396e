#include "kernels/depthwise/cpu_plan.h"

#include <climits>

namespace opregistry::kernels::depthwise {
namespace {

std::vector<Phase> phases_of_stride(const Depthwise::Axis& axis) {
  std::vector<Phase> phases;
  for (int first = 0; first < std::min(axis.stride, axis.in); ++first) {
    Phase phase = {
        ceil_div(axis.in - first, axis.stride), first, axis.stride, axis.out, 0, 1, 1, 0, 0, 0};
    for (int tap = axis.kernel - 1; tap >= 0; --tap) {
      const int distance = first + axis.pad - tap * axis.dilation, offset = distance / axis.stride;
      if (distance % axis.stride) continue;
      if (phase.taps == 0) phase.first_tap = tap, phase.offset = offset;
      if (phase.taps == 1)
        phase.tap_step = tap - phase.first_tap, phase.spacing = offset - phase.offset;
      ++phase.taps;
    }
    phases.push_back(phase);
  }
  return phases;
}

int phases_of_dilation(const Depthwise::Axis& axis) {
  const bool fill_blocks = std::min(axis.in, axis.out) >= axis.dilation * kBlock / 2;
  return axis.stride == 1 && axis.kernel > 1 && fill_blocks ? axis.dilation : 1;
}

bool in_pairs(Reading reading) { return reading == Reading::Paired || reading == Reading::Doubled; }

// A bit for each lane of the vector that begins at `result` in which a tap meets a pixel.
unsigned meeting_lanes(const Depthwise::Axis& axis, Pass pass, const Columns& across, int lanes,
                       int result, int number) {
  unsigned bits = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    const int own = result + (across.reading == Reading::Paired ? lane / 2 : lane);
    const int tap = number + (in_pairs(across.reading) ? lane % 2 : 0);
    if (own >= across.results || tap < 0 || tap >= axis.kernel) continue;
    const int source = pass == Pass::DataGradient
                           ? reader_of(axis, own, tap)
                           : own * axis.stride - axis.pad + tap * axis.dilation;
    bits |= unsigned{source >= 0 && source < across.sources} << lane;
  }
  return bits;
}

void add_vector(Columns& across, const Depthwise::Axis& axis, Pass pass, int lanes, int result) {
  const bool backward = pass == Pass::DataGradient, doubled = across.reading == Reading::Doubled;
  const int origin = backward ? result + axis.pad : result * axis.stride - axis.pad;
  std::vector<Columns::Tap>& taps = across.taps;
  const int first = taps.size();
  for (int number = doubled ? -(origin % 2) : 0; number < axis.kernel;
       number += in_pairs(across.reading) ? 2 : 1) {
    const int offset =
        doubled ? -((number + 1) / 2) : (backward ? -number : number) * axis.dilation;
    if (const unsigned bits = meeting_lanes(axis, pass, across, lanes, result, number))
      taps.push_back({offset, number, bits});
  }
  Columns::Vector vector = {result, doubled ? (origin + 1) / 2 : origin, first,
                            static_cast<int>(taps.size())};
  const auto same = [](Columns::Tap a, Columns::Tap b) {
    return a.number == b.number && a.lanes == b.lanes;
  };
  const int before = across.vectors.empty() ? first : across.vectors.back().first_tap;
  if (std::equal(taps.begin() + before, taps.begin() + first, taps.begin() + first, taps.end(),
                 same)) {
    vector.first_tap = before, vector.end_tap = first;
    taps.resize(first);
  }
  across.vectors.push_back(vector);
}

// A band fetches as much as it is the first to touch, but a band's length further on.
void plan_fetches(std::vector<Band>& bands, BandRows Band::* member,
                  const std::vector<int64_t>& ticks) {
  const int64_t distance = std::max((bands[0].*member).count, kNearestFetch);
  int64_t touched = 0;
  for (size_t i = 0; i < bands.size(); ++i) {
    BandRows& rows = bands[i].*member;
    const int64_t fresh = std::max<int64_t>(rows.first + rows.count - touched, 0);
    rows.ahead = touched + distance, rows.pace = fresh / std::max<int64_t>(ticks[i], 1);
    touched += fresh;
  }
}

}  // namespace

std::vector<Phase> phases_of(const Depthwise::Axis& axis, Pass pass) {
  const std::vector<Phase> undivided =
      pass == Pass::DataGradient
          ? phases_of_stride(axis)
          : std::vector<Phase>{{axis.out, 0, 1, axis.in, -axis.pad, axis.stride, axis.dilation,
                                axis.kernel, 0, 1}};
  const int count = phases_of_dilation(axis);
  if (count == 1) return undivided;
  std::vector<Phase> phases(count, undivided[0]);
  for (int first = 0; first < count; ++first) {
    Phase& phase = phases[first];
    phase.results = ceil_div(phase.results - first, count), phase.first_result = first;
    phase.offset += first, phase.result_step = phase.source_step = count;
  }
  return phases;
}

Blocks::Blocks(const Phase& phase, int taps_per_run)
    : Phase(phase),
      count(ceil_div(results, kBlock)),
      runs(taps / taps_per_run),
      present(int64_t{count} * runs) {
  const int step = taps_per_run > 1 ? spacing : source_step;
  unsigned* bits = present.data();
  for (int first = 0; first < results; first += kBlock) {
    const int reads = (std::min(kBlock, results - first) - 1) * source_step / step + taps_per_run;
    for (int run = 0; run < runs; ++run, ++bits) {
      for (int i = 0, at = offset + first * source_step + run * spacing; i < reads; ++i, at += step)
        *bits |= unsigned{at >= 0 && at < sources} << i;
    }
  }
}

Reading reading_of(const Depthwise::Axis& axis, Pass pass) {
  if (axis.stride == 1) return Reading::Plain;
  if (axis.stride > 2 || axis.dilation > 1) return Reading::Gathered;
  return pass == Pass::DataGradient ? Reading::Doubled : Reading::Paired;
}

Columns::Columns(const Depthwise::Axis& axis, Pass pass, int lanes)
    : reading(reading_of(axis, pass)) {
  const bool backward = pass == Pass::DataGradient;
  results = backward ? axis.in : axis.out, sources = backward ? axis.out : axis.in;
  times = backward ? 1 : axis.stride, over = backward ? axis.stride : 1;
  per_vector = reading == Reading::Paired ? lanes / 2 : lanes;
  // A last vector that overlaps the one before is cheaper to store, but would be summed twice.
  const int last = pass == Pass::FilterGradient ? results : std::max(results - per_vector, 0);
  for (int next = 0; next < results; next += per_vector)
    add_vector(*this, axis, pass, lanes, std::min(next, last));
}

std::vector<Band> bands_of(const Depthwise& p, Pass pass, const Columns& across) {
  constexpr int64_t kBandSize = 1024;
  const int interleaved = phases_of_dilation(p.rows);
  const int64_t block_size = kBlock * p.rows.stride * interleaved * (p.columns.in + int64_t{1});
  const int blocks = std::max<int64_t>(kBandSize / block_size, 1);
  const int steps =
      std::max(p.rows.out, pass == Pass::Forward ? 0 : ceil_div(p.rows.in, p.rows.stride));
  const int positions = ceil_div(steps, interleaved);
  const std::vector<Phase> phases = phases_of(p.rows, pass);
  std::vector<Band> bands;
  std::vector<int64_t> ticks;
  for (int first = 0, done = 0; first < positions; first += blocks * kBlock) {
    int top = INT_MAX, bottom = 0, rows = 0;
    ticks.push_back(0);
    for (const Phase& phase : phases) {
      const int count = std::min(blocks * kBlock, phase.results - first);
      if (count <= 0) continue;
      const int from = phase.offset + first * phase.source_step,
                reach = (count - 1) * phase.source_step + (phase.taps - 1) * phase.spacing + 1;
      top = std::min(top, std::max(from, 0)),
      bottom = std::max(bottom, std::min(from + reach, phase.sources));
      rows += count, ticks.back() += ceil_div(count, kBlock) * across.vectors.size();
    }
    top = std::min(top, bottom);
    const int64_t source_width = across.sources, result_width = across.results;
    bands.push_back({{first / kBlock, first / kBlock + blocks},
                     {top * source_width, (bottom - top) * source_width, 0, 0},
                     {done * result_width, rows * result_width, 0, 0}});
    done += rows;
  }
  plan_fetches(bands, &Band::source, ticks);
  plan_fetches(bands, &Band::results, ticks);
  return bands;
}

TapRows::TapRows(const Depthwise& p, Pass pass) : taps(p.taps()) {
  const bool backward = pass == Pass::DataGradient;
  const int64_t x_width = int64_t{p.columns.in} * p.channels,
                y_width = int64_t{p.columns.out} * p.filters();
  source_width = backward ? y_width : x_width, result_width = backward ? x_width : y_width;
  source_size = source_width * (backward ? p.rows.out : p.rows.in);
  const int last_read =
      backward ? p.rows.pad / p.rows.stride : (p.rows.kernel - 1) * p.rows.dilation - p.rows.pad;
  lead = last_read * source_width +
         (p.rows.stride > 1 ? source_width : std::min(source_width, kFarthestFetch));
  of_result.resize(backward ? p.rows.in : p.rows.out);
  for (const Phase& phase : phases_of(p.rows, pass)) {
    if (phase.taps > 1)
      source_step = phase.spacing * source_width, tap_step = phase.tap_step * p.columns.kernel;
    for (int i = 0, top = phase.offset; i < phase.results; ++i, top += phase.source_step) {
      int first = 0, end = phase.taps;
      while (first < end && top + first * phase.spacing < 0) ++first;
      while (first < end && top + (end - 1) * phase.spacing >= phase.sources) --end;
      if (first == end) continue;
      of_result[phase.first_result + i * phase.result_step] = {
          (top + first * phase.spacing) * source_width,
          (phase.first_tap + first * phase.tap_step) * p.columns.kernel, end - first};
    }
  }
}

std::vector<int> sort_taps(std::vector<Phase>& across, const Depthwise& p, int filters) {
  const int width = p.columns.kernel;
  std::vector<int> numbers(int64_t{filters} * p.taps(), -1);
  int next = 0;
  for (Phase& phase : across) {
    for (int t = 0; t < phase.taps; ++t) {
      int& number = numbers[phase.first_tap + t * phase.tap_step];
      if (number < 0) number = next++;
    }
    phase.first_tap = phase.taps ? numbers[phase.first_tap] : 0, phase.tap_step = 1;
  }
  // An image narrower than the stride leaves some taps in no phase.
  for (int tap = 0; tap < width; ++tap) {
    if (numbers[tap] < 0) numbers[tap] = next++;
  }
  for (size_t tap = width; tap < numbers.size(); ++tap) numbers[tap] = numbers[tap - width] + width;
  return numbers;
}

// A part is long enough to outweigh its sums, and short enough to keep them accurate and to leave
// tasks for many threads.
Parts::Parts(const Depthwise& p, int64_t items, int64_t pixels, int64_t tasks) : items(items) {
  constexpr int64_t kPixelsPerSum = 24, kMostPixels = 8192, kEnoughTasks = 32;
  pixels = std::max<int64_t>(pixels, 1);
  const int64_t least = ceil_div(kPixelsPerSum * (p.taps() + 1), pixels);
  count = ceil_div(items, std::max(least, std::min(ceil_div(kMostPixels, pixels),
                                                   items * tasks / kEnoughTasks)));
  // Two threads would share a small odd number badly.
  if (count * tasks < kEnoughTasks && count % 2 && count < items) ++count;
  most_items = count ? ceil_div(items, count) : 0;
}

double plain_tap_gradient(const Depthwise& p, int filter, int tap) {
  return visit_float(p.dtype, [&](auto zero) {
    double total = 0;
    for (int64_t n = 0; n < p.batch && total == total; ++n)
      total += tap_gradient<decltype(zero)>(p, n, filter, tap, {0, p.rows.in}, {0, p.columns.in});
    return total;
  });
}

}  // namespace opregistry::kernels::depthwise
