// All three gradients in one walk. Each step reads one row of dy. That adds to the K rows of dx
// that are open, of which S then close, and meets the same K rows of x for the filter's gradient.
#include "kernels/depthwise/stream.cuh"

namespace opregistry::kernels {
namespace {

template <class T>
__device__ __noinline__ void redo_column(const Depthwise& p, int64_t n, int channel, Range rows,
                                         int column) {
  for (int row = rows.begin; row < rows.end; ++row) {
    static_cast<T*>(p.dx.data)[Strides::of_x(p).at(n, channel, row, column)] =
        T(data_gradient_at<T>(p, n, channel, row, column));
  }
}

// Sums `count` values that each thread has left in shared memory over the columns of each channel.
__device__ __noinline__ void sum_over_columns(const Tiling& t, int channels, int columns, int count,
                                              int per_filter, float* partials) {
  extern __shared__ uint4 ring[];
  constexpr int kLanes = 4;
  __syncthreads();
  const int items = channels * count;
  for (int item = threadIdx.x / kLanes; item < round_up(items, kWarp / kLanes);
       item += blockDim.x / kLanes) {
    const int channel = item / count, index = item % count;
    const float* values =
        reinterpret_cast<float*>(ring) + (index * t.channels + channel) * t.columns;
    float total = 0;
    for (int column = threadIdx.x % kLanes; column < columns && item < items; column += kLanes)
      total += values[column];
    total = reduce_group(total, kLanes, Plus{});
    if (item < items && threadIdx.x % kLanes == 0) partials[channel * per_filter + index] = total;
  }
}

template <class T, int K, int S>
__global__ void __launch_bounds__(kStreamThreads, K == 3             ? 6
                                                  : K == 7 && S == 1 ? 3
                                                                     : 4)
    backward_kernel(const __grid_constant__ Depthwise p, const __grid_constant__ Tiling t,
                    float* partials) {
  // A column of x is read by this many taps of a row, which are S apart from `phase` on.
  constexpr int kTaps = ceil_div(K, S), kCentre = K / 2;
  const Share share(p, t, p.rows.in, p.columns.in);
  const int pad = p.rows.pad, phase = (share.column + p.columns.pad) % S,
            right = (share.column + p.columns.pad) / S;
  const auto reads = [&](int tap) {
    return phase + tap * S < K && below(right - tap, p.columns.out);
  };
  const Range columns = {max((share.columns.begin + p.columns.pad) / S - (kTaps - 1), 0),
                         min((share.columns.end - 1 + p.columns.pad) / S + 1, p.columns.out)};
  const int last_step = min((share.rows.end - 1 + pad) / S + 1, p.rows.out);
  const Range all_steps = {min(max(share.rows.begin + pad - K + S, 0) / S, last_step), last_step};
  const Source<T> dy_source(t.dy, p.dy, share.channels.begin, columns.begin);
  const Source<T> x_source(t.x, p.x, share.channels.begin, share.columns.begin);
  // Rows of other bands count as zero, so that each product is summed once.
  const auto x_rows = [&](Range steps) {
    const int begin = steps.begin == all_steps.begin ? 0 : steps.begin * S - pad + K - S;
    return Range{max(begin, share.rows.begin), min(steps.end * S - pad + K - S, share.rows.end)};
  };

  float weights[K][kTaps], dw[K][kTaps] = {}, db = 0, open[K] = {}, xs[K] = {}, checksum = 0;
  const T* filter = static_cast<const T*>(p.weight) + int64_t{share.channel} * K * K + phase;
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
    for (int i = 0; i < K; ++i) weights[i][tap] = reads(tap) ? float(filter[i * K + tap * S]) : 0;
  }
  const int own_channel = share.channel - share.channels.begin,
            own_column = share.column - share.columns.begin;
  const int dy_offset = t.dy.offset + own_channel * t.dy.channel_pitch + right - columns.begin;
  const int x_offset = t.x.offset + own_channel * t.x.channel_pitch + own_column;
  const bool wants_dx = p.dx.data, wants_dw = p.dw.data;

  const int dx_pitch = p.columns.in, dx_rows = share.active ? share.rows.size() : 0;
  T* const own_dx =
      static_cast<T*>(p.dx.data) + (share.channel * t.x.plane - pad * dx_pitch + share.column);

