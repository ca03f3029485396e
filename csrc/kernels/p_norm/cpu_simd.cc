#include "kernels/p_norm/cpu_steps.h"

namespace opregistry::kernels {
namespace {

// A few buffers of this many elements stay in the first-level cache.
constexpr int64_t kBufferSize = 1024;

template <class Real>
struct alignas(64) Buffer {
  Real data[kBufferSize + kBatch * kLanes<Real>];
};

// A piece of the axis, for some columns of some slices. A slice is one index of the outer axis.
struct Task {
  int64_t piece, slices, rows, columns;
  int64_t element, result;  // the first of each

  int64_t results() const { return slices * columns; }
};

// The cut depends on the shape alone, so threads do not change a result.
//
// Each slice of a task has a slot in the buffers. Short rows are taken `joined` at a time, as one
// longer row, and the slot has a place for each of its elements.
class Tasks {
 public:
  explicit Tasks(const PNorm& p)
      : p_(p),
        tiles_(ceil_div(p.inner, kBufferSize)),
        columns_(round_up(ceil_div(p.inner, tiles_), tiles_ > 1 ? 64 : 1)) {
    const int64_t length = std::max<int64_t>(p.length, 1), slice = length * p.inner;
    if (slice <= 256) joined = length;
    else if (p.inner == 1) joined = 64;
    else joined = std::clamp<int64_t>(length / 8, 1, std::max<int64_t>(512 / p.inner, 1));
    // No total takes more than 256 terms.
    rows_ = 256 * joined;
    pieces = ceil_div(length, rows_);
    slices_ = tiles_ > 1 || pieces > 1
                  ? 1
                  : std::clamp<int64_t>(16384 / slice, 1, kBufferSize / (joined * p.inner));
  }

  void run(const Cpu& cpu, const std::function<void(const Task&)>& body) const {
    const int64_t cost = slices_ * std::min(rows_, p_.length) * columns_;
    cpu.parallel_for(
        ceil_div(p_.outer, slices_) * pieces * tiles_, cost, [&](int64_t begin, int64_t end, int) {
          int64_t tile = begin % tiles_, piece = begin / tiles_ % pieces,
                  outer = begin / tiles_ / pieces * slices_;
          for (int64_t i = begin; i < end; ++i) {
            const int64_t row = piece * rows_, column = tile * columns_;
            body({piece, std::min(slices_, p_.outer - outer), std::min(rows_, p_.length - row),
                  std::min(columns_, p_.inner - column),
                  (outer * p_.length + row) * p_.inner + column, outer * p_.inner + column});
            if (++tile < tiles_) continue;
            tile = 0;
            if (++piece == pieces) piece = 0, outer += slices_;
          }
        });
  }

  // Calls the step for spans that cover the task.
  template <class Real>
  void cover(const Task& task, const Steps<Real>& steps,
             void (Steps<Real>::*step)(const Span<Real>&) const, Real* totals, Real* a,
             Real* b) const {
    const int64_t width = joined * task.columns;
    if (joined == p_.length && tiles_ == 1)
      return (steps.*step)({task.element, 1, task.slices * width, 0, totals, a, b});
    const int64_t rows = task.rows / joined, rest = task.rows % joined * task.columns,
                  row_step = joined * p_.inner;
    for (int64_t slice = 0, slot = 0; slice < task.slices; ++slice, slot += width) {
      const int64_t first = task.element + slice * p_.length * p_.inner;
      (steps.*step)({first, rows, width, row_step, totals + slot, a + slot, b + slot});
      if (rest)
        (steps.*step)({first + rows * row_step, 1, rest, 0, totals + slot, a + slot, b + slot});
    }
  }

  template <class Real>
  void fill_slots(const Task& task, Real value, Real* slots) const {
    const int64_t count = task.results() * joined + kBatch * kLanes<Real>;
    for (int64_t at = 0; at + kLanes<Real> <= count; at += kLanes<Real>)
      store(slots + at, splat<Vec<Real>>(value));
  }

  // Gives each place in the slots the value of its result. Later stores mend what earlier ones
  // overran.
  template <class Real>
  void repeat(const Task& task, const Real* values, Real* slots) const {
    const int64_t columns = task.columns, rows = joined;
    for (int64_t slice = 0; slice < task.slices;
         ++slice, values += columns, slots += rows * columns) {
      if (columns == 1) {
        const auto value = splat<Vec<Real>>(*values);
        for (int64_t at = 0; at < rows; at += kLanes<Real>) store(slots + at, value);
        continue;
      }
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t at = 0; at < columns; at += kLanes<Real>)
          store(slots + row * columns + at, load(values + at));
      }
    }
  }

  int64_t joined, pieces;

 private:
  const PNorm& p_;
  int64_t tiles_, columns_, rows_, slices_;
};

// The norms or their gradients, in the type that they are summed in.
template <class Real>
void read_results(const PNorm& p, const void* tensor, const Task& task, Real* to) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_same_v<Wide<T>, Real>) {
      const T* from = static_cast<const T*>(tensor) + task.result;
      for (int64_t at = 0, count = task.results(); at < count; at += kLanes<T>)
        store(to + at, load(from + at, count - at));
    }
  });
}

