#include "kernels/common/simd.h"
#include "kernels/p_norm/formulas.h"

namespace opregistry::kernels {
namespace {

// An axis is reduced in pieces that depend on the shape alone, so threads do not change a result.
constexpr int64_t kRowPiece = 8192, kColumnPiece = 256;
// This many columns keep their totals in the first-level cache.
constexpr int64_t kColumnTile = 1024;

template <class Kind, class T>
OPREGISTRY_INLINE Vec<T> norms_at(const PNorm& p, int64_t at, int count) {
  return Kind::kReadsNorm ? load(static_cast<const T*>(p.norm) + at, count) : Vec<T>{};
}

template <class T, class Kind>
OPREGISTRY_INLINE Wide<T> reduce_row(const T* x, int64_t count, Wide<T> norm, Kind kind) {
  using V = Vec<T>;
  const V start = splat<V>(Kind::kStart), norms = splat<V>(norm);
  V totals[4] = {start, start, start, start};
  int64_t done = 0;
  for (; done + 4 * kLanes<T> <= count; done += 4 * kLanes<T>) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      totals[i] = kind(totals[i], kind.term(load(x + done + i * kLanes<T>), norms));
    }
  }
  V total = kind(kind(totals[0], totals[1]), kind(totals[2], totals[3]));
  for (; done < count; done += kLanes<T>) {
    const int lanes = std::min<int64_t>(count - done, kLanes<T>);
    total = kind(total, first_lanes<V>(lanes) ? kind.term(load(x + done, lanes), norms) : start);
  }
  return reduce_lanes(total, kind);
}

// A task is a piece of the axis, over a tile of columns.
struct Tasks {
  Tasks(const PNorm& p)
      : rows(p.inner == 1 ? kRowPiece : kColumnPiece),
        pieces(std::max<int64_t>(ceil_div(p.length, rows), 1)),
        tiles(ceil_div(p.inner, kColumnTile)),
        p_(p) {}

  struct Task {
    int64_t piece, rows, columns, element, result;
  };

  template <class Body>
  void run(const Cpu& cpu, Body body) const {
    const int64_t cost = std::min(rows, p_.length) * std::min(kColumnTile, p_.inner);
    cpu.parallel_for(p_.outer * pieces * tiles, cost, [&](int64_t begin, int64_t end, int) {
      int64_t tile = begin % tiles, piece = begin / tiles % pieces, outer = begin / tiles / pieces;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = piece * rows, column = tile * kColumnTile;
        body(Task{piece, std::min(rows, p_.length - row), std::min(kColumnTile, p_.inner - column),
                  (outer * p_.length + row) * p_.inner + column, outer * p_.inner + column});
        if (++tile < tiles) continue;
        tile = 0;
        if (++piece == pieces) piece = 0, ++outer;
      }
    });
  }

  const int64_t rows, pieces, tiles;

 private:
  const PNorm& p_;
};

template <class T, class Kind>
void reduce_columns(const PNorm& p, const Tasks::Task& task, Wide<T>* totals, Kind kind) {
  std::fill_n(totals, round_up(task.columns, kLanes<T>), Kind::kStart);
  for (int64_t row = 0; row < task.rows; row += 4) {
    const T* x = static_cast<const T*>(p.x) + task.element + row * p.inner;
    const int64_t rows = std::min<int64_t>(task.rows - row, 4), stride = p.inner;
    for_each_vector<T>(0, task.columns, [&](int64_t at, auto lanes) {
      const Vec<T> norms = norms_at<Kind, T>(p, task.result + at, lanes);
      Vec<T> total = load(totals + at);
      for (int64_t i = 0; i < rows; ++i) {
        total = kind(total, kind.term(load(x + i * stride + at, lanes), norms));
      }
      store(totals + at, total);
    });
  }
}

template <class T, class Out, class Kind>
void reduce(const Cpu& cpu, const PNorm& p, Out* out, Kind kind) {
  using Real = Wide<T>;
  const Tasks tasks(p);
  const int64_t results = p.outer * p.inner, pieces = tasks.pieces;
  Real* partials = pieces > 1 ? cpu.scratch<Real>(results * pieces) : nullptr;
  tasks.run(cpu, [&](const Tasks::Task& task) {
    Real totals[kColumnTile];
    if (p.inner == 1) {
      const Real norm = norms_at<Kind, T>(p, task.result, 1)[0];
      totals[0] = reduce_row(static_cast<const T*>(p.x) + task.element, task.rows, norm, kind);
    } else {
      reduce_columns<T>(p, task, totals, kind);
    }
    for (int64_t i = 0; i < task.columns; ++i) {
      if (partials) partials[task.piece * results + task.result + i] = totals[i];
      else out[task.result + i] = Out(kind.finish(totals[i]));
    }
  });
  if (!partials) return;
  cpu.parallel_for(results, pieces, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      double total = Kind::kStart;
      for (int64_t k = 0; k < pieces; ++k) total = kind(total, double{partials[k * results + i]});
      out[i] = Out(kind.finish(static_cast<Real>(total)));
    }
  });
}

template <class T, class Kind>
void spread(const Cpu& cpu, const PNorm& p, Kind kind) {
  using V = Vec<T>;
  Wide<T>* ties = nullptr;
  if constexpr (Kind::kSharesTies) {
    ties = cpu.scratch<Wide<T>>(p.outer * p.inner);
    reduce<T>(cpu, p, ties, TieCount<Wide<T>>{});
  }
  const T *norm = static_cast<const T*>(p.norm), *gradient = static_cast<const T*>(p.norm_grad);
  Tasks(p).run(cpu, [&](const Tasks::Task& task) {
    const T* x = static_cast<const T*>(p.x) + task.element;
    T* out = static_cast<T*>(p.out) + task.element;
    const int64_t first = task.result;
    if (p.inner == 1) {
      const auto factors = kind.factors(splat<V>(norm[first]), splat<V>(gradient[first]),
                                        splat<V>(ties ? ties[first] : 1));
      return for_each_vector<T>(0, task.rows, [=](int64_t at, auto lanes) {
        store(out + at, kind.slope(load(x + at, lanes), factors), lanes);
      });
    }
    Factors<V> factors[kColumnTile / kLanes<T>];
    for_each_vector<T>(0, task.columns, [&](int64_t at, int lanes) {
      factors[at / kLanes<T>] =
          kind.factors(load(norm + first + at, lanes), load(gradient + first + at, lanes),
                       ties ? load(ties + first + at, lanes) : V{});
    });
    for (int64_t row = 0; row < task.rows; ++row, x += p.inner, out += p.inner) {
      for_each_vector<T>(0, task.columns, [&](int64_t at, auto lanes) {
        store(out + at, kind.slope(load(x + at, lanes), factors[at / kLanes<T>]), lanes);
      });
    }
  });
}

}  // namespace

void p_norm_forward(const SimdCpu& cpu, const PNorm& p) {
  if (p.outer * p.inner == 0) return;
  visit_norm(p, [&](auto zero, auto kind) {
    using T = decltype(zero);
    reduce<T>(cpu, p, static_cast<T*>(p.out), kind);
  });
}

void p_norm_backward(const SimdCpu& cpu, const PNorm& p) {
  if (p.outer * p.length * p.inner == 0) return;
  visit_norm(p, [&](auto zero, auto kind) { spread<decltype(zero)>(cpu, p, kind); });
}

}  // namespace opregistry::kernels
