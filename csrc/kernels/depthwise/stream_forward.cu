// Each step reads S rows of x, adds them to the outputs that are open, and closes the oldest.
#include "kernels/depthwise/stream.cuh"

namespace opregistry::kernels {
namespace {

constexpr int kMostThreads = 256;

template <class T>
__device__ __noinline__ void redo_column(const Depthwise& p, int64_t n, int channel, Range rows,
                                         int column) {
  for (int row = rows.begin; row < rows.end; ++row) {
    static_cast<T*>(p.y)[Strides::of_y(p).at(n, channel, row, column)] =
        T(output_at<T>(p, n, channel, row, column));
  }
}

template <class T, int K, int S>
__global__ void __launch_bounds__(kMostThreads, K == 3   ? 4
                                                : K == 5 ? 3
                                                         : 2)
    forward_kernel(const __grid_constant__ Depthwise p, const __grid_constant__ Tiling t) {
  constexpr int kOpen = ceil_div(K, S);
  const Share share(p, t, p.rows.out, p.columns.out);
  const Strides of_x = Strides::of_x(p), of_y = Strides::of_y(p);
  const int pad = p.rows.pad, left = share.column * S - p.columns.pad;
  const Range columns = {max(share.columns.begin * S - p.columns.pad, 0),
                         min((share.columns.end - 1) * S - p.columns.pad + K, p.columns.in)};
  const Range all_steps = {max(share.rows.begin, pad / S),
                           min(share.rows.end + kOpen - 1, (p.rows.in - 1 + pad) / S + 1)};
  const T* corner = static_cast<const T*>(p.x) + of_x.at(0, share.channels.begin, 0, columns.begin);
  const auto rows_of = [&](Range steps) {
    return Range{max(steps.begin * S - pad, 0), min(steps.end * S - pad, p.rows.in)};
  };
  const auto origin_of = [&](int64_t n, Range rows) {
    return corner + of_x.at(n, 0, rows.begin, 0);
  };

  float weights[K][K], open[kOpen] = {}, checksum = 0;
  const T* filter = static_cast<const T*>(p.weight) + int64_t{share.channel} * K * K;
#pragma unroll
  for (int tap = 0; tap < K * K; ++tap) {
    weights[tap / K][tap % K] =
        share.active && below(left + tap % K, p.columns.in) ? float(filter[tap]) : 0;
  }
  const float bias =
      share.active && p.bias ? float(static_cast<const T*>(p.bias)[share.channel]) : 0;
  const int own_offset = t.x.offset + (share.channel - share.channels.begin) * t.x.channel_pitch +
                         (left - columns.begin) * t.x.column_pitch;
  T* const own_outputs = static_cast<T*>(p.y) + of_y.at(0, share.channel, 0, share.column);

  const auto load = [&](T* stage, int64_t n, Range steps) {
    const Range rows = rows_of(steps);
    fetch(p, t.x, stage, origin_of(n, rows), share.channels.size(), rows.size(), columns.size());
  };
  const auto compute = [&](const T* stage, int64_t n, Range steps) {
    if (!share.active) return;
    if (steps.begin == all_steps.begin) {
#pragma unroll
      for (float& total : open) total = bias;
      checksum = 0;
    }
    const Range rows = rows_of(steps);
    const T* x = stage + own_offset + skew_of(origin_of(n, rows)) +
                 (steps.begin * S - pad - rows.begin) * t.x.row_pitch;
    T* y = own_outputs + of_y.at(n, 0, steps.begin - (kOpen - 1), 0);
    const int first_to_close = share.rows.begin + kOpen - 1, y_pitch = static_cast<int>(of_y.row);
#pragma unroll(K* S > 5 ? 2 : 4)
    for (int step = steps.begin; step < steps.end; ++step, y += y_pitch) {
#pragma unroll
      for (int s = 0; s < S; ++s, x += t.x.row_pitch) {
        if (S > 1 && !below(step * S + s - pad, p.rows.in)) continue;
#pragma unroll
        for (int j = 0; j < K; ++j) {
          const float value = x[j * t.x.column_pitch];
#pragma unroll
          for (int i = s; i < K; i += S) open[i / S] += weights[i][j] * value;
        }
      }
      checksum += open[kOpen - 1];
      if (step >= first_to_close) *y = T(open[kOpen - 1]);
#pragma unroll
      for (int i = kOpen - 1; i > 0; --i) open[i] = open[i - 1];
      open[0] = bias;
    }
    if (steps.end < all_steps.end) return;
#pragma unroll
    for (int i = kOpen - 1; i > 0; --i, y += y_pitch) {
      checksum += open[i];
      if (below(steps.end - i - share.rows.begin, share.rows.size())) *y = T(open[i]);
    }
    if (checksum != checksum && (left < 0 || left + K > p.columns.in))
      redo_column<T>(p, n, share.channel, share.rows, share.column);
  };
  stream<T>(t, share, all_steps, load, compute);
}

}  // namespace

void stream_forward(const Cuda& cuda, const Depthwise& p) {
  visit_geometry(p, [&](auto zero, auto side, auto stride) {
    const auto kernel = forward_kernel<decltype(zero), side.value, stride.value>;
    const Tiling& t =
        tiling_for(p, Pass::Forward, reinterpret_cast<const void*>(kernel), kMostThreads);
    kernel<<<t.blocks, t.threads, t.shared_bytes, cuda.stream()>>>(p, t);
  });
}

}  // namespace opregistry::kernels
