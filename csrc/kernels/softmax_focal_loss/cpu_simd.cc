// A tile is a run of cells in all classes. Each pass goes through it row by row, which the memory
// serves much faster than it does a walk across the classes.
#include <numeric>

#include "kernels/common/batch_math.h"
#include "kernels/common/row_writer.h"
#include "kernels/common/scratch_slices.h"
#include "kernels/softmax_focal_loss/formulas.h"

namespace opregistry::kernels {
namespace {

// The most cells in a tile, and the most scores, which stay in the second-level cache.
constexpr int64_t kMostCells = 1024, kMostScores = 1 << 15;

struct Tile {
  int64_t index, cell, element, count;
};

// Equal runs of each group's cells.
class Tiles {
 public:
  Tiles(const SoftmaxFocalLoss& p, int64_t most) : p_(p) {
    const int64_t cells = std::max<int64_t>(p.cells, 1);
    size = round_up(ceil_div(cells, ceil_div(cells, most)), 16);
    per_group_ = ceil_div(p.cells, size);
  }

  int64_t count() const { return p_.groups * per_group_; }
  int workers(const Cpu& cpu) const { return cpu.workers(count(), cost()); }

  void run(const Cpu& cpu, const std::function<void(const Tile&, int worker)>& body) const {
    cpu.parallel_for(count(), cost(), [&](int64_t begin, int64_t end, int worker) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t group = i / per_group_, first = i % per_group_ * size;
        body({i, group * p_.cells + first, group * p_.classes * p_.cells + first,
              std::min(size, p_.cells - first)},
             worker);
      }
    });
  }

  int64_t size;

 private:
  int64_t cost() const { return std::min(size, p_.cells) * p_.classes; }

  const SoftmaxFocalLoss& p_;
  int64_t per_group_;
};

// Each cell's label, and a value for it. Negative labels are ignored, and fill the last vector.
template <class Real>
class Labelled {
  using V = Vec<Real>;
  static constexpr int kCount = kLanes<Real>;

 public:
  [[gnu::noinline]] Labelled(const SoftmaxFocalLoss& p, const Tile& tile)
      : classes_(p.classes), count_(tile.count) {
    int64_t at = 0;
    for (; p.label_dtype == DType::Int32 && at + kCount <= count_; at += kCount) {
      const int32_t* from = static_cast<const int32_t*>(p.labels) + tile.cell + at;
      for (int k = 0; k < kCount; ++k) labels[at + k] = from[k];
    }
    for (; at < count_; ++at) labels[at] = label_at(p, tile.cell + at);
    store(labels + count_, splat<V>(-1));
    for (at = 0; at < count_; at += kCount) {
      if (any_lane(load(labels + at) >= Real(classes_))) check(p, tile);
    }
  }

  // Takes the values that the labels' classes have, in rows that are `step` apart.
  template <class T>
  [[gnu::noinline]] void pick(const T* rows, int64_t step) {
    const int64_t count = count_;
    // Reading a few whole rows is faster than going cell by cell.
    if (classes_ > 16) {
      for (int64_t i = 0; i < count; ++i)
        values[i] = rows[int(std::max<Real>(labels[i], 0)) * step + i];
      return store(values + count, V{});
    }
    for (int64_t at = 0; at < count; at += kCount) store(values + at, V{});
    for (int c = 0; c < classes_; ++c, rows += step) {
      for_each_vector<T>(0, count, [&](int64_t at, auto lanes) {
        prefetch<1>(rows, at + step);
        store(values + at,
              load(labels + at) == Real(c) ? load(rows + at, lanes) : load(values + at));
      });
    }
  }

  template <class T>
  OPREGISTRY_INLINE V weighted(const Focus<T>& focus, int64_t at, V value) const {
    const V label = load(labels + at);
    return label < 0 ? V{}
                     : value * (label == 0 ? splat<V>(focus.weight(0)) : splat<V>(focus.weight(1)));
  }

  alignas(64) Real labels[kMostCells + kCount], values[kMostCells + kCount];

 private:
  [[gnu::cold]] static void check(const SoftmaxFocalLoss& p, const Tile& tile) {
    for (int64_t i = 0; i < tile.count; ++i) {
      const int64_t label = label_at(p, tile.cell + i);
      OPREGISTRY_CHECK(label < p.classes, "label ", label, " is past num_classes, which is ",
                       p.classes);
    }
  }

  const int classes_;
  const int64_t count_;
};

// From a row of a tile to the next one, or to a few further on if they are short.
int64_t fetch_distance(const SoftmaxFocalLoss& p, const Tile& tile) {
  return tile.count < p.cells ? p.cells : 512;
}

// The softmax of a tile, as exponentials in rows of `step` and their sums.
//
// Scores seldom need their largest taken away first, which costs a pass through memory. So that is
// done only if a sum comes out too large, or so small that a probability could lose digits.
template <class T>
class Exponentials {
  using V = Vec<T>;
  using Real = Wide<T>;
  using F = math::Format<V>;
  static constexpr int kCount = kLanes<T>;

 public:
  Exponentials(const SoftmaxFocalLoss& p, const Tile& tile, Real* rows)
      : rows(rows),
        step(round_up(tile.count, kCount)),
        p_(p),
        tile_(tile),
        scores_(static_cast<const T*>(p.input) + tile.element) {
    for (int64_t at = 0; at < step; at += kCount) store(offsets_ + at, V{});
    exponentiate();
    if (!are_in_range()) find_largest(), exponentiate();
  }

  Real* const rows;
  const int64_t step;
  alignas(64) Real sums[kMostCells + kCount];

