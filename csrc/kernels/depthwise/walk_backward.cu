// All three gradients in one walk. Each step reads one row of dy. That adds to the K rows of dx
// that are open, of which S then close, and meets the same K rows of x for the filter's gradient.
#include "kernels/depthwise/walk.cuh"

namespace opregistry::kernels {
namespace {

// Adds up a row of taps, and perhaps the bias after it, over the block's slots.
template <int V, int kThreads>
__device__ __noinline__ void sum_over_slots(const float* shared, int count, int channels,
                                            int per_filter, float* partials) {
  __syncthreads();
  for (int value = threadIdx.y; value < count * V; value += blockDim.y) {
    const int channel = threadIdx.x * V + value % V;
    float total = 0;
    for (int slot = 0; slot < blockDim.y; ++slot)
      total += shared[value * kThreads + slot * blockDim.x + threadIdx.x];
    if (channel < channels) partials[channel * per_filter + value / V] = total;
  }
  __syncthreads();
}

template <class F>
__global__ void __launch_bounds__(F::kThreads, F::K < 7 ? 2 : 1)
    walk_backward_kernel(const __grid_constant__ Depthwise p, const __grid_constant__ Walk w,
                         float* partials) {
  constexpr int K = F::K, S = F::S, V = F::V, N = F::kColumns, kReach = (K - 1) / S,
                kRead = N / S + kReach;
  const Place<F> place(p, w);
  const int pad = p.rows.pad, rows = min(w.band_rows, p.rows.in - place.first_row);
  const int end = min((place.first_row + rows - 1 + pad) / S + 1, p.rows.out);
  const int begin = min(max(place.first_row + pad - K + S, 0) / S, end);
  // Counted with the padding, a thread's columns start at a multiple of S, so its taps are known.
  const int left = p.columns.pad / S * S + place.column_group * N;
  Columns<F, kRead> dy(p, p.rows.out, p.columns.out, place.channel, left / S - kReach, 1);
  Columns<F, N> x(p, p.rows.in, p.columns.in, place.channel, left - p.columns.pad, S), dx = x;
  // Rows of other bands count as zero, so that each product is summed once.
  const int x_rows = p.dw.data ? rows : 0, dx_rows = p.dx.data ? rows : 0,
            db_rows = p.db.data ? rows : 0;
  float weights[K][K][V], dw[K][K][V] = {}, db[V] = {};
  load_filter<F>(p, place.channel, weights);

#pragma unroll 1
  for (int image = 0; image < w.images; ++image) {
    // The step's first row, counted from the band's.
    int row = begin * S - pad - place.first_row, steps = end - begin;
    dy.move_to(p.dy, place.first_image + image, begin);
    x.move_to(p.x, place.first_image + image, begin * S - pad);
    dx.move_to(p.dx.data, place.first_image + image, begin * S - pad);
    float open[K][N][V] = {}, xs[K][N][V];
    Loaded<F, kRead> next_dy;
    Loaded<F, N> next_x[S], first_x[K - S];
#pragma unroll
    for (int i = 0; i < K - S; ++i, x.next_row()) {
      if (below(row + i, x_rows)) x.load(first_x[i]);
    }
    const auto load_step = [&](int first, int steps_after) {
      if (steps_after >= 0) dy.load(next_dy);
      if (steps_after >= kStepsAhead) dy.prefetch_ahead();
      dy.next_row();
#pragma unroll
      for (int s = 0; s < S; ++s, x.next_row()) {
        if (below(first + s, x_rows)) x.load(next_x[s]);
        else next_x[s] = {};
        if (first + s + kStepsAhead * S < x_rows) x.prefetch_ahead();
      }
    };
#pragma unroll 1
    for (int i = 1; i < kStepsAhead * S; ++i) {
      if (i < min(kStepsAhead, steps)) dy.prefetch(i);
      if (below(row + K - S + i, x_rows)) x.prefetch(i);
    }
    load_step(row + K - S, steps - 1);
#pragma unroll
    for (int i = 0; i < K - S; ++i) first_x[i].widen(xs[i]);

#pragma unroll 1
    for (; steps > 0; --steps, row += S) {
      float values[kRead][V], closed[S][N][V];
      next_dy.widen(values);
#pragma unroll
      for (int s = 0; s < S; ++s) next_x[s].widen(xs[K - S + s]);
      load_step(row + K, steps - 2);
#pragma unroll
      for (int at = 0; at < K * N * V; ++at) {
        const int i = at / (N * V), u = at / V % N, v = at % V;
        float sum = i < K - S ? open[i][u][v] : 0;
#pragma unroll
        for (int j = u % S; j < K; j += S) {
          const float value = values[(u - j) / S + kReach][v];
          sum += weights[i][j][v] * value;
          dw[i][j][v] += xs[i][u][v] * value;
        }
        if (i < S) closed[i % S][u][v] = sum;
        else open[max(i - S, 0)][u][v] = sum, xs[max(i - S, 0)][u][v] = xs[i][u][v];
      }
#pragma unroll
      for (int s = 0; s < S; ++s, dx.next_row()) {
        if (below(row + s, dx_rows)) dx.store(closed[s]);
      }
      // The centre tap of every output lies inside the image, so one thread counts it.
      if (!below(row + K / 2, db_rows)) continue;
#pragma unroll
      for (int at = 0; at < N / S * V; ++at)
        db[at % V] += values[at / V + kReach - K / 2 / S][at % V];
    }
    // Past the open rows there may be one that no output reads, whose sums are still zero.
#pragma unroll
    for (int i = 0; i < K - 1; ++i, dx.next_row()) {
      if (below(row + i, dx_rows)) dx.store(open[i]);
    }
  }
  if (!partials) return;

  __shared__ float shared[(K + 1) * V][F::kThreads];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x,
            first_channel = place.channel - threadIdx.x * V;
  partials += (int64_t{place.part} * p.channels + first_channel) * (K * K + 1);
#pragma unroll
  for (int i = 0; i < K; ++i) {
#pragma unroll
    for (int at = 0; at < K * V; ++at) shared[at][thread] = dw[i][at / V][at % V];
#pragma unroll
    for (int v = 0; v < V && i == K - 1; ++v) shared[K * V + v][thread] = db[v];
    sum_over_slots<V, F::kThreads>(shared[0], K + (i == K - 1), p.channels - first_channel,
                                   K * K + 1, partials + i * K);
  }
}

template <class F>
void launch_walk_backward(const Cuda& cuda, const Depthwise& p) {
  const int groups = ceil_div(p.columns.in + p.columns.pad % F::S, F::kColumns);
  // A block's sums take at most this fraction of the memory of the x that it covers.
  constexpr int kFraction = F::K == 3 ? 32 : 16;
  const int least_rows =
      kFraction * (p.taps() + 1) * sizeof(float) / (F::kColumns * sizeof(typename F::T));
  const Walk w = plan_walk(p, F::V, groups, p.rows.in, p.wants_filter_gradients() ? least_rows : 0);
  const int64_t parts = w.blocks / w.channel_blocks.value();
  float* partials = p.wants_filter_gradients()
                        ? cuda.scratch<float>(parts * p.channels * (p.taps() + 1))
                        : nullptr;
  walk_backward_kernel<F><<<w.blocks, w.block, 0, cuda.stream()>>>(p, w, partials);
  if (partials) finish_filter_gradients(cuda, p, partials, parts);
}

}  // namespace

void walk_backward(const Cuda& cuda, const Depthwise& p) {
  visit_tuned_form(p, [&](auto zero, auto side, auto stride) {
    launch_walk_backward<Form<decltype(zero), side.value, stride.value>>(cuda, p);
  });
}

}  // namespace opregistry::kernels
