// The norm is a reduction, and these kernels spread its gradient.
#include "kernels/p_norm/reduce.cuh"
#include "kernels/relayout/relayout.h"

namespace opregistry::kernels {
namespace {

template <class T, class Kind>
__device__ __forceinline__ Factors<Wide<T>> factors_at(const PNorm& p, const Wide<T>* ties,
                                                       int64_t index, Kind kind) {
  return kind.factors(Wide<T>(static_cast<const T*>(p.norm)[index]),
                      Wide<T>(static_cast<const T*>(p.norm_grad)[index]),
                      Kind::kSharesTies && ties ? ties[index] : 1);
}

constexpr int kPacksPerThread = 2;

template <class T>
unsigned spreading_blocks(const PNorm& p) {
  return blocks_for(p.outer * p.length * p.inner, kBlock * kPacksPerThread * Pack<T>::kSize);
}

// Writes x's packs to the output once change(pack, its first element, elements left) has run.
template <class T, class Change>
__device__ __forceinline__ void change_packs(const PNorm& p, Change change) {
  constexpr int kStep = kBlock * Pack<T>::kSize;
  const int64_t first =
      int64_t{block_from_end()} * kPacksPerThread * kStep + threadIdx.x * Pack<T>::kSize;
  const int64_t left = p.outer * p.length * p.inner - first;
  Pack<T> packs[kPacksPerThread];
#pragma unroll
  for (int i = 0; i < kPacksPerThread; ++i)
    packs[i] = load_pack(static_cast<const T*>(p.x) + first + i * kStep, left - i * kStep);
#pragma unroll
  for (int i = 0; i < kPacksPerThread; ++i) {
    if (left > i * kStep) change(packs[i], first + i * kStep, left - i * kStep);
  }
#pragma unroll
  for (int i = 0; i < kPacksPerThread; ++i)
    store_pack(static_cast<T*>(p.out) + first + i * kStep, packs[i], left - i * kStep);
}

template <class T, class Kind>
__global__ void __launch_bounds__(kBlock)
    spread_rows_kernel(PNorm p, Divisor length, const Wide<T>* ties, Kind kind) {
  using P = Pack<T>;
  change_packs<T>(p, [&](P& pack, int64_t row, int64_t left) {
    int64_t to_row_end = p.length - length.take(row);
    auto factors = factors_at<T>(p, ties, row, kind);
    if (to_row_end >= P::kSize) {
#pragma unroll
      for (T& x : pack.at) x = T(kind.slope(Wide<T>(x), factors));
      return;
    }
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      if (i == to_row_end && i < left) {
        factors = factors_at<T>(p, ties, ++row, kind);
        to_row_end += p.length;
      }
      pack.at[i] = T(kind.slope(Wide<T>(pack.at[i]), factors));
    }
  });
}

// Counts a row's ties and uses them at once. What the registers do not hold is still in the cache.
template <class T, class Kind>
__global__ void __launch_bounds__(kBlock) spread_over_ties_kernel(PNorm p, int width, Kind kind) {
  using P = Pack<T>;
  const int64_t row = (int64_t{block_from_end()} * kBlock + threadIdx.x) >> (__ffs(width) - 1);
  const int lane = threadIdx.x & (width - 1),
            count = row < p.outer ? static_cast<int>(p.length) : 0;
  const T* x = static_cast<const T*>(p.x) + row * p.length;
  T* out = static_cast<T*>(p.out) + row * p.length;
  const int head =
      min(count, static_cast<int>(-reinterpret_cast<uintptr_t>(x) % sizeof(P) / sizeof(T)));
  const int packs = min((count - head) / P::kSize, kUnroll * width), rest = head + packs * P::kSize;
  P held[kUnroll] = {};
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    if (lane + u * width < packs)
      held[u] = load_aligned<P>(x + head + (lane + u * width) * P::kSize);
  }
  const Wide<T> norm = count ? Wide<T>(static_cast<const T*>(p.norm)[row]) : 0;
  const Wide<T> gradient = count ? Wide<T>(static_cast<const T*>(p.norm_grad)[row]) : 0;
  const TieCount<Wide<T>> tied;
  Wide<T> ties = reduce_run(x + rest, count - rest, lane, width, norm, tied);
  for (int i = lane; i < head; i += width) ties += tied.term(Wide<T>(x[i]), norm);
#pragma unroll
  for (int i = 0; i < kUnroll * P::kSize; ++i) {
    if (lane + i / P::kSize * width < packs)
      ties += tied.term(Wide<T>(held[i / P::kSize].at[i % P::kSize]), norm);
  }
  const auto factors = kind.factors(norm, gradient, reduce_group(ties, width, Plus{}));
  const auto store = [&](int at, P pack) {
#pragma unroll
    for (T& value : pack.at) value = T(kind.slope(Wide<T>(value), factors));
    store_pack(out + at, pack, count - at);
  };
#pragma unroll
  for (int u = 0; u < kUnroll; ++u) {
    if (lane + u * width < packs) store(head + (lane + u * width) * P::kSize, held[u]);
  }
  for (int i = lane; i < head; i += width) out[i] = T(kind.slope(Wide<T>(x[i]), factors));
  for (int at = rest + lane * P::kSize; at < count; at += width * P::kSize)
    store(at, load_pack(x + at, count - at));
}

