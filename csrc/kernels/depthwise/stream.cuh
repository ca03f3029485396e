// The kernels that work from shared memory. A block streams its share through it, a chunk at a
// time, and a walker goes down the rows there with the filter and the open sums in registers.
//
// Forward, a step adds S rows of x to the open rows of y, and closes the oldest. Backward, it adds
// a row of dy to the K open rows of dx and closes S, and the same K rows of x meet it for dw.
//
// Walkers give a weight of zero to some pixels that a sum must not read. If such a pixel is not
// finite the sum is NaN, and the block then works it out again from the definition.
#pragma once

#include "kernels/depthwise/tiling.cuh"

namespace opregistry::kernels {

// Small rather than fast, as every kernel holds a copy.
template <class T, int K, int S, Pass kPass>
__device__ __forceinline__ void redo_nans(const Depthwise& p, const Share& share) {
  constexpr bool kForward = kPass == Pass::Forward;
  const int height = kForward ? p.rows.out : p.rows.in,
            read_height = kForward ? p.rows.in : p.rows.out;
  const int width = kForward ? p.columns.out : p.columns.in,
            read_width = kForward ? p.columns.in : p.columns.out;
  // The row or column that a tap joins to this one, or a negative number.
  const auto joined = [](int at, int tap, int pad) {
    return kForward ? at * S - pad + tap : (at + pad - tap) % S ? -1 : (at + pad - tap) / S;
  };
  const int pixel = p.channels_last() ? p.channels : 1, own_width = share.columns.size();
#pragma unroll 1
  for (int64_t n = share.images.begin; n < share.images.end; ++n) {
#pragma unroll 1
    for (int channel = share.channels.begin; channel < share.channels.end; ++channel) {
      const auto plane = [&](int size) {
        return n * p.channels * size + channel * (p.channels_last() ? 1 : size);
      };
      T* out = static_cast<T*>(kForward ? p.y : p.dx.data) + plane(height * width);
      const T* from =
          static_cast<const T*>(kForward ? p.x : p.dy) + plane(read_height * read_width);
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < share.rows.size() * own_width; i += blockDim.x) {
        const int row = share.rows.begin + i / own_width,
                  column = share.columns.begin + i % own_width;
        T& value = out[(row * width + column) * pixel];
        if (!isnan(float(value))) continue;
        float sum = kForward && p.bias ? float(static_cast<const T*>(p.bias)[channel]) : 0;
#pragma unroll 1
        for (int tap = 0; tap < K * K; ++tap) {
          const int r = joined(row, tap / K, p.rows.pad),
                    c = joined(column, tap % K, p.columns.pad);
          if (below(r, read_height) && below(c, read_width)) {
            sum += float(static_cast<const T*>(p.weight)[channel * K * K + tap]) *
                   float(from[(r * read_width + c) * pixel]);
          }
        }
        value = kForward ? activated(p.activation, sum) : sum;
      }
    }
  }
}

// Visits a block's chunks in order.
class Chunks {
 public:
  __device__ Chunks(const Tiling& t, const Share& share, Range steps)
      : t_(t),
        steps_(steps),
        last_image_(share.images.end),
        image_(share.images.begin),
        step_(steps.begin) {}

  __device__ bool done() const { return image_ >= last_image_; }
  __device__ Chunk operator*() const {
    return {{image_, min(image_ + t_.chunk_images, last_image_)},
            {step_, min(step_ + t_.chunk_steps, steps_.end)},
            step_ == steps_.begin};
  }
  __device__ void operator++() {
    step_ += t_.chunk_steps;
    if (step_ >= steps_.end) step_ = steps_.begin, image_ += t_.chunk_images;
  }

 private:
  const Tiling& t_;
  Range steps_;
  int last_image_, image_, step_;
};

// Returns what start() makes, after walk(that, chunk) has seen every chunk.
template <class Fetch, class Start, class Walk, class Flush>
__device__ __forceinline__ auto stream(Chunks chunks, Fetch fetch, Start start, Walk walk,
                                       Flush flush) {
  fetch(*chunks);
  auto walker = start();
#pragma unroll 1
  while (!chunks.done()) {
    const Chunk chunk = *chunks;
    ++chunks;
    wait_for_copies();
    __syncthreads();
    walk(walker, chunk);
    __syncthreads();
    if (!chunks.done()) fetch(*chunks);
    flush(chunk);
  }
  return walker;
}

// What such a walker reads beside its rows must be finite, or its work would be done twice.
template <class Walker>
__device__ __forceinline__ void clear_margins(const Tiling& t) {
  if constexpr (Walker::kReadsMargins) {
#pragma unroll 1
    for (int at = threadIdx.x * kCopyBytes; at < t.out.offset; at += blockDim.x * kCopyBytes)
      *shared_at<uint4>(shared_base() + at) = {};
    __syncthreads();
  }
}

// A bound on a block's size is the portable way to limit its registers.
constexpr int threads_with(int registers) { return 512 / registers * 128; }

