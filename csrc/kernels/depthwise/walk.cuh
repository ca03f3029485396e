// What the two tuned kernels for channels last share.
//
// A thread owns a few neighbouring columns of one or two channels, and walks down them with the
// filter and the unfinished sums in registers. It loads each row a step before its use, and asks
// the second-level cache for it a step before that. Neighbours share through the first.
#pragma once

#include "kernels/depthwise/direct.cuh"

namespace opregistry::kernels {

constexpr int kStepsAhead = 2;

// Whole blocks of this size use up the registers.
constexpr int walk_threads(int side) { return side == 7 ? 256 : 192; }

// A kernel's constants: K x K taps at stride S, and a thread's channels and columns.
template <class Element, int kSide, int kStride>
struct Form {
  static constexpr int K = kSide, S = kStride, V = K == 3 ? 2 : 1, kThreads = walk_threads(K);
  // Of x. A thread has this many over S of y.
  static constexpr int kColumns = 4;
  using T = Element;
  using P = Pack<T, V>;
};

// threadIdx.x runs over channels, and threadIdx.y over slots: groups of columns, and images. A
// block has one band, so that all its threads take the same branches.
struct Walk {
  Divisor channel_blocks, column_groups, bands;
  int band_rows, images;
  dim3 block;
  unsigned blocks;
};

// A block covers `least_rows` rows of its slots or more, so that its sums take little memory.
inline Walk plan_walk(const Depthwise& p, int own_channels, int column_groups, int rows,
                      int least_rows) {
  const int threads = walk_threads(p.rows.kernel);
  const int packs = p.channels / own_channels, pack_bytes = own_channels * size_of(p.dtype);
  const int64_t columns = p.batch * column_groups;
  // Bands overlap, so there are only as many as it takes to fill the device.
  const int64_t wanted_bands = ceil_div(resident_threads(), columns * packs);
  const int most_bands = std::max(rows / (3 * p.rows.kernel), 1);
  const int band_rows =
      round_up(ceil_div(rows, std::min<int64_t>(wanted_bands, most_bands)), p.rows.stride);
  const int bands = ceil_div(rows, band_rows);

  // Favours full warps, neighbours that share their loads, and cache lines that one block writes.
  dim3 block;
  double best = 0;
  for (int parts = ceil_div(packs, threads), tries = 0; tries < 24 && parts <= packs;
       ++parts, ++tries) {
    const int across = ceil_div(packs, parts), bytes = across * pack_bytes;
    const int deep = std::min<int64_t>(std::max(threads / across, 1), columns);
    const double busy =
        double(packs) * deep / (ceil_div(packs, across) * round_up(across * deep, kWarp));
    const double torn =
        parts == 1 || (bytes % 128 == 0 && packs * pack_bytes % 128 == 0) ? 0 : 16.0 / bytes;
    const double score = busy / (1 + torn + 0.3 / deep);
    if (score > best) best = score, block = dim3(across, deep);
  }
  const int channel_blocks = ceil_div<int>(packs, block.x);
  const int images =
      std::clamp<int64_t>(ceil_div<int>(least_rows, block.y * band_rows), 1, p.batch);
  const int64_t slots = ceil_div(p.batch, images) * column_groups;
  return {Divisor(channel_blocks),
          Divisor(column_groups),
          Divisor(bands),
          band_rows,
          images,
          block,
          blocks_for(ceil_div<int64_t>(slots, block.y) * bands * channel_blocks, 1)};
}

template <class F>
struct Place {
  __device__ Place(const Depthwise& p, const Walk& w) {
    int block = blockIdx.x;
    channel = (w.channel_blocks.take(block) * blockDim.x + threadIdx.x) * F::V;
    part = block;
    first_row = w.bands.take(block) * w.band_rows;
    int slot = block * blockDim.y + threadIdx.y;
    column_group = w.column_groups.take(slot);
    first_image = slot * w.images;
  }

  int channel, part, column_group, first_row, first_image;
};

// A row's elements as they were loaded. Nothing touches them, and so waits for them, until `widen`.
template <class F, int N>
struct Loaded {
  using T = typename F::T;
  using Word = std::conditional_t<sizeof(T) * F::V == 8, uint2, uint32_t>;

