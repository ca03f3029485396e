// How a streamed convolution is cut into blocks, and a block's work into chunks.
#pragma once

#include "kernels/depthwise/staging.cuh"

namespace opregistry::kernels {

// The tensor cores take this many strips at once, each this many columns of x wide.
constexpr int kStripsPerWarp = 16, kStripWidth = 8;

enum class Pass { Forward, Backward };

struct Tiling {
  // A block's share.
  int channels, columns, rows, images;
  Divisor channel_groups, column_tiles, bands;
  // A chunk, which is what shared memory holds. A step is one row of y.
  int chunk_images, chunk_steps;
  Divisor threads_per_channel, strips_per_row;
  Runs runs;
  Box x, dy, out;
  int threads, shared_bytes;
  unsigned blocks;
};

Tiling tiling_for(const Depthwise& p, Pass pass, const void* kernel);

// The steps that add to these rows of the tensor that is written, and then close them.
OPREGISTRY_INLINE Range steps_for(Pass pass, int side, int stride, int pad, Range rows) {
  if (pass == Pass::Forward)
    return {std::max(rows.begin, pad / stride), rows.end + ceil_div(side, stride) - 1};
  return {(rows.begin + pad + side * (stride - 1)) / stride - side + 1,
          (rows.end - 1 + pad) / stride + 1};
}

// A block's share of the tensor that is written.
struct Share {
  __device__ Share(const Depthwise& p, const Tiling& t, int height, int width) {
    int block = blockIdx.x;
    const auto range = [](int index, int size, int limit) {
      return Range{index * size, min((index + 1) * size, limit)};
    };
    channels = range(t.channel_groups.take(block), t.channels, p.channels);
    part = block;
    columns = range(t.column_tiles.take(block), t.columns, width);
    rows = range(t.bands.take(block), t.rows, height);
    images = range(block, t.images, p.batch);
  }

  Range images, channels, rows, columns;
  // Among the blocks that have the same channels.
  int part;
};

struct Chunk {
  Range images, steps;
  bool at_top;
};

}  // namespace opregistry::kernels
