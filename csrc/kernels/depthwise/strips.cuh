// How a warp reads and writes 16 strips of an image, side by side or from several images, as the
// rows of a matrix. Channels first, it has one channel. Channels last, it has the two of a word.
#pragma once

#include "kernels/common/tensor_cores.cuh"
#include "kernels/depthwise/tiling.cuh"

namespace opregistry::kernels {

// A lane holds every fourth column of a strip, as neighbouring lanes then share few banks.
__device__ __forceinline__ int held_column(int index) { return threadIdx.x % 4 + 4 * index; }
// The column that the lane's row stands for, in a matrix that is transposed.
__device__ __forceinline__ int transposed_column() {
  const int row = threadIdx.x % kWarp / 4;
  return row / 2 + 4 * (row % 2);
}

__device__ __forceinline__ uint32_t permuted(uint32_t low, uint32_t high, uint32_t selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
  return low;
}

// The two strips that a lane has a part in.
template <int V>
struct Strips {
  static constexpr int kPixelBytes = V == 1 ? 2 : kCopyBytes, kNoImage = INT32_MAX;

  __device__ Strips(const Tiling& t, const Share& share, int width) {
    channel = threadIdx.x;
    const int thread = t.threads_per_channel.take(channel);
    channel *= V;
    const bool spare = channel >= share.channels.size();
    if (spare) channel = 0;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      image[h] = thread / kWarp * kStripsPerWarp + thread % kWarp / 4 + 8 * h;
      column[h] = share.columns.begin + t.strips_per_row.take(image[h]) * width;
      if (spare || image[h] >= t.chunk_images || column[h] >= share.columns.end)
        image[h] = kNoImage, column[h] = share.columns.begin;
    }
  }

  // Of the lane's first column from `first` on.
  __device__ uint32_t address(const Box& box, int h, int first) const {
    constexpr int kPerPixel = kPixelBytes / 2;
    return shared_base() + channel / kPerPixel * box.channel_pitch + channel % kPerPixel * 2 +
           (image[h] == kNoImage ? 0 : image[h] * box.image_pitch) +
           (first + held_column(0)) * kPixelBytes;
  }

  // The channel is counted from the block's first, and the images from the chunk's.
  int channel, image[2], column[2];
};

// Channels last, strips of eight pixels all start in one bank. Every other strip therefore takes
// each pair of its columns in reverse.
template <int V, int kWidth>
__device__ __forceinline__ int reverses_pairs() {
  return V == 2 && kWidth == 8 ? threadIdx.x / 4 % 2 : 0;
}

// Reads a row of 4 * kCount columns for each strip. Those that are not staged count as zero.
template <int V, int kWidth, int kCount>
class Reader {
  static constexpr int kStep = 4 * Strips<V>::kPixelBytes, kPairs = ceil_div(kCount, 2);

 public:
  struct Row {
    uint32_t at[2 * kPairs][2] = {};
  };

  template <class First>
  __device__ Reader(const Box& box, const Strips<V>& strips, Range staged, First first_column) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int first = first_column(strips.column[h]);
      addresses_[h] = strips.address(box, h, first);
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const bool low = staged.has(first + held_column(2 * pair)),
                   high = staged.has(first + held_column(2 * pair + 1));
        keep_[2 * pair + h] = V == 1 ? (low ? 0x10 : 0x22) | (high ? 0x5400 : 0x2200)
                                     : (low ? 0xffff : 0) | (high ? 0xffff0000 : 0);
      }
    }
  }

  __device__ void drop_strip(int h) {
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) keep_[2 * pair + h] = V == 1 ? 0x2222 : 0;
  }

  __device__ __forceinline__ Row load(int offset) const {
    using Word = std::conditional_t<V == 1, uint16_t, uint32_t>;
    const int reversed = reverses_pairs<V, kWidth>();
    Row row;
#pragma unroll
    for (int i = 0; i < 4 * kPairs; ++i) {
      const int pair = i / 4, h = i / 2 % 2, second = i % 2;
      if (V == 1 && 2 * pair + second >= kCount) continue;
      row.at[2 * pair + h][second] =
          *shared_at<Word>(addresses_[h] + (second ^ reversed) * kStep + offset + 2 * pair * kStep);
    }
    return row;
  }

  // Waits for the row, and gives one channel of it.
  template <int kWords>
  __device__ __forceinline__ void unpack(const Row& row, int v, uint32_t (&words)[kWords]) const {
    const uint32_t halves = (reverses_pairs<V, kWidth>() ? 0x1054 : 0x5410) + v * 0x2222;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (i >= 2 * kPairs) words[i] = 0;
      else if (V == 1) words[i] = permuted(row.at[i][0], row.at[i][1], keep_[i]);
      else words[i] = permuted(row.at[i][0], row.at[i][1], halves) & keep_[i];
    }
  }

 private:
  uint32_t addresses_[2];
  // For each word, a mask or, with one channel, the bytes to take. Byte 2 is then always zero.
  uint32_t keep_[2 * kPairs];
};

// Writes a row of kWidth columns for each strip.
template <class T, int V, int kWidth>
class Writer {
  static constexpr int kStep = 4 * Strips<V>::kPixelBytes, kCount = kWidth / 4;

 public:
  __device__ Writer(const Box& box, const Strips<V>& strips, Range columns) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      addresses_[h] = strips.address(box, h, strips.column[h]);
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        exists_[h][i] =
            columns.has(strips.column[h] + held_column(i ^ reverses_pairs<V, kWidth>()));
    }
  }

  __device__ void drop_strip(int h) {
#pragma unroll
    for (bool& exists : exists_[h]) exists = false;
  }

  __device__ __forceinline__ void write(bool wanted, int offset, const float (&sums)[V][4]) const {
    const int reversed = reverses_pairs<V, kWidth>();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      using Word = Words<Pack<T, V>>;
      Word words[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float values[V];
#pragma unroll
        for (int v = 0; v < V; ++v) values[v] = sums[v][2 * h + i];
        words[i] = bit_cast<Word>(narrow<T>(values));
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Word word = reversed ? words[kCount - 1 - i] : words[i];
        if (wanted & exists_[h][i])
          *shared_at<Word>(addresses_[h] + (i ^ reversed) * kStep + offset) = word;
      }
    }
  }

 private:
  uint32_t addresses_[2];
  bool exists_[2][kCount];
};

}  // namespace opregistry::kernels
