// Chooses between the tuned kernels and the direct ones here, which take any geometry.
#include "kernels/depthwise/direct.cuh"

namespace opregistry::kernels {
namespace {

enum class Method { Direct, Columns, Strips, Walk };

Method method_for(const Depthwise& p) {
  const int side = p.rows.kernel, stride = p.rows.stride;
  const auto fits = [&](const Depthwise::Axis& axis) {
    return axis.kernel == side && axis.stride == stride && axis.dilation == 1 &&
           axis.pad <= side / 2;
  };
  const int64_t image = Strides::of_x(p).image;
  const bool is_usual = p.dtype != DType::Float64 && p.multiplier == 1 &&
                        (side == 3 || side == 5 || side == 7) && stride <= 2 && fits(p.rows) &&
                        fits(p.columns) && p.batch * image > 0 && image < 1 << 28 &&
                        std::max<int64_t>(p.batch, p.channels) < 1 << 24;
  if (!is_usual) return Method::Direct;
  const bool is_half = p.dtype != DType::Float32;
  if (!p.channels_last())
    return !is_half ? Method::Columns : has_strips(p.dtype) ? Method::Strips : Method::Direct;

  const auto comes_in_packs = [&](int channels) {
    const auto bits = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
    const size_t addresses = bits(p.x) | bits(p.y) | bits(p.dy) | bits(p.dx.data);
    return p.channels % channels == 0 && addresses % (channels * size_of(p.dtype)) == 0;
  };
  if (side == 3) return comes_in_packs(2) ? Method::Walk : Method::Direct;
  return is_half && comes_in_packs(8) && has_strips(p.dtype) ? Method::Strips : Method::Walk;
}

struct Position {
  int64_t n;
  int channel, row, column;
};

// From an element's place in memory to its position.
class Positions {
 public:
  Positions(Layout layout, int channels, int rows, int columns)
      : channels_(channels),
        rows_(rows),
        columns_(columns),
        channels_last_(layout == Layout::ChannelsLast) {}

  __device__ Position operator()(int64_t index) const {
    int channel = channels_last_ ? channels_.take(index) : 0;
    const int column = columns_.take(index), row = rows_.take(index);
    if (!channels_last_) channel = channels_.take(index);
    return {index, channel, row, column};
  }

