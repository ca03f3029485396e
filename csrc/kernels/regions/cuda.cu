// A thread takes one bin of one region, for up to eight channels.
#include "kernels/common/cuda.cuh"
#include "kernels/regions/bins.h"
#include "kernels/relayout/relayout.h"

namespace opregistry::kernels {
namespace {

constexpr int kLanes = StridedLanes<float>::kCount;

// Neighbouring threads read neighbouring memory: bins of an NCHW map, channels of an NHWC one.
struct Work {
  explicit Work(const Geometry& geometry, int lanes)
      : g(geometry),
        lanes(lanes),
        chunks(ceil_div(g.channels, lanes)),
        bins(g.bins()),
        columns(g.rule.width),
        per_region(g.bins() * chunks.value()),
        count(g.regions * per_region.value()) {}

  Geometry g;
  int lanes;
  Divisor chunks, bins, columns, per_region;
  int64_t count;
};

// Eight channels that lie side by side, and are read in one or two instructions.
template <class T>
struct PackedLanes {
  using V = Wide<T>;
  static constexpr int kCount = kLanes;

  __device__ auto read(int pixel) const {
    Values<V, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; i += Pack<T>::kSize) {
      const auto pack = load_aligned<Pack<T>>(first + pixel * pixel_stride + i);
#pragma unroll
      for (int j = 0; j < pack.kSize; ++j) values.at[i + j] = pack.at[j];
    }
    return values;
  }

  const T* first;
  int64_t pixel_stride;
};

// With packed lanes this many threads read one cache line. A warp then has eight bins of each
// channel, so that its writes to an NCHW output fill sectors too.
constexpr int kPacksTogether = 4;

struct Share {
  __device__ Share(const Work& work, int64_t thread, bool is_packed = false) : region(thread) {
    const Geometry& g = work.g;
    if (is_packed) {
      region /= kPacksTogether;
      row = static_cast<int>(work.bins.take(region));
      region = region * kPacksTogether + thread % kPacksTogether;
      channel = work.chunks.take(region) * kLanes;
      step = 1;
    } else if (g.map.channel == 1) {
      channel = work.chunks.take(region);
      row = static_cast<int>(work.bins.take(region));
      step = work.chunks.value();
    } else {
      row = static_cast<int>(work.bins.take(region));
      channel = work.chunks.take(region) * work.lanes;
      step = 1;
    }
    pooled = region * g.pooled.item + channel * g.pooled.channel + row * g.pooled.pixel;
    pooled_step = step * g.pooled.channel;
    column = work.columns.take(row);
    live = 0;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) live += i < work.lanes && channel + i * step < g.channels;
  }

  int64_t region, channel, step, pooled, pooled_step;
  int row, column, live;
};

template <class Real>
__global__ void read_boxes_kernel(BoxReader<Real> read, int64_t count, Region<Real>* regions) {
  if (const int64_t index = global_thread(); index < count) regions[index] = read(index);
}

// A kernel of its own reads the boxes, unless the call is so small that its launch would show.
template <class Real>
class Regions {
 public:
  Regions(const Cuda& cuda, const Work& work, const RegionCall& call) : read_(work.g, call) {
    if (work.count <= 2 * resident_threads()) {
      shared_bytes = (ceil_div(kBlock - 1, work.per_region.value()) + 1) * sizeof(Region<Real>);
      return;
    }
    all_ = cuda.scratch<Region<Real>>(work.g.regions);
    read_boxes_kernel<<<blocks_for(work.g.regions, kWarp), kWarp, 0, cuda.stream()>>>(
        read_, work.g.regions, all_);
  }

  // Every thread of the block must call it. One past the end gets the last region.
  __device__ Region<Real> own(const Work& work) const {
    const auto index_of = [&](int thread) {
      return work.per_region.quotient(min(int64_t{blockIdx.x} * kBlock + thread, work.count - 1));
    };
    if (all_) return all_[index_of(threadIdx.x)];
    extern __shared__ double memory[];
    auto* of_block = reinterpret_cast<Region<Real>*>(memory);
    const int64_t first = index_of(0);
    if (first + threadIdx.x <= index_of(kBlock - 1))
      of_block[threadIdx.x] = read_(first + threadIdx.x);
    __syncthreads();
    return of_block[index_of(threadIdx.x) - first];
  }

  size_t shared_bytes = 0;

 private:
  BoxReader<Real> read_;
  Region<Real>* all_ = nullptr;
};

