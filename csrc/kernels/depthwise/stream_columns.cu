// Walkers for float32. A thread owns one column of one channel. A tap that falls off the side of
// the image has a weight of zero, and reads a neighbour.
#include "kernels/depthwise/stream.cuh"

namespace opregistry::kernels {
namespace {

struct Column {
  __device__ Column(const Tiling& t, const Share& share) {
    channel = threadIdx.x;
    column = t.threads_per_channel.take(channel);
    active = channel < share.channels.size() && column < share.columns.size();
    // A spare thread works on the first column too, so that all take the same branches.
    if (!active) channel = column = 0;
  }

  __device__ uint32_t address(const Box& box, int column) const {
    return shared_base() + channel * box.channel_pitch + column * sizeof(float);
  }

  // Counted from the block's first.
  int channel, column;
  bool active;
};

// Calls step(index, whether it is in `inner`, as a constant) for each of the steps.
template <int kUnroll, class Step>
__device__ __forceinline__ void over_steps(Range steps, Range inner, Step step) {
#pragma unroll 1
  for (int index = steps.begin; index < steps.end;) {
    if (index >= inner.begin) {
#pragma unroll kUnroll
      for (; index < inner.end; ++index) step(index, std::true_type{});
      if (index == steps.end) break;
    }
    step(index++, std::false_type{});
  }
}

template <int kSide, int kStride>
struct ColumnForward {
  using T = float;
  using Staging = StagedPlanes<T>;
  static constexpr int K = kSide, S = kStride, kOpen = ceil_div(K, S);
  static constexpr int kRegisters = K == 7 ? 128 : K == 5 ? 80 : 64;
  static constexpr bool kReadsMargins = true;

  __device__ ColumnForward(const Depthwise& p, const Tiling& t, const Share& share,
                           Range x_columns) {
    const Column own(t, share);
    const int channel = share.channels.begin + own.channel,
              column = share.columns.begin + own.column, left = column * S - p.columns.pad;
    const float* filter = static_cast<const float*>(p.weight) + channel * K * K;
#pragma unroll
    for (int tap = 0; tap < K * K; ++tap)
      weights[tap / K][tap % K] = x_columns.has(left + tap % K) ? filter[tap] : 0;
    bias = p.bias ? static_cast<const float*>(p.bias)[channel] : 0;
    x_address = own.address(t.x, left);
    y_address = own.address(t.out, column);
    active = own.active;
  }

  __device__ __forceinline__ void walk(const Depthwise& p, const Tiling& t, const Chunk& chunk,
                                       Window x, Window y) {
    const int pad = p.rows.pad, first_to_close = active ? y.rows.begin + kOpen - 1 : INT32_MAX;
    const Range with_all_rows = {(x.rows.begin + pad + S - 1) / S, (x.rows.end + pad) / S};
#pragma unroll 1
    for (int image = 0; image < chunk.images.size(); ++image) {
      if (chunk.at_top) {
#pragma unroll
        for (float& sum : open) sum = bias;
      }
      uint32_t from = x.origin + x_address + image * t.x.image_pitch +
                      (chunk.steps.begin * S - pad) * t.x.row_pitch;
      uint32_t to = y.origin + y_address + image * t.out.image_pitch +
                    (chunk.steps.begin - (kOpen - 1)) * t.out.row_pitch;
      over_steps<2>(chunk.steps, with_all_rows, [&](int step, auto inner) {
        // Each sum starts from its younger neighbour's, which moves them along at no cost.
        float sums[kOpen];
#pragma unroll
        for (int age = 0; age < kOpen; ++age) sums[age] = age ? open[max(age - 1, 0)] : bias;
#pragma unroll
        for (int s = 0; s < S; ++s, from += t.x.row_pitch) {
          bool has_row = inner || (S > 1 && x.rows.has(step * S + s - pad));
          if (!has_row) continue;
#pragma unroll
          for (int j = 0; j < K; ++j) {
            const float value = shared_at<float>(from)[j];
#pragma unroll
            for (int age = (K - 1 - s) / S; age >= 0; --age)
              sums[age] += weights[age * S + s][j] * value;
          }
        }
#pragma unroll
        for (int age = 0; age < kOpen - 1; ++age) open[age] = sums[age];
        checksum += sums[kOpen - 1];
        if (step >= first_to_close) *shared_at<float>(to) = sums[kOpen - 1];
        to += t.out.row_pitch;
      });
    }
  }

  float weights[K][K], bias, open[kOpen - 1], checksum = 0;
  uint32_t x_address, y_address;
  bool active;
};

// Sums `count` values that each thread has left in shared memory over the columns of each channel.
__device__ __noinline__ void sum_over_columns(const Tiling& t, int channels, int columns, int count,
                                              int per_filter, float* partials) {
  constexpr int kLanes = 4;
  __syncthreads();
  const int items = channels * count;
  for (int item = threadIdx.x / kLanes; item < round_up(items, kWarp / kLanes);
       item += blockDim.x / kLanes) {
    const int channel = item / count, index = item % count;
    const float* values =
        shared_at<float>(shared_base()) + index * blockDim.x + channel * t.columns;
    float total = 0;
#pragma unroll 1
    for (int column = threadIdx.x % kLanes; column < columns && item < items; column += kLanes)
      total += values[column];
    total = reduce_group(total, kLanes, Plus{});
    if (item < items && threadIdx.x % kLanes == 0) partials[channel * per_filter + index] = total;
  }
}

template <int kSide, int kStride>
struct ColumnBackward {
  using T = float;
  using Staging = StagedPlanes<T>;
  // A column of x is read by `kTaps` taps of a row, which are S apart from `phase` on.
  static constexpr int K = kSide, S = kStride, kTaps = ceil_div(K, S), kCentre = K / 2;
  static constexpr int kRegisters = K == 3 ? 80 : K == 7 && S == 1 ? 168 : 128;
  static constexpr bool kReadsMargins = true;

