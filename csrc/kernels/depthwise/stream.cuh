// What the two streaming kernels share.
//
// A thread owns one column of one channel, and walks down it with the filter and the unfinished
// sums in registers. Its block copies the rows ahead into a ring of stages in shared memory, 16
// bytes at a time, whatever the width, alignment and layout.
//
// A tap that falls off the side of the image has a weight of zero and reads a neighbour. If that
// is not finite the sum is NaN, and the thread then works its column out again from the definition.
#pragma once

#include "kernels/depthwise/direct.cuh"

namespace opregistry::kernels {

constexpr int kStages = 3;
constexpr int kCopyBytes = 16;

// How a box of channels, rows and columns is copied into a stage. Sizes are in elements.
struct Box {
  // The two outer axes in memory order. A pitch is congruent to its stride, modulo one copy.
  int strides[2], pitches[2];
  // How many of those axes join the innermost one in a contiguous run.
  int joined;
  Divisor copies_per_run{1}, middle{1};
  int channel_pitch, row_pitch, column_pitch;
  // Where the box starts in a stage.
  int offset;
};

struct Tiling {
  // A block's share: channels, columns, the rows of a band, and images.
  int channels, columns, rows, images;
  Divisor channel_groups{1}, column_tiles{1}, bands{1};
  // The faster of a thread's two coordinates.
  Divisor lanes{1};
  // Steps that one stage serves. A step is one row of y.
  int steps;
  Box x, dy;
  int stage_size;
  int threads, shared_bytes;
  unsigned blocks;
};

enum class Pass { Forward, Backward };

const Tiling& tiling_for(const Depthwise& p, Pass pass, const void* kernel, int most_threads);

struct Range {
  int begin, end;
  __device__ int size() const { return end - begin; }
};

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
    first_image = int64_t{block} * t.images;
    images = static_cast<int>(min(int64_t{t.images}, p.batch - first_image));
    const int fast = t.lanes.take(slow);
    channel = channels.begin + (p.channels_last() ? fast : slow);
    column = columns.begin + (p.channels_last() ? slow : fast);
    active = channel < channels.end && column < columns.end;
  }

  Range channels, columns, rows;
  int64_t first_image;
  int images, part, channel, column;
  bool active;
};

template <class T>
__device__ __forceinline__ int skew_of(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % kCopyBytes / sizeof(T);
}

// Copies `bytes`, and fills the rest of the 16 with zeros.
__device__ __forceinline__ void copy_async(void* to, const void* from, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(to))),
               "l"(from), "r"(bytes)
               : "memory");
#else
  if (bytes == kCopyBytes) *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
  else
    for (int i = 0; i < bytes / 2; ++i)
      static_cast<uint16_t*>(to)[i] = static_cast<const uint16_t*>(from)[i];
#endif
}

// Starts the copy of a box. Its first element lands at stage[box.offset + skew_of(origin)].
template <class T>
__device__ __forceinline__ void fetch(const Depthwise& p, const Box& box, T* stage, const T* origin,
                                      int channels, int rows, int columns) {
  constexpr int kPerCopy = kCopyBytes / sizeof(T);
  if (rows <= 0 || columns <= 0) return;
  int outer = p.channels_last() ? rows : channels, middle = p.channels_last() ? columns : rows;
  int run = p.channels_last() ? channels : columns;
  if (box.joined >= 1) run += (middle - 1) * box.strides[1], middle = 1;
  if (box.joined == 2) run += (outer - 1) * box.strides[0], outer = 1;
  const int skew = skew_of(origin);
  const int copies =
      outer * static_cast<int>(box.middle.value()) * static_cast<int>(box.copies_per_run.value());
  stage += box.offset + skew;
#pragma unroll 1
  for (int copy = threadIdx.x; copy < copies; copy += blockDim.x) {
    int i = copy;
    const int piece = box.copies_per_run.take(i), j = box.middle.take(i);
    const int start = i * box.strides[0] + j * box.strides[1];
    const int at = piece * kPerCopy - ((skew + start) & (kPerCopy - 1));
    if (j < middle && at < run) {
      copy_async(stage + i * box.pitches[0] + j * box.pitches[1] + at, origin + start + at,
                 min(run - at, kPerCopy) * int{sizeof(T)});
    }
  }
}

// For each image and each stage's worth of `steps`, calls load(stage, image, steps) ahead of time,
// and then compute(stage, image, steps).
template <class T, class Load, class Compute>
__device__ __forceinline__ void stream(const Tiling& t, const Share& share, Range steps, Load load,
                                       Compute compute) {
  extern __shared__ uint4 ring[];
  for (int i = threadIdx.x; i < t.shared_bytes / kCopyBytes; i += blockDim.x) ring[i] = {};
  __syncthreads();

  struct Cursor {
    int image, step, stage;
  };
  const auto visit = [&](Cursor& at, auto action) {
    const int end = min(at.step + t.steps, steps.end);
    action(reinterpret_cast<T*>(ring) + at.stage * t.stage_size, share.first_image + at.image,
           Range{at.step, end});
    at.stage = at.stage + 1 == kStages ? 0 : at.stage + 1;
    at.image += end == steps.end;
    at.step = end == steps.end ? steps.begin : end;
  };
  Cursor ahead = {0, steps.begin, 0}, now = ahead;
#pragma unroll 1
  for (int warm_up = kStages - 1; now.image < share.images; warm_up -= warm_up > 0) {
#if __CUDA_ARCH__ >= 800
    if (!warm_up) asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
#endif
    if (!warm_up) __syncthreads();
    if (ahead.image < share.images) visit(ahead, load);
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    if (!warm_up) visit(now, compute);
  }
}

// Calls function(zero of the element type, kernel side, stride), the last two as constants.
template <class Function>
void visit_geometry(const Depthwise& p, Function function) {
  using std::integral_constant;
  const auto with_side = [&](auto zero, auto side) {
    if (p.rows.stride == 1) function(zero, side, integral_constant<int, 1>{});
    else function(zero, side, integral_constant<int, 2>{});
  };
  visit_float(p.dtype, [&](auto zero) {
    if constexpr (sizeof zero < 8) {
      if (p.rows.kernel == 3) with_side(zero, integral_constant<int, 3>{});
      else if (p.rows.kernel == 5) with_side(zero, integral_constant<int, 5>{});
      else with_side(zero, integral_constant<int, 7>{});
    }
  });
}

}  // namespace opregistry::kernels
