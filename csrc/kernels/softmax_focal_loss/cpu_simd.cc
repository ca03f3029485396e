#include <numeric>

#include "kernels/common/simd.h"
#include "kernels/softmax_focal_loss/formulas.h"

namespace opregistry::kernels {
namespace {

// Long enough for the prefetcher, while all classes of a tile stay in the second-level cache.
constexpr int64_t kTile = 512;

struct Tile {
  int64_t index, cell, element, count;
};

template <class Body>
void for_each_tile(const Cpu& cpu, const SoftmaxFocalLoss& p, Body body) {
  const int64_t tiles = ceil_div(p.cells, kTile), cost = std::min(p.cells, kTile) * p.classes;
  cpu.parallel_for(p.groups * tiles, cost, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t group = i / tiles, first = i % tiles * kTile;
      body(Tile{i, group * p.cells + first, group * p.classes * p.cells + first,
                std::min(kTile, p.cells - first)});
    }
  });
}

// Each cell's label, its weight, and the input's value for that class. Ignored cells weigh 0.
template <class T>
struct Labelled {
  Labelled(const SoftmaxFocalLoss& p, const Tile& tile, const Focus<T>& focus) {
    const T* input = static_cast<const T*>(p.input) + tile.element;
    for (int64_t i = 0; i < tile.count; ++i) {
      const int64_t label = label_at(p, tile.cell + i);
      OPREGISTRY_CHECK(label < p.classes, "label ", label, " is past num_classes, which is ",
                       p.classes);
      labels[i] = label;
      weights[i] = focus.weight(label);
      values[i] = label < 0 ? 0 : Wide<T>(input[label * p.cells + i]);
    }
    for (int64_t i = tile.count; i % kLanes<T>; ++i) labels[i] = -1, weights[i] = values[i] = 0;
  }

  Wide<T> labels[kTile], weights[kTile], values[kTile];
};

template <class T>
double forward_tile(const SoftmaxFocalLoss& p, const Tile& tile, const Focus<T>& focus) {
  using V = Vec<T>;
  constexpr bool kKeepsExponentials = std::is_same_v<T, Wide<T>>;
  const T* scores = static_cast<const T*>(p.input) + tile.element;
  T* probabilities = static_cast<T*>(p.output) + tile.element;
  const int64_t count = tile.count, cells = p.cells, end = p.classes * cells;
  V tops[kTile / kLanes<T>], sums[kTile / kLanes<T>];
  const int64_t vectors = ceil_div(count, kLanes<T>);
  std::fill_n(tops, vectors, splat<V>(-INFINITY));
  std::fill_n(sums, vectors, V{});

  const auto each_score = [&](auto body) {
    for (int64_t row = 0; row < end; row += cells) {
      for_each_vector<T>(0, count, [&](int64_t at, auto lanes) {
        body(row + at, uint64_t(at) / kLanes<T>, lanes);
      });
    }
  };
  each_score([&](int64_t at, int64_t v, auto lanes) {
    const V score = load(scores + at, lanes);
    tops[v] = score > tops[v] ? score : tops[v];
  });
  each_score([&](int64_t at, int64_t v, auto lanes) {
    const V exponential = math::exp(load(scores + at, lanes) - tops[v]);
    sums[v] += exponential;
    if (kKeepsExponentials) store(probabilities + at, exponential, lanes);
  });
  for (int64_t v = 0; v < vectors; ++v) sums[v] = 1 / sums[v];
  each_score([&](int64_t at, int64_t v, auto lanes) {
    const V exponential = kKeepsExponentials ? load(probabilities + at, lanes)
                                             : math::exp(load(scores + at, lanes) - tops[v]);
    store(probabilities + at, exponential * sums[v], lanes);
  });

  const Labelled<T> cell(p, tile, focus);
  V total = {};
  for (int64_t v = 0, at = 0; v < vectors; ++v, at += kLanes<T>) {
    const V probability = math::exp(load(cell.values + at) - tops[v]) * sums[v];
    total += load(cell.labels + at) < 0 ? V{} : focus.loss(probability) * load(cell.weights + at);
  }
  return sum_lanes(total);
}

template <class T>
void backward_tile(const SoftmaxFocalLoss& p, const Tile& tile, const Focus<T>& focus) {
  using V = Vec<T>;
  const Wide<T> factor = Wide<T>(*static_cast<const T*>(p.loss_grad)) * Wide<T>(p.scale);
  Labelled<T> cell(p, tile, focus);
  for (int64_t at = 0; at < tile.count; at += kLanes<T>) {
    const V slope = focus.slope(load(cell.values + at)) * load(cell.weights + at) * factor;
    store(cell.weights + at, load(cell.labels + at) < 0 ? V{} : slope);
  }
  for (int c = 0; c < p.classes; ++c) {
    const T* probabilities = static_cast<const T*>(p.input) + tile.element + c * p.cells;
    T* gradient = static_cast<T*>(p.output) + tile.element + c * p.cells;
    for_each_vector<T>(0, tile.count, [&](int64_t at, auto lanes) {
      const V hot = load(cell.labels + at) == Wide<T>(c) ? splat<V>(1) : V{};
      store(gradient + at, load(cell.weights + at) * (hot - load(probabilities + at, lanes)),
            lanes);
    });
  }
}

}  // namespace

void softmax_focal_loss_forward(const SimdCpu& cpu, const SoftmaxFocalLoss& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Focus<T> focus(p);
    std::vector<double> totals(p.groups * ceil_div(p.cells, kTile));
    for_each_tile(cpu, p,
                  [&](const Tile& tile) { totals[tile.index] = forward_tile(p, tile, focus); });
    *static_cast<T*>(p.loss) =
        T(Wide<T>(std::accumulate(totals.begin(), totals.end(), 0.0) * p.scale));
  });
}

void softmax_focal_loss_backward(const SimdCpu& cpu, const SoftmaxFocalLoss& p) {
  visit_float(p.dtype, [&](auto zero) {
    const Focus<decltype(zero)> focus(p);
    for_each_tile(cpu, p, [&](const Tile& tile) { backward_tile(p, tile, focus); });
  });
}

}  // namespace opregistry::kernels
