// Moves boxes of a tensor to and from shared memory, 16 bytes at a time.
#pragma once

#include "kernels/depthwise/direct.cuh"

namespace opregistry::kernels {

constexpr int kCopyBytes = 16, kLineBytes = 128;
// A copy holds on to its address registers for a while, so a loop makes several at a time.
constexpr int kBatch = 2;

__device__ __forceinline__ uint32_t shared_base() {
  extern __shared__ uint4 all_shared[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(all_shared));
}

template <class T>
__device__ __forceinline__ T* shared_at(uint32_t address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// A run is what lies in one piece in the tensor: part of a row, some whole rows of a channel, or
// some whole planes. A team of threads copies each.
struct Runs {
  enum class Of { Columns, Rows, Planes } of;
  Divisor threads_per_team, teams_per_turn;
  // A turn is a row if runs are of columns, and otherwise an image.
  int turns_at_once;
};

// How images, channels, rows and columns lie, in bytes.
struct Box {
  // In the tensor.
  int column_stride, row_stride, channel_stride, image_stride, turn_stride;
  int64_t tensor_bytes;
  // In shared memory. Each is congruent to the stride, modulo one copy.
  int row_pitch, channel_pitch, image_pitch, turn_pitch;
  int offset;
  // Channels last only.
  Divisor columns;
};

// Some rows that are in shared memory. `origin` is where row 0 and column 0 would be.
struct Window {
  int origin;
  Range rows;
};

// Copies 16 bytes without waiting.
__device__ __forceinline__ void copy_async(uint32_t to, const char* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
#else
  *shared_at<uint4>(to) = load_aligned<uint4>(from);
#endif
}

__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

template <class P>
__device__ __forceinline__ void copy_out(char* to, uint32_t from, Activation activation) {
  Words<P> words = *shared_at<Words<P>>(from);
  if (activation != Activation::None) {
    P pack = bit_cast<P>(words);
#pragma unroll
    for (auto& value : pack.at) value = activated<float>(activation, value);
    words = bit_cast<Words<P>>(pack);
  }
  __stwb(reinterpret_cast<Words<P>*>(to), words);
}

__device__ __forceinline__ void copy_out_batch(char* to, int stride, uint32_t from, int pitch) {
  uint4 words[kBatch];
#pragma unroll
  for (int i = 0; i < kBatch; ++i) words[i] = *shared_at<uint4>(from + i * pitch);
#pragma unroll
  for (int i = 0; i < kBatch; ++i) __stwb(reinterpret_cast<uint4*>(to + i * stride), words[i]);
}

// A block's channels and columns of a channels-first tensor. An element keeps its place within 16
// bytes, so any width and alignment will do.
template <class T>
class StagedPlanes {
 public:
  __device__ StagedPlanes(const Runs& runs, const Box& box, const void* tensor, Range channels,
                          Range columns)
      : runs_(runs),
        box_(box),
        columns_(columns),
        corner_(reinterpret_cast<uintptr_t>(tensor) +
                (channels.begin * box.channel_stride + columns.begin * kSize)),
        end_(static_cast<const char*>(tensor) + box.tensor_bytes),
        least_length_(columns.size() * kSize + (runs.of == Runs::Of::Planes
                                                    ? (channels.size() - 1) * box.channel_stride
                                                    : 0)),
        first_turn_(threadIdx.x),
        lane_(runs.threads_per_team.take(first_turn_)),
        channel_(runs.teams_per_turn.take(first_turn_)) {
    if (first_turn_ >= runs.turns_at_once || channel_ >= channels.size()) first_turn_ = INT32_MAX;
  }

  __device__ Range columns() const { return columns_; }

  __device__ Window window(int image, Range rows) const {
    return {box_.offset + static_cast<int>(address(image, rows) % kCopyBytes) -
                rows.begin * box_.row_pitch - columns_.begin * kSize,
            rows};
  }

  __device__ __forceinline__ void fetch(Range images, Range rows) const {
    for_runs(images, rows, [&](const char* from, uint32_t to, int begin, int end) {
      // A copy may read past the run, but not past the tensor.
      const int rounded = round_up<unsigned>(end, kCopyBytes);
      const int whole = from + rounded <= end_ ? rounded : end & -kCopyBytes;
      int at = lane_ * kCopyBytes;
      if (at + kCopyBytes <= begin) at += reach();
#pragma unroll 1
      for (; at + (kBatch - 1) * reach() < whole; at += kBatch * reach()) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) copy_async(to + at + i * reach(), from + at + i * reach());
      }
#pragma unroll 1
      for (; at < whole; at += reach()) copy_async(to + at, from + at);
      at = whole + lane_ * kSize;
      if (at < end) *shared_at<T>(to + at) = *reinterpret_cast<const T*>(from + at);
    });
  }