template <class T, bool kPacked>
__global__ void __launch_bounds__(kBlock, sizeof(T) == 8 ? 2 : 3)
    pool_kernel(const __grid_constant__ Work work, const __grid_constant__ Regions<Wide<T>> regions,
                const T* __restrict__ map, T* __restrict__ out, Indices chosen) {
  using Real = Wide<T>;
  const Region<Real> region = regions.own(work);
  if (global_thread() >= work.count) return;
  const Share own(work, global_thread(), kPacked);
  if (region.image == kOnAnotherLevel) return;
  Pooled<std::conditional_t<kPacked, PackedLanes<T>, StridedLanes<const T>>> pooled;
  if (region.image < 0) {
    pooled.start(value_of_unread<Real>(region.image));
  } else {
    const Bin<Real> bin(work.g, region, own.row, own.column);
    const auto lanes = strided_lanes(map, bin, own.channel, own.step, own.live);
    if constexpr (kPacked) pooled.pool(bin, bin, {lanes.first, lanes.pixel_stride});
    else pooled.pool(bin, bin, lanes);
  }
  const bool gives_channels = work.g.rule.method == RegionRule::Average;
  const int64_t first_channel = work.g.map_channel(own.channel, own.row, own.column);
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    if (i >= own.live) break;
    const int64_t at = own.pooled + i * own.pooled_step;
    if (out) out[at] = T(pooled.value[i]);
    if (!chosen.data) continue;
    chosen.set(at, gives_channels ? first_channel + i * own.step * work.g.cells()
                                  : static_cast<int32_t>(pooled.chosen[i]));
  }
}

constexpr int kCellLanes = 2;

// RegionRule::Average on an NCHW map. Each bin has planes of its own, so here neighbouring threads
// take one bin of different regions, and share its planes in the cache. They mostly wait for
// memory, so they are many, and each asks for several pixels at once.
template <class T>
__global__ void __launch_bounds__(kBlock, sizeof(T) == 8 ? 4 : 6)
    cell_mean_kernel(const __grid_constant__ Work work,
                     const __grid_constant__ BoxReader<Wide<T>> read, Divisor regions,
                     const T* __restrict__ map, T* __restrict__ out, Indices chosen) {
  using Real = Wide<T>;
  constexpr int kAhead = 4;
  const Geometry& g = work.g;
  int64_t chunk = global_thread();
  if (chunk >= work.count) return;
  const int64_t index = regions.take(chunk);
  const int at = static_cast<int>(work.bins.take(chunk));
  int row = at;
  const int column = work.columns.take(row);
  const int64_t channel = chunk * kCellLanes;
  const int live = min(int64_t{kCellLanes}, g.channels - channel);
  const Region<Real> region = read(index);
  Real sums[kCellLanes] = {}, share = 1;
  if (region.image >= 0) {
    const Bin<Real> bin(g, region, row, column);
    const auto lanes = strided_lanes(map, bin, channel, 1, live);
    const Window down = bin.rows(), across = bin.columns();
    share /= bin.divisor();
    for (int y = down.begin; y < down.end; ++y) {
      for (int x = across.begin; x < across.end; x += kAhead) {
        Real found[kCellLanes][kAhead];
#pragma unroll
        for (int i = 0; i < kCellLanes; ++i) {
#pragma unroll
          for (int j = 0; j < kAhead; ++j) {
            const bool is_read = i < live && x + j < across.end;
            found[i][j] = is_read ? Real(lanes.at(y * g.width + x + j, i)) : 0;
          }
        }
#pragma unroll
        for (int i = 0; i < kCellLanes; ++i) {
#pragma unroll
          for (int j = 0; j < kAhead; ++j) sums[i] += found[i][j];
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kCellLanes; ++i) {
    if (i >= live) break;
    const int64_t to = index * g.pooled.item + (channel + i) * g.pooled.channel + at;
    out[to] = T(region.image < 0 ? value_of_unread<Real>(region.image) : sums[i] * share);
    if (chosen.data) chosen.set(to, g.map_channel(channel + i, row, column));
  }
}

template <class Real>
__global__ void spread_kernel(const __grid_constant__ Work work,
                              const __grid_constant__ Regions<Real> regions, DType dtype,
                              const void* out_grad, Real* map_grad, Indices chosen) {
  const Region<Real> region = regions.own(work);
  if (global_thread() >= work.count) return;
  const Share own(work, global_thread());
  if (is_fault(region.image)) atomicAdd(map_grad, Real(NAN));
  if (region.image < 0) return;
  const Bin<Real> bin(work.g, region, own.row, own.column);
  const auto lanes = strided_lanes(map_grad, bin, own.channel, own.step, own.live);
  if (takes_maxima(work.g.rule)) {
#pragma unroll 1
    for (int i = 0; i < own.live; ++i) {
      const int64_t at = own.pooled + i * own.pooled_step;
      const Real gradient = load_as<Real>(dtype, out_grad, at);
      const auto add = [&](int pixel, Real weight) {
        atomicAdd(&lanes.at(pixel, i), gradient * weight);
      };
      if (!bin.for_each_chosen(chosen.get(at), add)) atomicAdd(map_grad, Real(NAN));
    }
    return;
  }
  Real gradient[kLanes];
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    gradient[i] =
        i < own.live ? load_as<Real>(dtype, out_grad, own.pooled + i * own.pooled_step) : 0;
  }
  bin.for_each_tap([&, share = 1 / bin.divisor()](int pixel, Real weight) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (i < own.live) atomicAdd(&lanes.at(pixel, i), gradient[i] * (weight * share));
    }
  });
}

