// The CPU's steps that depend on the order. They work on contiguous elements, beside buffers that
// hold a total or the gradient's factors for each, so they know nothing of the axis.
#pragma once

#include "kernels/common/batch_math.h"
#include "kernels/common/shuffle.h"
#include "kernels/p_norm/formulas.h"

namespace opregistry::kernels {
namespace {

// Buffers are read and written in whole batches of this many vectors.
constexpr int kBatch = 4;

// Rows of `width` elements, `step` apart. Element i of each goes with element i of the buffers.
template <class Real>
struct Span {
  int64_t first, rows, width, step;
  Real *totals, *a, *b;
};

// A kind's formulas for a batch of vectors, in place.
template <class V, class Kind>
struct Batched {
  static constexpr int kSize = 1;

  OPREGISTRY_INLINE void terms(V (&x)[1]) const { x[0] = kind.term(x[0], V{}); }
  OPREGISTRY_INLINE void slopes(V (&x)[1], const Lane<V>* a, const Lane<V>* b) const {
    x[0] = kind.slope(x[0], {load(a), load(b)});
  }
  OPREGISTRY_INLINE void finish(V (&x)[1]) const {
    if constexpr (std::is_same_v<Kind, SquareNorm<Lane<V>>>) return void(x[0] = square_root(x[0]));
    for (size_t i = 0; i < kLanesOf<V>; ++i) x[0][i] = kind.finish(x[0][i]);
  }

  Kind kind;
};

template <class V>
struct Batched<V, PowerNorm<Lane<V>>> {
  static constexpr int kSize = kBatch;

  OPREGISTRY_INLINE void terms(V (&x)[kSize]) const {
    for_each_of<kSize>([&](int k) { x[k] = math::abs(x[k]); });
    of_terms(x);
  }
  OPREGISTRY_INLINE void slopes(V (&x)[kSize], const Lane<V>* a, const Lane<V>* b) const {
    V powers[kSize];
    for_each_of<kSize>([&](int k) { powers[k] = math::abs(x[k]) * load(a + k * kLanesOf<V>); });
    of_slopes(powers);
    for_each_of<kSize>(
        [&](int k) { x[k] = kind.slope_from_power(x[k], powers[k], load(b + k * kLanesOf<V>)); });
  }
  OPREGISTRY_INLINE void finish(V (&x)[kSize]) const { root(x); }

  PowerNorm<Lane<V>> kind;
  Power<V> of_terms{kind.order}, of_slopes{kind.order - 1}, root{1 / kind.order};
};

// Combines, for each of `slots`, `rows` rows of `columns` totals into one row of results.
template <class Real, class Combine>
[[gnu::noinline]] void fold(const Real* totals, int64_t slots, int64_t rows, int64_t columns,
                            Real* results, Combine combine) {
  using V = Vec<Real>;
  constexpr int kCount = kLanes<Real>;
  const V start = splat<V>(Combine::kStart);
  if (columns > 1) {
    for (int64_t slot = 0; slot < slots; ++slot, totals += rows * columns, results += columns) {
      for (int64_t at = 0; at < columns; at += kCount) {
        V total = load(totals + at);
        for (int64_t row = 1; row < rows; ++row)
          total = combine(total, load(totals + row * columns + at));
        store(results + at, total);
      }
    }
    return;
  }
  // A vector's worth of slots goes together, so that one transposition reduces them all.
  const int64_t whole = rows / kCount * kCount;
  const auto in_rest = first_lanes<V>(rows - whole);
  for (int64_t first = 0; first < slots; first += kCount) {
    V square[kCount];
#pragma GCC unroll 16
    for (int k = 0; k < kCount; ++k) {
      const Real* slot = totals + std::min(first + k, slots - 1) * rows;
      square[k] = in_rest ? load(slot + whole) : start;
      for (int64_t at = 0; at < whole && first + k < slots; at += kCount)
        square[k] = combine(square[k], load(slot + at));
    }
    transpose(square);
#pragma GCC unroll 16
    for (int k = kCount - 1; k > 0; --k)
      square[(k - 1) / 2] = combine(square[(k - 1) / 2], square[k]);
    store(results + first, square[0]);
  }
}

template <class Real, class Combine>
Real combine_pieces(const Real* partials, int64_t pieces, int64_t step, Combine combine) {
  double total = Combine::kStart;
  for (int64_t piece = 0; piece < pieces; ++piece)
    total = combine(total, double{partials[piece * step]});
  return static_cast<Real>(total);
}

template <class Real>
class Steps {
 public:
  // Combines the span's terms into its totals.
  virtual void reduce(const Span<Real>& span) const = 0;
  // Writes the span's gradient. For an infinite order, also counts its ties in the totals.
  virtual void spread(const Span<Real>& span) const = 0;
  virtual void fold(const Real* totals, int64_t slots, int64_t rows, int64_t columns,
                    Real* results) const = 0;
  virtual Real combine(const Real* partials, int64_t pieces, int64_t step) const = 0;
  virtual void finish(Real* totals, int64_t count) const = 0;
  // Turns norms into factors a, and their gradients into factors b. No ties stands for ones.
  virtual void make_factors(Real* norms, Real* gradients, const Real* ties,
                            int64_t count) const = 0;