template <class Walker>
__global__ void __launch_bounds__(threads_with(Walker::kRegisters), 1)
    stream_forward_kernel(const __grid_constant__ Depthwise p, const __grid_constant__ Tiling t) {
  using T = typename Walker::T;
  using Staging = typename Walker::Staging;
  constexpr int K = Walker::K, S = Walker::S, kLag = ceil_div(K, S) - 1;
  const Share share(p, t, p.rows.out, p.columns.out);
  const int left = share.columns.begin * S - p.columns.pad;
  const Staging x(t.runs, t.x, p.x, share.channels,
                  Range{left, left + (share.columns.size() - 1) * S + K} & Range{0, p.columns.in});
  const Staging y(t.runs, t.out, p.y, share.channels, share.columns);
  const auto x_rows = [&](const Chunk& c) {
    return Range{c.steps.begin * S - p.rows.pad, c.steps.end * S - p.rows.pad} &
           Range{0, p.rows.in};
  };
  const auto y_rows = [&](const Chunk& c) {
    return Range{c.steps.begin - kLag, c.steps.end - kLag} & share.rows;
  };
  clear_margins<Walker>(t);
  const Walker walker = stream(
      Chunks(t, share, steps_for(Pass::Forward, K, S, p.rows.pad, share.rows)),
      [&](const Chunk& c) { x.fetch(c.images, x_rows(c)); },
      [&] { return Walker(p, t, share, x.columns()); },
      [&](Walker& walker, const Chunk& c) {
        walker.walk(p, t, c, x.window(c.images.begin, x_rows(c)),
                    y.window(c.images.begin, y_rows(c)));
      },
      [&](const Chunk& c) { y.flush(c.images, y_rows(c), p.activation); });
  if (__syncthreads_or(!isfinite(walker.checksum)))
    redo_nans<T, K, S, Pass::Forward>(p, Share(p, t, p.rows.out, p.columns.out));
}

template <class Walker>
__global__ void __launch_bounds__(threads_with(Walker::kRegisters), 1)
    stream_backward_kernel(const __grid_constant__ Depthwise p, const __grid_constant__ Tiling t,
                           float* partials) {
  using T = typename Walker::T;
  using Staging = typename Walker::Staging;
  constexpr int K = Walker::K, S = Walker::S;
  const Share share(p, t, p.rows.in, p.columns.in);
  const Staging dy(
      t.runs, t.dy, p.dy, share.channels,
      steps_for(Pass::Backward, K, S, p.columns.pad, share.columns) & Range{0, p.columns.out});
  const Staging x(t.runs, t.x, p.x, share.channels, share.columns);
  const Staging dx(t.runs, t.out, p.dx.data, share.channels, share.columns);
  const auto dy_rows = [&](const Chunk& c) { return c.steps & Range{0, p.rows.out}; };
  // Rows of other bands count as zero, so that each product is summed once.
  const auto own_rows = [&](const Chunk& c, int ahead, bool wanted) {
    const int first = c.steps.begin * S - p.rows.pad + ahead;
    return Range{first, wanted ? first + c.steps.size() * S : first} & share.rows;
  };
  const auto x_rows = [&](const Chunk& c) { return own_rows(c, K - S, p.dw.data); };
  const auto dx_rows = [&](const Chunk& c) { return own_rows(c, 0, p.dx.data); };
  // Earlier rows of dy are counted by the band above.
  const int first_for_bias = !p.db.data         ? INT32_MAX
                             : share.rows.begin ? (share.rows.begin - 1 + p.rows.pad) / S + 1
                                                : 0;
  clear_margins<Walker>(t);
  const Walker walker = stream(
      Chunks(t, share, steps_for(Pass::Backward, K, S, p.rows.pad, share.rows)),
      [&](const Chunk& c) {
        dy.fetch(c.images, dy_rows(c));
        x.fetch(c.images, x_rows(c));
      },
      [&] { return Walker(p, t, share, dy.columns()); },
      [&](Walker& walker, const Chunk& c) {
        walker.walk(p, t, c, first_for_bias, dy.window(c.images.begin, dy_rows(c)),
                    x.window(c.images.begin, x_rows(c)), dx.window(c.images.begin, dx_rows(c)));
      },
      [&](const Chunk& c) { dx.flush(c.images, dx_rows(c), Activation::None); });
  const bool has_nan = __syncthreads_or(!isfinite(walker.checksum));
  if (partials) walker.store_filter_gradients(p, t, share, partials);
  if (has_nan && p.dx.data)
    redo_nans<T, K, S, Pass::Backward>(p, Share(p, t, p.rows.in, p.columns.in));
}

template <class Walker>
void launch_forward(const Cuda& cuda, const Depthwise& p) {
  const auto kernel = stream_forward_kernel<Walker>;
  const Tiling t = tiling_for(p, Pass::Forward, reinterpret_cast<const void*>(kernel));
  kernel<<<t.blocks, t.threads, t.shared_bytes, cuda.stream()>>>(p, t);
}

template <class Walker>
void launch_backward(const Cuda& cuda, const Depthwise& p) {
  const auto kernel = stream_backward_kernel<Walker>;
  const Tiling t = tiling_for(p, Pass::Backward, reinterpret_cast<const void*>(kernel));
  const int64_t parts = t.blocks / t.channel_groups.value() * Walker::parts_per_block(t);
  float* partials = p.wants_filter_gradients()
                        ? cuda.scratch<float>(parts * p.channels * (p.taps() + 1))
                        : nullptr;
  kernel<<<t.blocks, t.threads, t.shared_bytes, cuda.stream()>>>(p, t, partials);
  if (partials) finish_filter_gradients(cuda, p, partials, parts);
}

}  // namespace opregistry::kernels