constexpr int kRowsPerPack = 4;

// Where rows are whole packs, a thread keeps the factors of its columns for a few rows.
template <class T, class Kind>
__global__ void __launch_bounds__(kBlock)
    spread_packed_columns_kernel(PNorm p, Divisor packs, Divisor bands, const Wide<T>* ties,
                                 unsigned* found, Kind kind) {
  using P = Pack<T>;
  int64_t outer = int64_t{block_from_end()} * kBlock + threadIdx.x;
  const int64_t column = packs.take(outer) * P::kSize, row = bands.take(outer) * kRowsPerPack;
  if (outer >= p.outer) return;
  const int64_t first = (outer * p.length + row) * p.inner + column,
                index = outer * p.inner + column;
  const int rows = min(p.length - row, int64_t{kRowsPerPack});
  P held[kRowsPerPack] = {};
#pragma unroll
  for (int r = 0; r < kRowsPerPack; ++r) {
    if (r < rows) held[r] = load_aligned<P>(static_cast<const T*>(p.x) + first + r * p.inner);
  }
  const P norms = load_aligned<P>(static_cast<const T*>(p.norm) + index);
  const P gradients = load_aligned<P>(static_cast<const T*>(p.norm_grad) + index);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const auto factors = kind.factors(Wide<T>(norms.at[i]), Wide<T>(gradients.at[i]),
                                      Kind::kSharesTies && ties ? ties[index + i] : 1);
    unsigned extremes = 0;
#pragma unroll
    for (P& pack : held) {
      const Wide<T> x = pack.at[i];
      extremes += x != 0 && math::abs(x) == factors.a;
      pack.at[i] = T(kind.slope(x, factors));
    }
    if (Kind::kSharesTies && found && extremes) atomicAdd(found + index + i, extremes);
  }
#pragma unroll
  for (int r = 0; r < kRowsPerPack; ++r) {
    if (r < rows) store_aligned(static_cast<T*>(p.out) + first + r * p.inner, held[r]);
  }
}

// In the order of memory, like the rows: blocks that share a cache line write it slowly.
// Without `ties` an infinite order takes each extreme to be alone, and counts them in `found`.
template <class T, class Kind>
__global__ void __launch_bounds__(kBlock)
    spread_columns_kernel(PNorm p, Divisor inner, Divisor length, const Wide<T>* ties,
                          unsigned* found, Kind kind) {
  using P = Pack<T>;
  const auto slope = [&](Wide<T> x, Factors<Wide<T>> factors, int64_t index) {
    if (Kind::kSharesTies && found && x != 0 && math::abs(x) == factors.a)
      atomicAdd(found + index, 1);
    return T(kind.slope(x, factors));
  };
  change_packs<T>(p, [&](P& pack, int64_t outer, int64_t left) {
    int64_t column = inner.take(outer), step = length.take(outer), first = outer * p.inner;
    if (column + P::kSize <= p.inner) {
      const P norms = load_pack(static_cast<const T*>(p.norm) + first + column, P::kSize);
      const P gradients = load_pack(static_cast<const T*>(p.norm_grad) + first + column, P::kSize);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        const int64_t index = first + column + i;
        const Wide<T> shared_by = Kind::kSharesTies && ties ? ties[index] : 1;
        pack.at[i] =
            slope(pack.at[i],
                  kind.factors(Wide<T>(norms.at[i]), Wide<T>(gradients.at[i]), shared_by), index);
      }
    } else {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        if (i < left)
          pack.at[i] =
              slope(pack.at[i], factors_at<T>(p, ties, first + column, kind), first + column);
        if (++column < p.inner) continue;
        column = 0;
        if (++step == p.length) step = 0, first += p.inner;
      }
    }
  });
}

