// Each step reads S rows of x, adds them to the outputs that are open, and closes the oldest.
#include "kernels/depthwise/stream.cuh"

namespace opregistry::kernels {
namespace {

template <class T>
__device__ __noinline__ void redo_column(const Depthwise& p, int64_t n, int channel, Range rows,
                                         int column) {
  for (int row = rows.begin; row < rows.end; ++row) {
    static_cast<T*>(p.y)[Strides::of_y(p).at(n, channel, row, column)] =
        T(output_at<T>(p, n, channel, row, column));
  }
}

template <class T, int K, int S>
__global__ void __launch_bounds__(kStreamThreads, K == 3   ? 8
                                                  : K == 5 ? 6
                                                           : 4)
    forward_kernel(const __grid_constant__ Depthwise p, const __grid_constant__ Tiling t) {
  constexpr int kOpen = ceil_div(K, S);
  const Share share(p, t, p.rows.out, p.columns.out);
  const int pad = p.rows.pad, left = share.column * S - p.columns.pad;
  const Range columns = {max(share.columns.begin * S - p.columns.pad, 0),
                         min((share.columns.end - 1) * S - p.columns.pad + K, p.columns.in)};
  const Range all_steps = {max(share.rows.begin, pad / S),
                           min(share.rows.end + kOpen - 1, (p.rows.in - 1 + pad) / S + 1)};
  const Source<T> source(t.x, p.x, share.channels.begin, columns.begin);
  const auto rows_of = [&](Range steps) {
    return Range{max(steps.begin * S - pad, 0), min(steps.end * S - pad, p.rows.in)};
  };

  float weights[K][K], open[kOpen] = {}, checksum = 0;
  const T* filter = static_cast<const T*>(p.weight) + int64_t{share.channel} * K * K;
#pragma unroll
  for (int tap = 0; tap < K * K; ++tap) {
    weights[tap / K][tap % K] = below(left + tap % K, p.columns.in) ? float(filter[tap]) : 0;
  }
  const float bias = p.bias ? float(static_cast<const T*>(p.bias)[share.channel]) : 0;
  const int own_offset = t.x.offset + (share.channel - share.channels.begin) * t.x.channel_pitch +
                         left - columns.begin;
  const int y_pitch = p.columns.out, y_image = p.channels * p.rows.out * y_pitch;
  T* const own_outputs =
      static_cast<T*>(p.y) + ((share.channel * p.rows.out - (kOpen - 1)) * y_pitch + share.column);
  const int first_to_close = share.active ? share.rows.begin + kOpen - 1 : INT32_MAX;

  const auto load = [&](T* stage, int n, Range steps) {
    source.fetch(stage, n, share.channels.size(), rows_of(steps), columns.size());
  };
  const auto compute = [&](const T* stage, int n, Range steps) {
    if (steps.begin == all_steps.begin) {
#pragma unroll
      for (float& total : open) total = bias;
      checksum = 0;
    }
    const Range rows = rows_of(steps);
    const T* x = stage + own_offset + source.skew(n, rows.begin) +
                 (steps.begin * S - pad - rows.begin) * t.x.row_pitch;
    T* y = own_outputs + int64_t{n} * y_image + steps.begin * y_pitch;
#pragma unroll(K* S > 5 ? 2 : 4)
    for (int step = steps.begin; step < steps.end; ++step, y += y_pitch) {
#pragma unroll
      for (int s = 0; s < S; ++s, x += t.x.row_pitch) {
        if (S > 1 && !below(step * S + s - pad, p.rows.in)) continue;
#pragma unroll
        for (int j = 0; j < K; ++j) {
          const float value = x[j];
#pragma unroll
          for (int i = s; i < K; i += S) open[i / S] += weights[i][j] * value;
        }
      }
      checksum += open[kOpen - 1];
      if (step >= first_to_close) *y = T(activated(p.activation, open[kOpen - 1]));
#pragma unroll
      for (int i = kOpen - 1; i > 0; --i) open[i] = open[i - 1];
      open[0] = bias;
    }
    if (steps.end < all_steps.end || !share.active) return;
#pragma unroll
    for (int i = kOpen - 1; i > 0; --i, y += y_pitch) {
      checksum += open[i];
      if (below(steps.end - i - share.rows.begin, share.rows.size()))
        *y = T(activated(p.activation, open[i]));
    }
    if (checksum != checksum && (left < 0 || left + K > p.columns.in))
      redo_column<T>(p, n, share.channel, share.rows, share.column);
  };
  stream<T>(t, share, all_steps, load, compute);
}

}  // namespace

void stream_forward(const Cuda& cuda, const Depthwise& p) {
  visit_tuned_form(p, [&](auto zero, auto side, auto stride) {
    const auto kernel = forward_kernel<decltype(zero), side.value, stride.value>;
    const Tiling t = tiling_for(p, Pass::Forward, reinterpret_cast<const void*>(kernel));
    kernel<<<t.blocks, t.threads, t.shared_bytes, cuda.stream()>>>(p, t);
  });
}

}  // namespace opregistry::kernels
