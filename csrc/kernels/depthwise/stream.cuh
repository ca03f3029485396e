// What the two tuned kernels for channels first share.
//
// A thread owns one column of one channel, and walks down it with the filter and the unfinished
// sums in registers. Its block copies the rows ahead into one of two stages in shared memory, 16
// bytes at a time, whatever the width and alignment.
//
// A tap that falls off the side of the image has a weight of zero and reads a neighbour. If that
// is not finite the sum is NaN, and the thread then works its column out again from the definition.
#pragma once

#include "kernels/depthwise/direct.cuh"

namespace opregistry::kernels {

constexpr int kStreamThreads = 128;
constexpr int kStages = 2;
constexpr int kCopyBytes = 16;

// How a box of channels, rows and columns is copied into a stage. Sizes are in elements.
struct Box {
  // What lies in one piece in memory: part of a row, some whole rows, or some whole planes.
  enum class Run { Columns, Rows, Planes } run;
  // From one run to the next. The pitch is congruent to the stride, modulo one copy.
  int stride, pitch;
  Divisor copies_per_run{1};
  int channel_pitch, row_pitch;
  // Where the box starts in a stage.
  int offset;
  // Of the tensor.
  int width, plane, image;
  const void* end;
};

struct Tiling {
  // A block's share: channels, columns, the rows of a band, and images.
  int channels, columns, rows, images;
  Divisor channel_groups{1}, column_tiles{1}, bands{1};
  Divisor lanes{1};
  // Steps that one stage serves. A step is one row of y.
  int steps;
  Box x, dy;
  int stage_size;
  int threads, shared_bytes;
  unsigned blocks;
};

enum class Pass { Forward, Backward };

Tiling tiling_for(const Depthwise& p, Pass pass, const void* kernel);

// The block's share of the tensor that is written, and the thread's place in it.
struct Share {
  __device__ Share(const Depthwise& p, const Tiling& t, int height, int width) {
    int block = blockIdx.x, slow = threadIdx.x;
    const auto range = [](int index, int size, int limit) {
      return Range{index * size, min((index + 1) * size, limit)};
    };
    channels = range(t.channel_groups.take(block), t.channels, p.channels);
    part = block;
    columns = range(t.column_tiles.take(block), t.columns, width);
    rows = range(t.bands.take(block), t.rows, height);
    first_image = block * t.images;
    images = min(t.images, static_cast<int>(p.batch) - first_image);
    const int fast = t.lanes.take(slow);
    active = slow < channels.size() && fast < columns.size();
    // A spare thread works on the first column too, so that the whole block takes the same
    // branches.
    channel = channels.begin + (active ? slow : 0);
    column = columns.begin + (active ? fast : 0);
  }

  Range channels, columns, rows;
  int first_image, images, part, channel, column;
  bool active;
};

// Copies 16 bytes, or as many as there are before the tensor's end.
__device__ __forceinline__ void copy_async(void* to, const void* from, int bytes_left) {
#if __CUDA_ARCH__ >= 800
  if (bytes_left >= kCopyBytes) {
    const auto shared = static_cast<unsigned>(__cvta_generic_to_shared(to));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from) : "memory");
    return;
  }
#else
  if (bytes_left >= kCopyBytes)
    return void(*static_cast<uint4*>(to) = *static_cast<const uint4*>(from));
#endif
#pragma unroll 1
  for (int i = 0; i < bytes_left / 2; ++i)
    static_cast<uint16_t*>(to)[i] = static_cast<const uint16_t*>(from)[i];
}

// A row of the block's first column, in its first channel.
template <class T>
struct Source {
  __device__ Source(const Box& box, const void* tensor, int channel, int column)
      : box(box), corner(static_cast<const T*>(tensor) + (channel * box.plane + column)) {}

  __device__ const T* at(int image, int row) const {
    return corner + int64_t{image} * box.image + row * box.width;
  }
  // Where that element lands in a stage, past the box's offset. Only the address's low bits count.
  __device__ int skew(int image, int row) const {
    const uint32_t start = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(corner)) / sizeof(T);
    return (start + static_cast<uint32_t>(image) * box.image + row * box.width) %
           (kCopyBytes / sizeof(T));
  }

  __device__ __forceinline__ void fetch(T* stage, int image, int channels, Range rows,
                                        int columns) const {
    constexpr int kSize = sizeof(T);
    if (rows.size() <= 0 || columns <= 0) return;
    int runs = rows.size(), length = columns;
    if (box.run != Box::Run::Columns) length += (runs - 1) * box.width, runs = channels;
    if (box.run == Box::Run::Planes) length += (runs - 1) * box.plane, runs = 1;
    // In bytes from here on, counted from the aligned address before the first element.
    const int first = skew(image, rows.begin) * kSize;
    const char* from = reinterpret_cast<const char*>(at(image, rows.begin)) - first;
    char* to = reinterpret_cast<char*>(stage + box.offset);
    const int available =
        static_cast<int>(min(static_cast<const char*>(box.end) - from, ptrdiff_t{INT32_MAX}));
    const int copies = runs * static_cast<int>(box.copies_per_run.value());
#pragma unroll 1
    for (int copy = threadIdx.x; copy < copies; copy += blockDim.x) {
      int run = copy;
      const int piece = box.copies_per_run.take(run), start = first + run * (box.stride * kSize);
      const uint32_t source = (start & -kCopyBytes) + piece * kCopyBytes;
      if (source >= start + length * kSize) continue;
      copy_async(to + (static_cast<int>(source) + run * ((box.pitch - box.stride) * kSize)),
                 from + source, available - source);
    }
  }

  const Box& box;
  const T* corner;
};

// For each image and each stage's worth of `steps`, calls load(stage, image, steps) ahead of time,
// and then compute(stage, image, steps).
template <class T, class Load, class Compute>
__device__ __forceinline__ void stream(const Tiling& t, const Share& share, Range steps, Load load,
                                       Compute compute) {
  extern __shared__ uint4 ring[];
  for (int i = threadIdx.x; i < t.shared_bytes / kCopyBytes; i += blockDim.x) ring[i] = {};

  struct Cursor {
    int image, step, stage;
  };
  const auto visit = [&](Cursor& at, auto action) {
    const int end = min(at.step + t.steps, steps.end);
    action(reinterpret_cast<T*>(ring) + at.stage * t.stage_size, share.first_image + at.image,
           Range{at.step, end});
    at.stage ^= 1;
    at.image += end == steps.end;
    at.step = end == steps.end ? steps.begin : end;
  };
  Cursor ahead = {0, steps.begin, 0}, now = ahead;
  bool started = false;
#pragma unroll 1
  for (; now.image < share.images; started = true) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
    if (ahead.image < share.images) visit(ahead, load);
    if (started) visit(now, compute);
  }
}

}  // namespace opregistry::kernels