// Writes again the columns whose extreme was not alone. A norm of 0 has no slope to share.
template <class T, class Kind>
__global__ void __launch_bounds__(kBlock)
    correct_ties_kernel(PNorm p, Divisor inner, int64_t piece, const unsigned* found, Kind kind) {
  using P = Pack<T, 1>;
  const ColumnWalk<P> walk(p, inner, piece);
  if (!walk.active || found[walk.result] == 1) return;
  const T norm = static_cast<const T*>(p.norm)[walk.result];
  if (norm == 0) return;
  const auto factors =
      kind.factors(norm, static_cast<const T*>(p.norm_grad)[walk.result], T(found[walk.result]));
  T* out = static_cast<T*>(p.out) + walk.element;
  walk.visit(static_cast<const T*>(p.x), [&](const P& x) {
    const T slope = kind.slope(x.at[0], factors);
    if (slope != 0 || math::abs(x.at[0]) == norm) *out = slope;
    out += walk.step;
  });
}

template <class T, class Kind>
void spread_columns(const Cuda& cuda, const PNorm& p, const Wide<T>* ties, unsigned* found,
                    Kind kind) {
  if constexpr (sizeof(T) < 8) {
    if (columns_come_in_packs<T>(p) && p.inner >= kWarp) {
      const int64_t packs = p.inner / Pack<T>::kSize, bands = ceil_div(p.length, kRowsPerPack);
      spread_packed_columns_kernel<T>
          <<<blocks_for(p.outer * bands * packs), kBlock, 0, cuda.stream()>>>(
              p, Divisor(packs), Divisor(bands), ties, found, kind);
      return;
    }
  }
  spread_columns_kernel<T><<<spreading_blocks<T>(p), kBlock, 0, cuda.stream()>>>(
      p, Divisor(p.inner), Divisor(p.length), ties, found, kind);
}

// Reads x once where ties are rare, as they are in the wide types. Whole numbers add up alike in
// any order, and with many columns the atomics do not queue even if all is tied.
template <class T, class Kind>
bool spread_as_if_untied(const Cuda& cuda, const PNorm& p, Kind kind) {
  constexpr int64_t kLeastColumns = 256;
  if constexpr (sizeof(T) >= 4) {
    const int64_t columns = p.outer * p.inner;
    if (p.inner == 1 || columns < kLeastColumns || p.length > UINT32_MAX) return false;
    auto* found = cuda.scratch<unsigned>(columns);
    fill_zeros(cuda, found, columns * sizeof(unsigned));
    spread_columns<T>(cuda, p, nullptr, found, kind);
    const ColumnGrid g(p, 1);
    correct_ties_kernel<T>
        <<<g.grid, g.block, 0, cuda.stream()>>>(p, Divisor(p.inner), g.piece, found, kind);
  }
  return sizeof(T) >= 4;
}

template <class T, class Kind>
void spread(const Cuda& cuda, const PNorm& p, Kind kind) {
  Wide<T>* ties = nullptr;
  if constexpr (Kind::kSharesTies) {
    constexpr int64_t kCachedRowBytes = 64 << 10;
    if (p.inner == 1 && p.length * int64_t{sizeof(T)} <= kCachedRowBytes) {
      const int width = std::min(2 * row_width<T>(p), kBlock);
      spread_over_ties_kernel<T>
          <<<blocks_for(p.outer * width), kBlock, 0, cuda.stream()>>>(p, width, kind);
      return;
    }
    if (spread_as_if_untied<T>(cuda, p, kind)) return;
    ties = cuda.scratch<Wide<T>>(p.outer * p.inner);
    reduce<T>(cuda, p, ties, TieCount<Wide<T>>{});
  }
  if (p.inner > 1) return spread_columns<T>(cuda, p, ties, nullptr, kind);
  spread_rows_kernel<T>
      <<<spreading_blocks<T>(p), kBlock, 0, cuda.stream()>>>(p, Divisor(p.length), ties, kind);
}

}  // namespace

void p_norm_forward(const Cuda& cuda, const PNorm& p) {
  if (p.outer * p.inner == 0) return;
  visit_norm(p, [&](auto zero, auto kind) {
    using T = decltype(zero);
    reduce<T>(cuda, p, static_cast<T*>(p.out), kind);
  });
}

void p_norm_backward(const Cuda& cuda, const PNorm& p) {
  if (p.outer * p.length * p.inner == 0) return;
  visit_norm(p, [&](auto zero, auto kind) { spread<decltype(zero)>(cuda, p, kind); });
}

}  // namespace opregistry::kernels