template <class Real>
void write_norms(const PNorm& p, const Steps<Real>& steps, Real* totals, int64_t first,
                 int64_t count) {
  steps.finish(totals, count);
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_same_v<Wide<T>, Real>) {
      T* to = static_cast<T*>(p.out) + first;
      for (int64_t at = 0; at < count; at += kLanes<T>)
        store(to + at, load(totals + at), count - at);
    }
  });
}

template <class Real>
void forward(const Cpu& cpu, const PNorm& p, const Steps<Real>& steps, Real start) {
  const Tasks tasks(p);
  const int64_t results = p.outer * p.inner, pieces = tasks.pieces;
  Real* partials = pieces > 1 ? cpu.scratch<Real>(results * pieces) : nullptr;
  tasks.run(cpu, [&](const Task& task) {
    Buffer<Real> slots, folded;
    tasks.fill_slots(task, start, slots.data);
    tasks.cover(task, steps, &Steps<Real>::reduce, slots.data, slots.data, slots.data);
    Real* totals = tasks.joined > 1 ? folded.data : slots.data;
    if (tasks.joined > 1) steps.fold(slots.data, task.slices, tasks.joined, task.columns, totals);
    if (partials)
      std::copy_n(totals, task.results(), partials + task.piece * results + task.result);
    else write_norms(p, steps, totals, task.result, task.results());
  });
  if (!partials) return;
  constexpr int64_t kAtOnce = 256;
  cpu.parallel_for(ceil_div(results, kAtOnce), 4 * kAtOnce * pieces,
                   [&](int64_t begin, int64_t end, int) {
                     for (int64_t first = begin * kAtOnce; first < std::min(end * kAtOnce, results);
                          first += kAtOnce) {
                       Buffer<Real> totals;
                       const int64_t count = std::min(kAtOnce, results - first);
                       for (int64_t i = 0; i < count; ++i)
                         totals.data[i] = steps.combine(partials + first + i, pieces, results);
                       write_norms(p, steps, totals.data, first, count);
                     }
                   });
}

// An infinite order's gradient is first written as if no extreme were tied, while the ties are
// counted. Few tasks then have to be done again.
template <class Real>
void backward(const Cpu& cpu, const PNorm& p, const Steps<Real>& steps, bool shares_ties) {
  const Tasks tasks(p);
  const int64_t results = p.outer * p.inner;
  // With `ties`, each result's count of them. With `counts`, where to put those that the task
  // finds.
  const auto spread = [&](const Task& task, const Real* ties, Real* counts) {
    Buffer<Real> norms, gradients, a, b, slots;
    const bool joins = tasks.joined > 1;
    read_results(p, p.norm, task, norms.data), read_results(p, p.norm_grad, task, gradients.data);
    steps.make_factors(norms.data, gradients.data, ties, task.results());
    if (joins) tasks.repeat(task, norms.data, a.data), tasks.repeat(task, gradients.data, b.data);
    Real *slot_a = joins ? a.data : norms.data, *slot_b = joins ? b.data : gradients.data;
    // A batch takes its way by all its lanes, so those past the end must not be left to chance.
    std::fill_n(slot_a + task.results() * tasks.joined, kBatch * kLanes<Real>, 0);
    if (shares_ties) tasks.fill_slots(task, Real(0), slots.data);
    tasks.cover(task, steps, &Steps<Real>::spread, slots.data, slot_a, slot_b);
    if (!counts) return;
    if (joins) fold(slots.data, task.slices, tasks.joined, task.columns, a.data, Summed<Real>{});
    std::copy_n(joins ? a.data : slots.data, task.results(), counts);
  };
  Real* ties = shares_ties ? cpu.scratch<Real>(results * tasks.pieces) : nullptr;
  tasks.run(cpu, [&](const Task& task) {
    spread(task, nullptr, ties ? ties + task.piece * results + task.result : nullptr);
  });
  if (!ties) return;
  cpu.parallel_for(tasks.pieces > 1 ? results : 0, tasks.pieces,
                   [&](int64_t begin, int64_t end, int) {
                     for (int64_t i = begin; i < end; ++i)
                       ties[i] = combine_pieces(ties + i, tasks.pieces, results, Summed<Real>{});
                   });
  tasks.run(cpu, [&](const Task& task) {
    const Real* own = ties + task.result;
    bool is_done = true;
    for_each_vector<Real>(0, task.results(), [&](int64_t at, auto lanes) {
      is_done &= !any_lane((load(own + at, lanes) != 1) & first_lanes<Vec<Real>>(lanes));
    });
    if (!is_done) spread(task, own, nullptr);
  });
}

}  // namespace

void p_norm_forward(const SimdCpu& cpu, const PNorm& p) {
  if (p.outer * p.inner == 0) return;
  visit_norm(p, [&](auto zero, auto kind) {
    forward(cpu, p, TypedSteps<decltype(zero), decltype(kind)>(p, kind), kind.kStart);
  });
}

void p_norm_backward(const SimdCpu& cpu, const PNorm& p) {
  if (p.outer * p.length * p.inner == 0) return;
  visit_norm(p, [&](auto zero, auto kind) {
    backward(cpu, p, TypedSteps<decltype(zero), decltype(kind)>(p, kind), kind.kSharesTies);
  });
}

}  // namespace opregistry::kernels
