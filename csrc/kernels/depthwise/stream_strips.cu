// Walkers for the half types, on the tensor cores. A row of the filter, repeated down the diagonal
// of a matrix, turns a row of each strip into its sums.
#include "kernels/depthwise/stream.cuh"
#include "kernels/depthwise/strips.cuh"

namespace opregistry::kernels {
namespace {

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Calls advance(first step, count, whether all are in `inner`), the last two as constants.
template <int kBatch, class Advance>
__device__ __forceinline__ void over_batches(Range steps, Range inner, Advance advance) {
#pragma unroll 1
  for (int step = steps.begin; step < steps.end;) {
    if (step >= inner.begin) {
#pragma unroll 1
      for (; step + kBatch <= inner.end; step += kBatch)
        advance(step, Constant<kBatch>{}, std::true_type{});
      if (step == steps.end) break;
    }
    advance(step++, Constant<1>{}, std::false_type{});
  }
}

// tap_between(column that is read, column that is summed) says where in the filter's row to look.
template <int V, int K, class TapBetween>
__device__ __forceinline__ void spread_filters(const Depthwise& p, int channel,
                                               TapBetween tap_between,
                                               uint32_t (&filters)[V][K][2]) {
  const uint16_t* weights = static_cast<const uint16_t*>(p.weight) + channel * K * K;
#pragma unroll
  for (int i = 0; i < V * K; ++i) {
    uint32_t held[4];
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const int j = tap_between(held_column(index), transposed_column());
      held[index] = below(j, K) ? weights[i * K + j] : 0;
    }
    filters[i / K][i % K][0] = held[0] | held[1] << 16;
    filters[i / K][i % K][1] = held[2] | held[3] << 16;
  }
}

// A pixel that is not finite spoils every sum in its strip's row, so one from each strip tells.
template <int V>
__device__ __forceinline__ void check(float& checksum, const float (&sums)[V][4]) {
#pragma unroll
  for (int v = 0; v < V; ++v) checksum += sums[v][0] * sums[v][2];
}

template <class Element, int kSide, int kStride, int V>
struct StripForward {
  using T = Element;
  using Staging = std::conditional_t<V == 1, StagedPlanes<T>, StagedPixels<T>>;
  static constexpr int K = kSide, S = kStride, kOpen = ceil_div(K, S);
  static constexpr int kRegisters = V == 2 ? (K == 7 && S == 1 ? 255 : 128) : K == 3 ? 80 : 96;
  static constexpr bool kReadsMargins = false;
  using XReader = Reader<V, kStripWidth, ceil_div(kStripWidth - S + K, 4)>;

  __device__ StripForward(const Depthwise& p, const Tiling& t, const Share& share, Range x_columns)
      : strips(t, share, kStripWidth / S),
        x_reader(t.x, strips, x_columns, [&](int column) { return column * S - p.columns.pad; }),
        y_writer(t.out, strips, share.columns) {
    const int channel = share.channels.begin + strips.channel;
    spread_filters(p, channel, [](int x, int y) { return x - y * S; }, filters);
#pragma unroll
    for (int v = 0; v < V; ++v)
      bias[v] = p.bias ? float(static_cast<const T*>(p.bias)[channel + v]) : 0;
  }

  __device__ __forceinline__ void walk(const Depthwise& p, const Tiling& t, const Chunk& chunk,
                                       Window x, Window y) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (strips.image[h] >= chunk.images.size()) x_reader.drop_strip(h), y_writer.drop_strip(h);
    }
    if (chunk.at_top) {
#pragma unroll
      for (int i = 0; i < (kOpen - 1) * V * 4; ++i)
        open[i / (V * 4)][i / 4 % V][i % 4] = bias[i / 4 % V];
    }
    const int pad = p.rows.pad;
    int from = x.origin + (chunk.steps.begin * S - pad) * t.x.row_pitch,
        to = y.origin + (chunk.steps.begin - (kOpen - 1)) * t.out.row_pitch;
    const Range inner = {max((x.rows.begin + pad + S - 1) / S, y.rows.begin + kOpen - 1),
                         (x.rows.end + pad) / S};
    over_batches<V == 1 ? 2 : 1>(chunk.steps, inner, [&](int first, auto count, auto is_inner) {
      typename XReader::Row rows[count * S];
#pragma unroll
      for (int i = 0; i < count * S; ++i, from += t.x.row_pitch) {
        if (is_inner || x.rows.has(first * S - pad + i)) rows[i] = x_reader.load(from);
      }
#pragma unroll
      for (int i = 0; i < count; ++i, to += t.out.row_pitch) {
        float closed[V][4];
#pragma unroll
        for (int v = 0; v < V; ++v) add_rows(rows + i * S, v, closed[v]);
        check(checksum, closed);
        y_writer.write(is_inner || y.rows.has(first - (kOpen - 1)), to, closed);
      }
    });
  }

  // Each sum starts from its younger neighbour's, which moves them along at no cost.
  __device__ __forceinline__ void add_rows(const typename XReader::Row* rows, int v,
                                           float (&closed)[4]) {
    uint32_t matrices[S][4];
#pragma unroll
    for (int s = 0; s < S; ++s) x_reader.unpack(rows[s], v, matrices[s]);
#pragma unroll
    for (int age = kOpen - 1; age >= 0; --age) {
      float (&sums)[4] = age == kOpen - 1 ? closed : open[min(age, kOpen - 2)][v];
#pragma unroll
      for (int e = 0; e < 4; ++e) sums[e] = age ? open[max(age - 1, 0)][v][e] : bias[v];
#pragma unroll
      for (int i = age * S; i < min((age + 1) * S, K); ++i)
        multiply_add<T>(sums, matrices[i % S], filters[v][i]);
    }
  }

  Strips<V> strips;
  XReader x_reader;
  Writer<T, V, kStripWidth / S> y_writer;
  uint32_t filters[V][K][2];
  float bias[V], open[kOpen - 1][V][4], checksum = 0;
};