  const auto load = [&](T* stage, int n, Range steps) {
    dy_source.fetch(stage, n, share.channels.size(), steps, columns.size());
    if (wants_dw)
      x_source.fetch(stage, n, share.channels.size(), x_rows(steps), share.columns.size());
  };
  const auto compute = [&](const T* stage, int n, Range steps) {
    const Range staged = x_rows(steps);
    const int staged_rows = max(staged.size(), 0);
    // The step's first row, counted from the band's.
    int row = steps.begin * S - pad - share.rows.begin;
    const int to_staged = share.rows.begin - staged.begin;
    const T* dy = stage + dy_offset + dy_source.skew(n, steps.begin);
    const T* x =
        stage + x_offset + x_source.skew(n, staged.begin) + (row + to_staged) * t.x.row_pitch;
    T* dx = own_dx + int64_t{n} * t.x.image + steps.begin * S * dx_pitch;
    const auto x_at = [&](int i) {
      return below(row + to_staged + i, staged_rows) ? float(x[i * t.x.row_pitch]) : 0;
    };
    const auto close = [&](int i, float total) {
      checksum += total;
      if (below(row + i, dx_rows)) dx[i * dx_pitch] = T(total);
    };
    if (steps.begin == all_steps.begin) {
#pragma unroll
      for (int i = 0; i < K - S; ++i) open[i] = 0, xs[i] = wants_dw ? x_at(i) : 0;
      checksum = 0;
    }
    const auto walk = [&](auto with_dx, auto with_dw) {
#pragma unroll(K* S == 3 && with_dx && with_dw ? 3 : 1)
      for (int step = steps.begin; step < steps.end; ++step) {
#pragma unroll
        for (int i = K - S; i < K; ++i) open[i] = 0, xs[i] = with_dw ? x_at(i) : 0;
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
          const float value = dy[-tap];
#pragma unroll
          for (int i = 0; i < K; ++i) {
            if (with_dx) open[i] += weights[i][tap] * value;
            if (with_dw) dw[i][tap] += xs[i] * value;
          }
          // The centre tap of every output lies inside the image, so one thread counts it.
          if (tap == kCentre / S && below(row + kCentre, share.rows.size())) db += value;
        }
#pragma unroll
        for (int i = 0; i < S && with_dx; ++i) close(i, open[i]);
#pragma unroll
        for (int i = 0; i < K - S; ++i) open[i] = open[i + S], xs[i] = xs[i + S];
        row += S, dy += t.dy.row_pitch, x += S * t.x.row_pitch, dx += S * dx_pitch;
      }
    };
    if (!wants_dx) walk(std::false_type{}, std::true_type{});
    else if (wants_dw) walk(std::true_type{}, std::true_type{});
    else walk(std::true_type{}, std::false_type{});
    if (steps.end < all_steps.end || !wants_dx) return;
    // Past the open rows there may be one that no output reads.
#pragma unroll
    for (int i = 0; i < K - 1; ++i) close(i, i < K - S ? open[i] : 0);
    if (checksum != checksum && share.active && !(reads(0) && reads(kTaps - 1)))
      redo_column<T>(p, n, share.channel, share.rows, share.column);
  };
  stream<T>(t, share, all_steps, load, compute);
  if (!partials) return;

  extern __shared__ uint4 ring[];
  float* const own = reinterpret_cast<float*>(ring) + own_channel * t.columns + own_column;
  const int pitch = t.channels * t.columns;
  partials += (int64_t{share.part} * p.channels + share.channels.begin) * (K * K + 1);
#pragma unroll
  for (int i = 0; i < K; ++i) {
    __syncthreads();
    if (share.active) {
#pragma unroll
      for (int j = 0; j < K; ++j)
        own[j * pitch] = j % S == phase && reads(j / S) ? dw[i][j / S] : 0;
      if (i == K - 1) own[K * pitch] = kCentre % S == phase && reads(kCentre / S) ? db : 0;
    }
    sum_over_columns(t, share.channels.size(), share.columns.size(), K + (i == K - 1), K * K + 1,
                     partials + i * K);
  }
}

}  // namespace

void stream_backward(const Cuda& cuda, const Depthwise& p) {
  visit_tuned_form(p, [&](auto zero, auto side, auto stride) {
    const auto kernel = backward_kernel<decltype(zero), side.value, stride.value>;
    const Tiling t = tiling_for(p, Pass::Backward, reinterpret_cast<const void*>(kernel));
    const int64_t parts = t.blocks / t.channel_groups.value();
    float* partials = p.wants_filter_gradients()
                          ? cuda.scratch<float>(parts * p.channels * (p.taps() + 1))
                          : nullptr;
    kernel<<<t.blocks, t.threads, t.shared_bytes, cuda.stream()>>>(p, t, partials);
    if (partials) finish_filter_gradients(cuda, p, partials, parts);
  });
}

}  // namespace opregistry::kernels