  static int parts_per_block(const Tiling&) { return 1; }

  __device__ ColumnBackward(const Depthwise& p, const Tiling& t, const Share& share,
                            Range dy_columns) {
    const Column own(t, share);
    const int column = share.columns.begin + own.column, phase = (column + p.columns.pad) % S,
              right = (column + p.columns.pad) / S;
    const float* filter =
        static_cast<const float*>(p.weight) + (share.channels.begin + own.channel) * K * K + phase;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const bool reads = phase + tap * S < K && dy_columns.has(right - tap);
      real_taps |= reads << (phase + tap * S);
#pragma unroll
      for (int i = 0; i < K; ++i) weights[i][tap] = reads ? filter[i * K + tap * S] : 0;
    }
    dy_address = own.address(t.dy, right);
    x_address = own.address(t.x, column);
    dx_address = own.address(t.out, column);
    active = own.active;
  }

  __device__ __forceinline__ void walk(const Depthwise& p, const Tiling& t, const Chunk& chunk,
                                       int first_for_bias, Window dy, Window x, Window dx) {
    // Only a band's first step can start above its rows of x, and only its last below those of dx.
    const int pad = p.rows.pad, last_x = x.rows.size() ? x.rows.end + pad - K + S : INT32_MIN,
              first_dx = active && dx.rows.size() ? dx.rows.begin + pad : INT32_MAX;
#pragma unroll 1
    for (int image = 0; image < chunk.images.size(); ++image) {
      if (chunk.at_top) {
#pragma unroll
        for (int i = 0; i < K - S; ++i) open[i] = xs[i] = 0;
      }
      const int row = chunk.steps.begin * S - p.rows.pad;
      uint32_t from_dy =
          dy.origin + dy_address + image * t.dy.image_pitch + chunk.steps.begin * t.dy.row_pitch;
      uint32_t from_x =
          x.origin + x_address + image * t.x.image_pitch + (row + K - S) * t.x.row_pitch;
      uint32_t to = dx.origin + dx_address + image * t.out.image_pitch + row * t.out.row_pitch;
      over_steps<K == 7 && S == 1 ? 1 : 2>(chunk.steps, dy.rows, [&](int step, auto has_dy) {
        float sums[K];
#pragma unroll
        for (int i = 0; i < K; ++i) sums[i] = i < K - S ? open[min(i, K - S - 1)] : 0;
#pragma unroll
        for (int i = K - S; i < K; ++i, from_x += t.x.row_pitch)
          xs[i] = (S == 1 ? step < last_x : x.rows.has(step * S - pad + i))
                      ? *shared_at<float>(from_x)
                      : 0;
        // The centre tap of every output lies inside the image, so one thread counts it.
        if (has_dy && step >= first_for_bias) db += shared_at<float>(from_dy)[-(kCentre / S)];
#pragma unroll
        for (int tap = 0; has_dy && tap < kTaps; ++tap) {
          const float value = shared_at<float>(from_dy)[-tap];
#pragma unroll
          for (int i = 0; i < K; ++i) sums[i] += weights[i][tap] * value;
#pragma unroll
          for (int i = 0; i < K; ++i) dw[i][tap] += xs[i] * value;
        }
#pragma unroll
        for (int i = 0; i < S; ++i, to += t.out.row_pitch) {
          checksum += sums[i];
          if (S == 1 ? step >= first_dx : active && dx.rows.has(step * S - pad + i))
            *shared_at<float>(to) = sums[i];
        }
#pragma unroll
        for (int i = 0; i < K - S; ++i) open[i] = sums[i + S], xs[i] = xs[i + S];
        from_dy += t.dy.row_pitch;
      });
    }
  }

  __device__ __forceinline__ void store_filter_gradients(const Depthwise& p, const Tiling& t,
                                                         const Share& share,
                                                         float* partials) const {
    float* const own = shared_at<float>(shared_base()) + threadIdx.x;
    partials += (int64_t{share.part} * p.channels + share.channels.begin) * (K * K + 1);
#pragma unroll
    for (int tap = 0; tap < K * K; ++tap)
      own[tap * blockDim.x] = real_taps >> tap % K & 1 ? dw[tap / K][tap % K / S] : 0;
    own[K * K * blockDim.x] = real_taps >> kCentre & 1 ? db : 0;
    sum_over_columns(t, share.channels.size(), share.columns.size(), K * K + 1, K * K + 1,
                     partials);
  }

  float weights[K][kTaps], dw[K][kTaps] = {}, db = 0, open[K - S], xs[K], checksum = 0;
  uint32_t dy_address, x_address, dx_address;
  // A bit for each column of the filter.
  unsigned real_taps = 0;
  bool active;
};

}  // namespace

void columns_forward(const Cuda& cuda, const Depthwise& p) {
  visit_window(p, [&](auto side, auto stride) {
    launch_forward<ColumnForward<side.value, stride.value>>(cuda, p);
  });
}

void columns_backward(const Cuda& cuda, const Depthwise& p) {
  visit_window(p, [&](auto side, auto stride) {
    launch_backward<ColumnBackward<side.value, stride.value>>(cuda, p);
  });
}

}  // namespace opregistry::kernels