// For the filter's gradient, every column of dy meets every column of x, summed over the strips and
// the steps. A tap's gradient is then the sum of one diagonal.
template <class Element, int kSide, int kStride, int V>
struct StripBackward {
  using T = Element;
  using Staging = std::conditional_t<V == 1, StagedPlanes<T>, StagedPixels<T>>;
  static constexpr int K = kSide, S = kStride;
  static constexpr int kRegisters = V == 2 ? 255 : K == 7 && S == 1 ? 168 : 128;
  static constexpr bool kReadsMargins = false;
  using DyReader = Reader<V, kStripWidth / S, ceil_div((kStripWidth - 2 + K) / S + 1, 4)>;
  using XReader = Reader<V, kStripWidth, 2>;

  static int parts_per_block(const Tiling& t) { return t.threads_per_channel.value() / kWarp; }

  // How many columns of dy a strip reads to the left of its own.
  __device__ static int reach(const Depthwise& p) { return (K - 1 - p.columns.pad) / S; }
  __device__ static int tap_between(const Depthwise& p, int dy, int x) {
    return x + p.columns.pad - (dy - reach(p)) * S;
  }

  __device__ StripBackward(const Depthwise& p, const Tiling& t, const Share& share,
                           Range dy_columns)
      : strips(t, share, kStripWidth),
        dy_reader(t.dy, strips, dy_columns, [&](int column) { return column / S - reach(p); }),
        x_reader(t.x, strips, share.columns, [](int column) { return column; }),
        dx_writer(t.out, strips, share.columns) {
    spread_filters(
        p, share.channels.begin + strips.channel,
        [&](int dy, int x) { return tap_between(p, dy, x); }, filters);
  }