  __device__ void widen(float (&values)[N][F::V]) const {
#pragma unroll
    for (int i = 0; i < N * F::V; ++i)
      values[i / F::V][i % F::V] = element(words[i / F::V], i % F::V);
  }

  Word words[N] = {};

 private:
  __device__ static float element(uint2 word, int v) {
    return __uint_as_float(v ? word.y : word.x);
  }
  __device__ static float element(uint32_t word, int v) {
    if constexpr (std::is_same_v<T, Half>)
      return v ? __high2float(bit_cast<__half2>(word)) : __low2float(bit_cast<__half2>(word));
    else return __uint_as_float(sizeof(T) == 4 ? word : v ? word & 0xffff0000 : word << 16);
  }
};

// N columns of an image, on one row at a time. Columns outside it are neither read nor written.
template <class F, int N>
class Columns {
 public:
  using T = typename F::T;

  __device__ Columns(const Depthwise& p, int height, int width, int channel, int first,
                     int rows_per_step)
      : p_(p),
        step_(p.channels * sizeof(T)),
        pitch_(width * step_),
        image_size_(p.channels * height * width),
        start_(channel + first * p.channels) {
    const int begin = min(max(-first, 0), N),
              end = channel < p.channels ? max(min(width - first, N), 0) : 0;
    in_image_ = (1u << end) - 1 >> begin << begin;
    // The lanes of a warp share out the columns of a row.
    hinted_ = max(min(int(threadIdx.x % N), end - 1), begin) * step_;
    ahead_ = hinted_ + kStepsAhead * rows_per_step * pitch_;
    // Otherwise the compiler works these out again on every row.
    asm("" : "+r"(step_), "+r"(ahead_));
  }

  __device__ void move_to(const void* tensor, int image, int row) {
    at_ = reinterpret_cast<uintptr_t>(static_cast<const T*>(tensor) + int64_t{image} * image_size_ +
                                      start_) +
          int64_t{row} * pitch_;
    inside_ = image < p_.batch ? in_image_ : 0;
  }
  __device__ void next_row() { at_ += pitch_; }

  __device__ void prefetch(int rows_ahead) const { prefetch_at(hinted_ + rows_ahead * pitch_); }
  __device__ void prefetch_ahead() const { prefetch_at(ahead_); }

  __device__ void load(Loaded<F, N>& row) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (!(inside_ >> i & 1)) continue;
      if constexpr (sizeof(typename F::P) == 2)
        asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(row.words[i]) : "l"(address(i)));
      else row.words[i] = load_aligned<typename Loaded<F, N>::Word>(address(i));
    }
  }

  __device__ void store(const float (&values)[N][F::V]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      using Word = Words<typename F::P>;
      Word* to = reinterpret_cast<Word*>(address(i));
      __builtin_assume(__isGlobal(to));
      if (inside_ >> i & 1) *to = bit_cast<Word>(narrow<T>(values[i]));
    }
  }

 private:
  __device__ T* address(int column) const {
    return reinterpret_cast<T*>(at_ + uint64_t{step_} * column);
  }
  __device__ void prefetch_at(uint32_t offset) const {
    if (inside_) asm volatile("prefetch.global.L2 [%0];" ::"l"(at_ + offset));
  }

  const Depthwise& p_;
  // In bytes.
  uint32_t step_, pitch_, hinted_, ahead_;
  // In elements.
  int image_size_, start_;
  // A bit for each column.
  unsigned in_image_, inside_;
  uintptr_t at_;
};

template <class F>
__device__ __forceinline__ void load_filter(const Depthwise& p, int channel,
                                            float (&weights)[F::K][F::K][F::V]) {
  const auto* from = static_cast<const typename F::T*>(p.weight) +
                     int64_t{min(channel, p.channels - F::V)} * F::K * F::K;
#pragma unroll
  for (int i = 0; i < F::V * F::K * F::K; ++i)
    weights[i / F::K % F::K][i % F::K][i / (F::K * F::K)] = from[i];
}

}  // namespace opregistry::kernels
