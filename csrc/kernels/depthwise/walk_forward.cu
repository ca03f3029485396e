// Each step reads S rows of x, adds them to the outputs that are open, and closes the oldest.
#include "kernels/depthwise/walk.cuh"

namespace opregistry::kernels {
namespace {

template <class F>
__global__ void __launch_bounds__(F::kThreads, F::K == 3   ? 4
                                               : F::K == 5 ? 3
                                                           : 2)
    walk_forward_kernel(const __grid_constant__ Depthwise p, const __grid_constant__ Walk w) {
  constexpr int K = F::K, S = F::S, V = F::V, N = F::kColumns / S, kOpen = ceil_div(K, S),
                kRead = (N - 1) * S + K;
  const Place<F> place(p, w);
  const int pad = p.rows.pad, height = p.rows.in,
            rows = min(w.band_rows, p.rows.out - place.first_row);
  const int begin = max(place.first_row, pad / S),
            end = min(place.first_row + rows + kOpen - 1, (height - 1 + pad) / S + 1);
  const int last_row = min(end * S - pad, height), last_hinted = last_row - kStepsAhead * S;
  int row = begin * S - pad, closing = begin - (kOpen - 1) - place.first_row;

  Columns<F, kRead> x(p, height, p.columns.in, place.channel,
                      place.column_group * N * S - p.columns.pad, S);
  Columns<F, N> y(p, p.rows.out, p.columns.out, place.channel, place.column_group * N, 1);
  x.move_to(p.x, place.first_image, row);
  y.move_to(p.y, place.first_image, begin - (kOpen - 1));
  Loaded<F, kRead> next[S];
  const auto load_step = [&] {
#pragma unroll
    for (int s = 0; s < S; ++s, ++row, x.next_row()) {
      if (below(row, last_row)) x.load(next[s]);
      else if (S > 1) next[s] = {};
      if (row < last_hinted) x.prefetch_ahead();
    }
  };
#pragma unroll 1
  for (int i = S; i < kStepsAhead * S && row + i < last_row; ++i) x.prefetch(i);
  load_step();

  float weights[K][K][V], bias[V], open[kOpen][N][V];
  load_filter<F>(p, place.channel, weights);
#pragma unroll
  for (int v = 0; v < V; ++v)
    bias[v] = p.bias && place.channel < p.channels
                  ? float(static_cast<const typename F::T*>(p.bias)[place.channel + v])
                  : 0;
#pragma unroll
  for (int i = 0; i < kOpen * N * V; ++i) open[i / (N * V)][i / V % N][i % V] = bias[i % V];

  const auto close = [&](float (&sums)[N][V]) {
    if (p.activation != Activation::None) {
#pragma unroll
      for (int i = 0; i < N * V; ++i)
        sums[i / V][i % V] = activated(p.activation, sums[i / V][i % V]);
    }
    y.store(sums);
  };
#pragma unroll 1
  for (int steps = end - begin; steps > 0; --steps, ++closing, y.next_row()) {
    float values[S][kRead][V];
#pragma unroll
    for (int s = 0; s < S; ++s) next[s].widen(values[s]);
    load_step();
    // Each sum starts from its younger neighbour's, which moves them along at no cost.
#pragma unroll
    for (int age = kOpen - 1; age >= 0; --age) {
      float sums[N][V];
#pragma unroll
      for (int i = 0; i < N * V; ++i)
        sums[i / V][i % V] = age ? open[age - (age > 0)][i / V][i % V] : bias[i % V];
#pragma unroll
      for (int tap = age * S * K; tap < min((age + 1) * S, K) * K; ++tap) {
#pragma unroll
        for (int i = 0; i < N * V; ++i) {
          sums[i / V][i % V] +=
              weights[tap / K][tap % K][i % V] * values[tap / K % S][i / V * S + tap % K][i % V];
        }
      }
#pragma unroll
      for (int i = 0; i < N * V; ++i) open[age][i / V][i % V] = sums[i / V][i % V];
    }
    if (closing >= 0) close(open[kOpen - 1]);
  }
#pragma unroll
  for (int age = kOpen - 2; age >= 0; --age, ++closing, y.next_row()) {
    if (below(closing, rows)) close(open[age]);
  }
}

template <class F>
void launch_walk_forward(const Cuda& cuda, const Depthwise& p) {
  const Walk w = plan_walk(p, F::V, ceil_div(p.columns.out, F::kColumns / F::S), p.rows.out, 0);
  walk_forward_kernel<F><<<w.blocks, w.block, 0, cuda.stream()>>>(p, w);
}

}  // namespace

void walk_forward(const Cuda& cuda, const Depthwise& p) {
  visit_tuned_form(p, [&](auto zero, auto side, auto stride) {
    launch_walk_forward<Form<decltype(zero), side.value, stride.value>>(cuda, p);
  });
}

}  // namespace opregistry::kernels