  __device__ __forceinline__ void flush(Range images, Range rows, Activation activation) const {
    for_runs(images, rows, [&](char* to, uint32_t from, int begin, int end) {
      const int whole = end & -kCopyBytes;
      int at = lane_ * kCopyBytes;
      if (at < begin) at += reach();
#pragma unroll 1
      for (; activation == Activation::None && at + (kBatch - 1) * reach() < whole;
           at += kBatch * reach())
        copy_out_batch(to + at, reach(), from + at, reach());
#pragma unroll 1
      for (; at < whole; at += reach()) copy_out<Pack<T>>(to + at, from + at, activation);
      if ((begin | end) % kCopyBytes == 0) return;
      const int head_end = min((begin + kCopyBytes - 1) & -kCopyBytes, end);
      // Of the elements at both ends, a lane takes one each.
#pragma unroll 1
      for (int from_end = 0; from_end < 2; ++from_end) {
        at = (from_end ? max(whole, head_end) : begin) + lane_ * kSize;
        if (at < (from_end ? end : head_end)) copy_out<Pack<T, 1>>(to + at, from + at, activation);
      }
    });
  }

 private:
  static constexpr int kSize = sizeof(T);

  __device__ int reach() const { return runs_.threads_per_team.value() * kCopyBytes; }

  __device__ uintptr_t address(int image, Range rows) const {
    return corner_ + uint64_t{uint32_t(image)} * uint32_t(box_.image_stride) +
           uint32_t(rows.begin * box_.row_stride);
  }

  // Calls copy(in the tensor, in shared memory, begin, end) for the thread's runs. Bytes are
  // counted from the start of the run's cache line, so that eight lanes take a whole line.
  template <class Copy>
  __device__ __forceinline__ void for_runs(Range images, Range rows, Copy copy) const {
    if (rows.size() == 0 || columns_.size() == 0) return;
    const bool by_row = runs_.of == Runs::Of::Columns;
    const int turns = by_row ? rows.size() : images.size(),
              length = least_length_ + (by_row ? 0 : (rows.size() - 1) * box_.row_stride);
    const uintptr_t first = address(images.begin, rows);
    const uint32_t staged =
        shared_base() + box_.offset + first % kCopyBytes + channel_ * box_.channel_pitch;
#pragma unroll 1
    for (int turn = first_turn_; turn < turns; turn += runs_.turns_at_once) {
      const uintptr_t run = first + uint32_t(channel_ * box_.channel_stride) +
                            uint64_t{uint32_t(turn)} * uint32_t(box_.turn_stride);
      const int begin = run % kLineBytes;
      copy(reinterpret_cast<char*>(run & -uintptr_t{kLineBytes}),
           staged + turn * box_.turn_pitch - begin, begin, begin + length);
    }
  }

  const Runs& runs_;
  const Box& box_;
  Range columns_;
  uintptr_t corner_;
  const char* end_;
  // Of a run with one row.
  int least_length_;
  // The thread's place among the teams.
  int first_turn_, lane_, channel_;
};

// The same for channels last. Eight channels of a pixel are one copy, and count as one element of
// one channel in shared memory. A thread copies one column of those.
template <class T>
class StagedPixels {
 public:
  __device__ StagedPixels(const Runs& runs, const Box& box, const void* tensor, Range channels,
                          Range columns)
      : runs_(runs),
        box_(box),
        columns_(columns),
        corner_(reinterpret_cast<uintptr_t>(tensor) +
                (channels.begin * sizeof(T) + columns.begin * box.column_stride)),
        packs_(channels.size() / Pack<T>::kSize) {}

  __device__ Range columns() const { return columns_; }

  __device__ Window window(int, Range rows) const {
    return {box_.offset - rows.begin * box_.row_pitch - columns_.begin * kCopyBytes, rows};
  }

  __device__ __forceinline__ void fetch(Range images, Range rows) const {
    for_columns(images, rows, [&](const char* from, uint32_t to) {
#pragma unroll kBatch
      for (int i = rows.size(); i > 0; --i, from += box_.row_stride, to += box_.row_pitch)
        copy_async(to, from);
    });
  }

  __device__ __forceinline__ void flush(Range images, Range rows, Activation activation) const {
    for_columns(images, rows, [&](char* to, uint32_t from) {
      const int stride = box_.row_stride, pitch = box_.row_pitch;
      int left = rows.size();
#pragma unroll 1
      for (; activation == Activation::None && left >= kBatch; left -= kBatch) {
        copy_out_batch(to, stride, from, pitch);
        to += kBatch * stride, from += kBatch * pitch;
      }
#pragma unroll 1
      for (; left > 0; --left, to += stride, from += pitch) copy_out<Pack<T>>(to, from, activation);
    });
  }

 private:
  template <class Copy>
  __device__ __forceinline__ void for_columns(Range images, Range rows, Copy copy) const {
#pragma unroll 1
    for (int index = threadIdx.x;; index += blockDim.x) {
      int image = index;
      const int pack = runs_.teams_per_turn.take(image), column = box_.columns.take(image);
      if (image >= images.size()) return;
      if (pack >= packs_ || column >= columns_.size()) continue;
      char* in_tensor = reinterpret_cast<char*>(
          corner_ + uint64_t{uint32_t(images.begin + image)} * uint32_t(box_.image_stride) +
          uint32_t(rows.begin * box_.row_stride + column * box_.column_stride + pack * kCopyBytes));
      uint32_t staged = shared_base() + box_.offset + image * box_.image_pitch +
                        pack * box_.channel_pitch + column * kCopyBytes;
      copy(in_tensor, staged);
    }
  }

  const Runs& runs_;
  const Box& box_;
  Range columns_;
  uintptr_t corner_;
  int packs_;
};

}  // namespace opregistry::kernels