 private:
  Divisor channels_, rows_, columns_;
  bool channels_last_;
};

template <class T, int kSide>
__global__ void forward_kernel(const __grid_constant__ Depthwise p, Positions positions) {
  const Position at = positions(global_thread());
  if (at.n < p.batch)
    static_cast<T*>(p.y)[global_thread()] =
        T(output_at<T, kSide>(p, at.n, at.channel, at.row, at.column));
}

template <class T, int kSide>
__global__ void data_gradient_kernel(const __grid_constant__ Depthwise p, Positions positions) {
  const Position at = positions(global_thread());
  if (at.n >= p.batch) return;
  T& out = static_cast<T*>(p.dx.data)[global_thread()];
  const Wide<T> total = data_gradient_at<T, kSide>(p, at.n, at.channel, at.row, at.column);
  out = T(p.dx.add ? Wide<T>(out) + total : total);
}

// A block sums a square of taps over one part of the outputs, for blockDim.x filters.
constexpr int kSquare = 3;

template <class T>
__global__ void __launch_bounds__(kBlock)
    filter_gradient_kernel(const __grid_constant__ Depthwise p, Divisor rows, Divisor columns,
                           int64_t part_size, Wide<T>* partials) {
  const int squares_across = ceil_div(p.columns.kernel, kSquare);
  const int first_row = blockIdx.z / squares_across * kSquare,
            first_column = blockIdx.z % squares_across * kSquare;
  const int filter = blockIdx.x * blockDim.x + threadIdx.x, channel = filter / p.multiplier;
  const int64_t end = filter < p.filters()
                          ? min((blockIdx.y + 1) * part_size, p.batch * p.rows.out * p.columns.out)
                          : 0;
  const Strides of_x = Strides::of_x(p), of_y = Strides::of_y(p);
  const int64_t row_step = p.rows.dilation * of_x.row,
                column_step = p.columns.dilation * of_x.column;
  Wide<T> totals[kSquare * kSquare + 1] = {};
  for (int64_t index = blockIdx.y * part_size + threadIdx.y; index < end; index += blockDim.y) {
    int64_t n = index;
    const int column = columns.take(n), row = rows.take(n);
    const Wide<T> dy = static_cast<const T*>(p.dy)[of_y.at(n, filter, row, column)];
    const int top = row * p.rows.stride - p.rows.pad + first_row * p.rows.dilation;
    const int left = column * p.columns.stride - p.columns.pad + first_column * p.columns.dilation;
    const T* x = static_cast<const T*>(p.x) + of_x.at(n, channel, top, left);
#pragma unroll
    for (int tap = 0; tap < kSquare * kSquare; ++tap) {
      const int i = tap / kSquare, j = tap % kSquare;
      const bool inside = below(top + i * p.rows.dilation, p.rows.in) &&
                          below(left + j * p.columns.dilation, p.columns.in);
      totals[tap] += dy * (inside ? Wide<T>(x[i * row_step + j * column_step]) : 0);
    }
    totals[kSquare * kSquare] += dy;
  }

  __shared__ Wide<T> shared[kSquare * kSquare + 1][kBlock + 1];
#pragma unroll
  for (int tap = 0; tap <= kSquare * kSquare; ++tap)
    shared[tap][threadIdx.y * blockDim.x + threadIdx.x] = totals[tap];
  __syncthreads();
  if (filter >= p.filters()) return;
  for (int tap = threadIdx.y; tap <= kSquare * kSquare; tap += blockDim.y) {
    const int i = first_row + tap / kSquare, j = first_column + tap % kSquare;
    const bool is_bias = tap == kSquare * kSquare;
    if (is_bias ? blockIdx.z > 0 : i >= p.rows.kernel || j >= p.columns.kernel) continue;
    Wide<T> total = 0;
    for (int y = 0; y < blockDim.y; ++y) total += shared[tap][y * blockDim.x + threadIdx.x];
    partials[(int64_t{blockIdx.y} * p.filters() + filter) * (p.taps() + 1) +
             (is_bias ? p.taps() : i * p.columns.kernel + j)] = total;
  }
}

template <class V>
__device__ V sum_down_block(V value) {
  __shared__ V shared[kWarp][kWarp];
  __syncthreads();
  shared[threadIdx.y][threadIdx.x] = value;
  __syncthreads();
  value = 0;
#pragma unroll 4
  for (int y = 0; y < blockDim.y; ++y) value += shared[y][threadIdx.x];
  return value;
}

template <class T>
__global__ void __launch_bounds__(kWarp* kWarp)
    finish_kernel(const __grid_constant__ Depthwise p, const Wide<T>* partials, int64_t parts) {
  const int64_t count = int64_t{p.filters()} * (p.taps() + 1), index = global_thread();
  Wide<T> total = 0;
  if (index < count) {
#pragma unroll 4
    for (int64_t part = threadIdx.y; part < parts; part += blockDim.y)
      total += partials[part * count + index];
  }
  total = sum_down_block(total);
  // See tap_gradient.
  const bool is_doubtful = total != total && p.dw.data && index % (p.taps() + 1) < p.taps();
  if (__syncthreads_or(is_doubtful)) {
    Wide<T> again = 0;
    for (int64_t i = threadIdx.y; is_doubtful && i < p.batch * p.rows.in && again == again;
         i += blockDim.y) {
      const int row = i % p.rows.in;
      again += tap_gradient<T>(p, i / p.rows.in, index / (p.taps() + 1), index % (p.taps() + 1),
                               {row, row + 1}, {0, p.columns.in});
    }
    again = sum_down_block(again);
    if (is_doubtful) total = again;
  }
  if (threadIdx.y == 0 && index < count) store_filter_gradient<T>(p, index, total);
}

bool is_three_by_three(const Depthwise& p) { return p.rows.kernel == 3 && p.columns.kernel == 3; }

template <class T>
void direct_data_gradient(const Cuda& cuda, const Depthwise& p) {
  const int64_t count = p.batch * Strides::of_x(p).image;
  if (count == 0) return;
  const auto kernel =
      is_three_by_three(p) ? data_gradient_kernel<T, 3> : data_gradient_kernel<T, 0>;
  kernel<<<blocks_for(count), kBlock, 0, cuda.stream()>>>(
      p, Positions(p.layout, p.channels, p.rows.in, p.columns.in));
}

template <class T>
void direct_filter_gradients(const Cuda& cuda, const Depthwise& p) {
  const int across = p.channels_last() ? kWarp : 1;
  const dim3 block(across, kBlock / across);
  const int squares = ceil_div(p.rows.kernel, kSquare) * ceil_div(p.columns.kernel, kSquare);
  const unsigned groups = blocks_for(p.filters(), across);
  const int64_t outputs = p.batch * p.rows.out * p.columns.out;
  const int64_t least = std::max<int64_t>(16 * block.y, 32 * (p.taps() + 1));
  const int64_t wanted = ceil_div(4 * resident_threads(), int64_t{kBlock} * groups * squares);
  const int64_t parts = std::max<int64_t>(std::min(wanted, outputs / least), 1);
  Wide<T>* partials = cuda.scratch<Wide<T>>(parts * p.filters() * (p.taps() + 1));
  filter_gradient_kernel<T><<<dim3(groups, parts, squares), block, 0, cuda.stream()>>>(
      p, Divisor(p.rows.out), Divisor(p.columns.out), ceil_div(outputs, parts), partials);
  finish_filter_gradients(cuda, p, partials, parts);
}

}  // namespace

void finish_filter_gradients(const Cuda& cuda, const Depthwise& p, const void* partials,
                             int64_t parts) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    const dim3 block(kWarp, std::clamp<int64_t>(ceil_div(parts, 4), 4, kWarp));
    finish_kernel<T>
        <<<blocks_for(int64_t{p.filters()} * (p.taps() + 1), kWarp), block, 0, cuda.stream()>>>(
            p, static_cast<const Wide<T>*>(partials), parts);
  });
}