template <class T>
void forward(const Cuda& cuda, const RegionCall& call) {
  Geometry g(call);
  if (g.regions * g.channels == 0) return;
  const T* map = call.map.data<T>();
  if (g.rule.method == RegionRule::Average && !g.rule.channels_last) {
    const Work work(g, kCellLanes);
    cell_mean_kernel<<<blocks_for(work.count), kBlock, 0, cuda.stream()>>>(
        work, BoxReader<Wide<T>>(g, call), Divisor(g.regions), map, static_cast<T*>(call.out),
        Indices(call.chosen));
    return;
  }
  auto kernel = pool_kernel<T, false>;
  if constexpr (sizeof(T) < 8) {
    // Where the output is larger than the map, an NHWC copy costs less than scattered reads do.
    if (!g.rule.channels_last && g.cells() == 1 && g.channels == g.map_channels &&
        g.channels % (kLanes * kPacksTogether) == 0 && g.images > 0 &&
        g.regions * g.bins() > g.images * g.pixels()) {
      T* turned = cuda.scratch<T>(call.map.count());
      transpose(cuda,
                {dtype_of<T>(), map, dtype_of<T>(), turned, g.images, g.channels, g.pixels()});
      g.map = Geometry::strides(g.channels, g.pixels(), true);
      map = turned;
      kernel = pool_kernel<T, true>;
    }
  }
  // More threads hide the wait where there are few, or where no two bins share a plane.
  const bool is_thin = g.cells() > 1 || g.regions * g.pooled.item < resident_threads();
  const Work work(g, is_thin && g.map.channel != 1 ? kLanes / 2 : kLanes);
  const Regions<Wide<T>> regions(cuda, work, call);
  kernel<<<blocks_for(work.count), kBlock, regions.shared_bytes, cuda.stream()>>>(
      work, regions, map, static_cast<T*>(call.out), Indices(call.chosen));
}

template <class Real>
void backward(const Cuda& cuda, const RegionCall& call) {
  Geometry g(call);
  const DType dtype = call.map.dtype(), wide = dtype_of<Real>();
  const int64_t count = call.map.count();
  if (count == 0) return;
  // Atomics on neighbouring addresses are several times faster. Where there are many for each
  // pixel, that pays for summing in NHWC and transposing.
  const bool is_turned = !g.rule.channels_last && !takes_maxima(g.rule) && g.cells() == 1 &&
                         g.map_channels >= 4 * kLanes &&
                         12 * g.regions * g.bins() > g.images * g.pixels();
  if (is_turned) g.map = Geometry::strides(g.map_channels, g.pixels(), true);
  Real* sums =
      is_turned || dtype != wide ? cuda.scratch<Real>(count) : static_cast<Real*>(call.out);
  fill_zeros(cuda, sums, count * sizeof(Real));
  if (g.regions * g.channels > 0) {
    // Scattered atomics are fastest when a warp has few planes open.
    const int scattered = takes_maxima(g.rule) ? kLanes / 2 : g.cells() > 1 ? 1 : 2;
    const Work work(g, g.map.channel == 1 ? kLanes : scattered);
    const Regions<Real> regions(cuda, work, call);
    spread_kernel<<<blocks_for(work.count), kBlock, regions.shared_bytes, cuda.stream()>>>(
        work, regions, dtype, call.out_grad, sums, Indices(call.chosen));
  }
  if (is_turned)
    transpose(cuda, {wide, sums, dtype, call.out, g.images, g.pixels(), g.map_channels});
  else if (dtype != wide) transpose(cuda, conversion(wide, sums, dtype, call.out, count));
}

}  // namespace

void pool_regions(const Cuda& cuda, const RegionCall& call) {
  visit_float(call.map.dtype(), [&](auto zero) { forward<decltype(zero)>(cuda, call); });
}

void pool_regions_backward(const Cuda& cuda, const RegionCall& call) {
  const RegionCall complete = with_maxima(cuda, call);
  visit_wide(call.map.dtype(), [&](auto zero) { backward<decltype(zero)>(cuda, complete); });
}

}  // namespace opregistry::kernels