  __device__ __forceinline__ void walk(const Depthwise& p, const Tiling& t, const Chunk& chunk,
                                       int first_for_bias, Window dy, Window x, Window dx) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (strips.image[h] >= chunk.images.size())
        dy_reader.drop_strip(h), x_reader.drop_strip(h), dx_writer.drop_strip(h);
    }
    if (chunk.at_top) {
#pragma unroll
      for (int i = 0; i < (K - S) * V * 4; ++i)
        open[i / (V * 4)][i / 4 % V][i % 4] = 0, xs[i / (V * 4)][i / 4 % V][i % 2] = 0;
    }
    const int top = chunk.steps.begin * S - p.rows.pad;
    int from_dy = dy.origin + chunk.steps.begin * t.dy.row_pitch,
        from_x = x.origin + (top + K - S) * t.x.row_pitch, to = dx.origin + top * t.out.row_pitch;
    over_batches<1>(chunk.steps, dy.rows, [&](int step, auto, auto has_dy) {
      const int row = step * S - p.rows.pad;
      typename DyReader::Row dy_row;
      typename XReader::Row x_rows[S];
      if (has_dy) dy_row = dy_reader.load(from_dy);
      from_dy += t.dy.row_pitch;
#pragma unroll
      for (int s = 0; s < S; ++s, from_x += t.x.row_pitch) {
        if (x.rows.has(row + K - S + s)) x_rows[s] = x_reader.load(from_x);
      }
      float closed[S][V][4];
#pragma unroll
      for (int v = 0; v < V; ++v)
        add_rows(has_dy, dy_row, x_rows, step >= first_for_bias, v, closed);
      check(checksum, closed[0]);
#pragma unroll
      for (int s = 0; s < S; ++s, to += t.out.row_pitch)
        dx_writer.write(dx.rows.has(row + s), to, closed[s]);
    });
  }

  __device__ __forceinline__ void add_rows(bool has_dy, const typename DyReader::Row& dy,
                                           const typename XReader::Row* x, bool is_for_bias, int v,
                                           float (&closed)[S][V][4]) {
    uint32_t by_strip[4];
    dy_reader.unpack(dy, v, by_strip);
#pragma unroll
    for (int s = 0; s < S; ++s) {
      uint32_t (&words)[2] = xs[K - S + s][v];
      x_reader.unpack(x[s], v, words);
      words[0] = transposed(words[0]), words[1] = transposed(words[1]);
    }
#pragma unroll
    for (int i = 0; i < K; ++i) {
      float (&sums)[4] = i < S ? closed[i % S][v] : open[max(i - S, 0)][v];
#pragma unroll
      for (int e = 0; e < 4; ++e) sums[e] = i < K - S ? open[min(i, K - S - 1)][v][e] : 0;
      if (has_dy) multiply_add<T>(sums, by_strip, filters[v][i]);
    }
    if (has_dy) {
      const uint32_t by_column[4] = {transposed(by_strip[0]), S == 1 ? transposed(by_strip[2]) : 0,
                                     transposed(by_strip[1]), S == 1 ? transposed(by_strip[3]) : 0};
#pragma unroll
      for (int i = 0; i < K; ++i) multiply_add<T>(products[v][i], by_column, xs[i][v]);
      constexpr uint32_t kOnes = std::is_same_v<T, Half> ? 0x3c003c00 : 0x3f803f80;
      if (is_for_bias) multiply_add<T>(products[v][K], by_column, {kOnes, kOnes});
    }
#pragma unroll
    for (int i = 0; i < K - S; ++i) xs[i][v][0] = xs[i + S][v][0], xs[i][v][1] = xs[i + S][v][1];
  }

  __device__ __forceinline__ void store_filter_gradients(const Depthwise& p, const Tiling& t,
                                                         const Share& share,
                                                         float* partials) const {
    constexpr int kSums = K * K + 1, kPitch = kStripWidth + 1;
    int channel = threadIdx.x;
    const int warp = t.threads_per_channel.take(channel) / kWarp,
              warps = t.threads_per_channel.value() / kWarp;
    channel = share.channels.begin + channel * V;
    partials += ((int64_t{share.part} * warps + warp) * p.channels + channel) * kSums;
    // By tap and by column of x.
    float* const table = shared_at<float>(shared_base()) + threadIdx.x / kWarp * V * kSums * kPitch;
    for (int i = threadIdx.x % kWarp; i < V * kSums * kPitch; i += kWarp) table[i] = 0;
    __syncwarp();
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      const int x = held_column(e % 2), j = tap_between(p, transposed_column() + 8 * (e / 2), x);
      if (!below(j, K)) continue;
#pragma unroll
      for (int v = 0; v < V; ++v) {
#pragma unroll
        for (int i = 0; i < K; ++i) table[(v * kSums + i * K + j) * kPitch + x] = products[v][i][e];
        // The centre tap of every output lies inside the image, so one strip counts it.
        if (j == K / 2) table[(v * kSums + K * K) * kPitch + x] = products[v][K][e];
      }
    }
    __syncwarp();
    for (int i = threadIdx.x % kWarp; i < V * kSums && channel < share.channels.end; i += kWarp) {
      float total = 0;
#pragma unroll
      for (int x = 0; x < kStripWidth; ++x) total += table[i * kPitch + x];
      partials[i] = total;
    }
  }

  Strips<V> strips;
  DyReader dy_reader;
  XReader x_reader;
  Writer<T, V, kStripWidth> dx_writer;
  uint32_t filters[V][K][2], xs[K][V][2];
  // The last of the products is for the bias, and has ones in place of x.
  float open[K - S][V][4], products[V][K + 1][4] = {}, checksum = 0;
};

// Calls function(zero of the element type, kernel side, stride, a warp's channels).
template <class Function>
void visit_form(const Depthwise& p, Function function) {
  visit_window(p, [&](auto side, auto stride) {
    const auto with_type = [&](auto zero) {
      if (!p.channels_last()) function(zero, side, stride, Constant<1>{});
      else if constexpr (decltype(side)::value > 3) function(zero, side, stride, Constant<2>{});
    };
    if (p.dtype == DType::BFloat16) with_type(BFloat16{});
    else with_type(Half{});
  });
}

}  // namespace

bool has_strips(DType dtype) {
  thread_local int asked_of = -1;
  thread_local cudaFuncAttributes compiled = {};
  int device = 0;
  cudaGetDevice(&device);
  if (std::exchange(asked_of, device) != device)
    cudaFuncGetAttributes(&compiled, stream_forward_kernel<StripForward<Half, 3, 1, 1>>);
  return compiled.ptxVersion >= tensor_cores_since(dtype);
}

void strips_forward(const Cuda& cuda, const Depthwise& p) {
  visit_form(p, [&](auto zero, auto side, auto stride, auto channels) {
    launch_forward<StripForward<decltype(zero), side.value, stride.value, channels.value>>(cuda, p);
  });
}

void strips_backward(const Cuda& cuda, const Depthwise& p) {
  visit_form(p, [&](auto zero, auto side, auto stride, auto channels) {
    launch_backward<StripBackward<decltype(zero), side.value, stride.value, channels.value>>(cuda,
                                                                                             p);
  });
}

}  // namespace opregistry::kernels