 private:
  [[gnu::noinline]] void exponentiate() {
    const int64_t count = tile_.count, ahead = fetch_distance(p_, tile_);
    for (int64_t at = 0; at < step; at += kCount) store(sums + at, V{});
    for (int c = 0; c < p_.classes; ++c) {
      const T* from = scores_ + c * p_.cells;
      Real* to = rows + c * step;
      int64_t at = 0;
      for (; at + 4 * kCount <= count; at += 4 * kCount)
        exponentiate<4>(from, to, at, kCount, ahead);
      for (; at < count; at += kCount) exponentiate<1>(from, to, at, count - at, ahead);
    }
  }

  template <int N>
  OPREGISTRY_INLINE void exponentiate(const T* from, Real* to, int64_t at, int64_t lanes,
                                      int64_t ahead) {
    prefetch<N * kCount * sizeof(T)>(from, at + ahead);
    V batch[N];
    for_each_of<N>([&](int k) {
      batch[k] = load(from + at + k * kCount, lanes) - load(offsets_ + at + k * kCount);
    });
    scaled_exp<(F::kBias + 1) / 2>(batch);
    for_each_of<N>([&](int k) {
      store(to + at + k * kCount, batch[k]);
      store(sums + at + k * kCount, load(sums + at + k * kCount) + batch[k]);
    });
  }

  // Within this range, an exponential that stopped at the low end gives a probability of 0, and
  // none stopped at the high end.
  bool are_in_range() const {
    constexpr Real kLeast = 8 * F::kShift, kMost = 1 / F::kSmallestNormal;
    for (int64_t at = 0; at < step; at += kCount) {
      const V sum = load(sums + at);
      if (any_lane(~((sum > kLeast) & (sum < kMost)))) return false;
    }
    return true;
  }

  void find_largest() {
    for (int64_t at = 0; at < step; at += kCount) store(offsets_ + at, splat<V>(-INFINITY));
    for (int c = 0; c < p_.classes; ++c) {
      for (int64_t at = 0; at < step; at += kCount) {
        const V score = load(scores_ + c * p_.cells + at, tile_.count - at),
                largest = load(offsets_ + at);
        store(offsets_ + at, score > largest ? score : largest);
      }
    }
  }

  const SoftmaxFocalLoss& p_;
  const Tile& tile_;
  const T* scores_;
  alignas(64) Real offsets_[kMostCells];
};

template <class T>
double forward_tile(const SoftmaxFocalLoss& p, const Tile& tile, const Focus<T>& focus,
                    Wide<T>* scratch) {
  const Exponentials<T> softmax(p, tile, scratch);
  const RowWriter<T> writer(p.groups * p.classes * p.cells, fetch_distance(p, tile));
  for (int c = 0; c < p.classes; ++c) {
    const Wide<T>*row = softmax.rows + c * softmax.step, *sums = softmax.sums;
    writer.write(static_cast<T*>(p.output) + tile.element + c * p.cells, tile.count,
                 [=](int64_t at, auto) { return load(row + at) / load(sums + at); });
  }
  Labelled<Wide<T>> cells(p, tile);
  cells.pick(softmax.rows, softmax.step);
  Vec<T> total = {};
  for (int64_t at = 0; at < tile.count; at += kLanes<T>)
    total +=
        cells.weighted(focus, at, focus.loss(load(cells.values + at) / load(softmax.sums + at)));
  return sum_lanes(total);
}

template <class T>
void backward_tile(const SoftmaxFocalLoss& p, const Tile& tile, const Focus<T>& focus) {
  using V = Vec<T>;
  const T* probabilities = static_cast<const T*>(p.input) + tile.element;
  const Wide<T> factor = Wide<T>(*static_cast<const T*>(p.loss_grad)) * Wide<T>(p.scale);
  Labelled<Wide<T>> cells(p, tile);
  cells.pick(probabilities, p.cells);
  Wide<T>* slopes = cells.values;
  for (int64_t at = 0; at < tile.count; at += kLanes<T>)
    store(slopes + at, cells.weighted(focus, at, focus.slope(load(cells.values + at)) * factor));
  const int64_t ahead = fetch_distance(p, tile);
  const RowWriter<T> writer(p.groups * p.classes * p.cells, ahead);
  for (int c = 0; c < p.classes; ++c) {
    const T* row = probabilities + c * p.cells;
    writer.write(static_cast<T*>(p.output) + tile.element + c * p.cells, tile.count,
                 [&](int64_t at, auto lanes) {
                   prefetch<1>(row, at + ahead);
                   const V hot = load(cells.labels + at) == Wide<T>(c) ? splat<V>(1) : V{};
                   return load(slopes + at) * (hot - load(row + at, lanes));
                 });
  }
}

}  // namespace

void softmax_focal_loss_forward(const SimdCpu& cpu, const SoftmaxFocalLoss& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Focus<T> focus(p);
    // Short rows would be slower still than a tile that overflows the cache.
    const Tiles tiles(p,
                      std::clamp<int64_t>(kMostScores / std::max(p.classes, 1), 512, kMostCells));
    const ScratchSlices<Wide<T>> space(cpu, tiles.workers(cpu), tiles.size * p.classes + kLanes<T>);
    std::vector<double> totals(tiles.count());
    tiles.run(cpu, [&](const Tile& tile, int worker) {
      totals[tile.index] = forward_tile(p, tile, focus, space[worker]);
    });
    *static_cast<T*>(p.loss) =
        T(Wide<T>(std::accumulate(totals.begin(), totals.end(), 0.0) * p.scale));
  });
}

void softmax_focal_loss_backward(const SimdCpu& cpu, const SoftmaxFocalLoss& p) {
  visit_float(p.dtype, [&](auto zero) {
    const Focus<decltype(zero)> focus(p);
    Tiles(p, kMostCells).run(cpu, [&](const Tile& tile, int) { backward_tile(p, tile, focus); });
  });
}

}  // namespace opregistry::kernels