void depthwise_forward(const Cuda& cuda, const Depthwise& p) {
  const int64_t count = p.batch * Strides::of_y(p).image;
  if (count == 0) return;
  const Method method = method_for(p);
  if (method == Method::Columns) return columns_forward(cuda, p);
  if (method == Method::Strips) return strips_forward(cuda, p);
  if (method == Method::Walk) return walk_forward(cuda, p);
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto kernel = is_three_by_three(p) ? forward_kernel<T, 3> : forward_kernel<T, 0>;
    kernel<<<blocks_for(count), kBlock, 0, cuda.stream()>>>(
        p, Positions(p.layout, p.filters(), p.rows.out, p.columns.out));
  });
}

void depthwise_backward(const Cuda& cuda, const Depthwise& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Method method = method_for(p);
    Depthwise rest = p;
    // The tuned kernels only write dx.
    if (p.dx.data && (p.dx.add || method == Method::Direct)) {
      direct_data_gradient<T>(cuda, p);
      rest.dx = {};
    }
    if (!rest.dx.data && !p.wants_filter_gradients()) return;
    if (method == Method::Direct) direct_filter_gradients<T>(cuda, p);
    else if (method == Method::Walk) walk_backward(cuda, rest);
    else if (method == Method::Columns) columns_backward(cuda, rest);
    else strips_backward(cuda, rest);
  });
}

}  // namespace opregistry::kernels