 protected:
  ~Steps() = default;
};

// The steps that do not depend on the element type.
template <class Real, class Kind>
class WideSteps : public Steps<Real> {
  using V = Vec<Real>;

 public:
  explicit WideSteps(Kind kind) : batched_{kind} {}

  void fold(const Real* totals, int64_t slots, int64_t rows, int64_t columns,
            Real* results) const final {
    if constexpr (std::is_base_of_v<Summed<Real>, Kind>)
      kernels::fold(totals, slots, rows, columns, results, Summed<Real>{});
    else kernels::fold(totals, slots, rows, columns, results, batched_.kind);
  }

  Real combine(const Real* partials, int64_t pieces, int64_t step) const final {
    return combine_pieces(partials, pieces, step, batched_.kind);
  }

  void finish(Real* totals, int64_t count) const final {
    std::fill(totals + count, totals + round_up(count, kSize * kLanes<Real>), 1);
    for (int64_t at = 0; at < count; at += kSize * kLanes<Real>) {
      V batch[kSize];
      for_each_of<kSize>([&](int k) { batch[k] = load(totals + at + k * kLanes<Real>); });
      batched_.finish(batch);
      for_each_of<kSize>([&](int k) { store(totals + at + k * kLanes<Real>, batch[k]); });
    }
  }

  void make_factors(Real* norms, Real* gradients, const Real* ties, int64_t count) const final {
    for (int64_t at = 0; at < count; at += kLanes<Real>) {
      const Factors<V> factors = batched_.kind.factors(
          load(norms + at), load(gradients + at), ties ? load(ties + at, count - at) : splat<V>(1));
      store(norms + at, factors.a), store(gradients + at, factors.b);
    }
  }

 protected:
  static constexpr int kSize = Batched<V, Kind>::kSize;
  const Batched<V, Kind> batched_;
};

template <class T, class Kind>
class TypedSteps final : public WideSteps<Wide<T>, Kind> {
  using Real = Wide<T>;
  using V = Vec<T>;
  using Base = WideSteps<Real, Kind>;
  static constexpr int kSize = Base::kSize, kCount = kLanes<T>;

 public:
  TypedSteps(const PNorm& p, Kind kind)
      : Base(kind), x_(static_cast<const T*>(p.x)), out_(static_cast<T*>(p.out)) {}

  void reduce(const Span<Real>& span) const override {
    const auto batched = this->batched_;
    Real* totals = span.totals;
    for_each_batch<false>(span,
                          [&](V(&x)[kSize], int64_t at, auto keep) __attribute__((always_inline)) {
                            batched.terms(x);
                            for_each_of<kSize>([&](int k) {
                              Real* total = totals + at + k * kCount;
                              store(total, batched.kind(load(total), keep(k, x[k], Kind::kStart)));
                            });
                          });
  }

  void spread(const Span<Real>& span) const override {
    const auto batched = this->batched_;
    Real *totals = span.totals, *a = span.a, *b = span.b;
    for_each_batch<true>(span, [&](V(&x)[kSize], int64_t at,
                                   [[maybe_unused]] auto keep) __attribute__((always_inline)) {
      if constexpr (Kind::kSharesTies)
        store(totals + at,
              load(totals + at) + keep(0, TieCount<Real>{}.term(x[0], load(a + at)), 0));
      batched.slopes(x, a + at, b + at);
    });
  }

 private:
  // Calls body(batch, place in the row, keep), and if kWrites stores the batch. keep(k, value,
  // other) puts `other` in the lanes of vector k that are past the row's end.
  template <bool kWrites, class Body>
  OPREGISTRY_INLINE void for_each_batch(const Span<Real>& span, Body body) const {
    constexpr int kElements = kSize * kCount;
    const int64_t width = span.width, step = span.step, ahead = step > width ? step : 512;
    const T* x = x_;
    T* out = out_;
    for (int64_t rows = span.rows, first = span.first; rows > 0; --rows, first += step) {
      V batch[kSize];
      int64_t at = 0;
      for (; at + kElements <= width; at += kElements) {
        prefetch<kElements * sizeof(T)>(x, first + at + ahead);
        if (kWrites) prefetch<kElements * sizeof(T)>(out, first + at + ahead);
        for_each_of<kSize>([&](int k) { batch[k] = load(x + first + at + k * kCount); });
        body(batch, at, [](int, V value, Real) { return value; });
        if (kWrites)
          for_each_of<kSize>([&](int k) { store(out + first + at + k * kCount, batch[k]); });
      }
      if (at == width) continue;
      const int rest = width - at;
      for_each_of<kSize>([&](int k) {
        batch[k] = k * kCount < rest ? load(x + first + at + k * kCount, rest - k * kCount) : V{};
      });
      body(batch, at, [=](int k, V value, Real other) {
        return first_lanes<V>(rest - k * kCount) ? value : splat<V>(other);
      });
      for_each_of<kSize>([&](int k) {
        if (kWrites && k * kCount < rest)
          store(out + first + at + k * kCount, batch[k], rest - k * kCount);
      });
    }
  }

  const T* x_;
  T* out_;
};

}  // namespace
}  // namespace opregistry::kernels
