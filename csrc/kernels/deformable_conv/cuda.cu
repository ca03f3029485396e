// A team of up to a warp takes one site, and its threads take that site's channels in packs.
#include "kernels/common/cuda.cuh"
#include "kernels/deformable_conv/columns.h"

namespace opregistry::kernels {
namespace {

struct Teams {
  Teams(const Columns& c, int pack)
      : sites(c.rows * c.taps() * c.rule.offset_groups),
        kernel_width(c.kernel_width),
        kernel_height(c.kernel_height),
        offset_groups(c.rule.offset_groups),
        out_width(c.out_width),
        out_height(c.out_height),
        group_channels(c.group_channels()),
        offset_channels(c.offset_channels()) {
    // Several packs for each thread share the cost of the geometry, but eight threads fill a line.
    const int packs = offset_channels / pack;
    while (shift < 5 && (shift < 3 ? 1 : 4) << shift < packs) ++shift;
  }

  unsigned blocks() const { return blocks_for(sites << shift); }

  int64_t sites;
  Divisor kernel_width, kernel_height, offset_groups, out_width, out_height, group_channels;
  int offset_channels, shift = 0;
};

class Member {
 public:
  // Threads past the end stand at the last site with no channels, as they must join the shuffles.
  __device__ Member(const Columns& c, const Teams& teams)
      : rank(threadIdx.x & ((1 << teams.shift) - 1)),
        exists(global_thread() >> teams.shift < teams.sites),
        c_(c),
        teams_(teams) {
    int64_t index = exists ? global_thread() >> teams.shift : teams.sites - 1;
    site.tap_x = teams.kernel_width.take(index);
    site.tap_y = teams.kernel_height.take(index);
    site.offset_group = teams.offset_groups.take(index);
    of_tap_ = index * c.row_size() +
              (site.tap_y * c.kernel_width + site.tap_x) * teams.group_channels.value();
    index += c.first_row;
    site.out_x = teams.out_width.take(index);
    site.out_y = teams.out_height.take(index);
    site.image = index;
  }

  // Calls body(channel, its place in the matrix) for each of this thread's packs.
  template <int kPack, class Body>
  __device__ void for_each_pack(Body body) const {
    const int first = site.offset_group * teams_.offset_channels;
    const int end = exists ? first + teams_.offset_channels : 0;
    const int64_t group_step = teams_.group_channels.value() * (c_.taps() - 1);
#pragma unroll 1
    for (int channel = first + rank * kPack; channel < end; channel += kPack << teams_.shift) {
      body(channel, of_tap_ + teams_.group_channels.quotient(channel) * group_step + channel);
    }
  }

  Site site;
  const int rank;
  const bool exists;

 private:
  const Columns& c_;
  const Teams& teams_;
  int64_t of_tap_;
};

template <class Real, int N>
__device__ __forceinline__ void add_pack(Real* to, const Real (&values)[N], Real weight) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (std::is_same_v<Real, float> && N == 4) {
    atomicAdd(reinterpret_cast<float4*>(to), make_float4(values[0] * weight, values[1] * weight,
                                                         values[2] * weight, values[3] * weight));
  } else
#endif
  {
#pragma unroll
    for (int i = 0; i < N; ++i) atomicAdd(to + i, values[i] * weight);
  }
}

template <class T, int kPack, bool kBackward>
__global__ void columns_kernel(const __grid_constant__ Columns c,
                               const __grid_constant__ Teams teams) {
  using Real = Wide<T>;
  using P = Pack<T, kPack>;
  const Member member(c, teams);
  const Sample<Real> sample(c, member.site);
  T* matrix = static_cast<T*>(c.matrix);
  Real dots[4] = {};
  member.for_each_pack<kPack>([&](int channel, int64_t entry) {
    Real gradient[kPack] = {}, value[kPack] = {};
    if (kBackward && sample.inside) {
      // Not through the read-only cache, as this kernel writes the matrix too.
      const P pack = bit_cast<P>(*reinterpret_cast<const Words<P>*>(matrix + entry));
#pragma unroll
      for (int j = 0; j < kPack; ++j) gradient[j] = pack.at[j];
    }
    if (sample.inside && (!kBackward || c.needs_values())) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const P corner = load_aligned<P>(static_cast<const T*>(c.image) + sample.at[i] + channel);
#pragma unroll
        for (int j = 0; j < kPack; ++j) {
          value[j] += Real(corner.at[j]) * sample.weight[i];
          if (kBackward) dots[i] += Real(corner.at[j]) * gradient[j];
        }
      }
    }
    if (kBackward && sample.inside && c.image_grad) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Real* sum = static_cast<Real*>(c.image_grad) + sample.at[i] + channel;
        if (sample.weight[i] != 0) add_pack(sum, gradient, sample.weight[i]);
      }
    }
    if (kBackward && !c.refill) return;
    P pack;
#pragma unroll
    for (int j = 0; j < kPack; ++j) pack.at[j] = T(value[j]);
    store_aligned(matrix + entry, pack);
  });
  if constexpr (kBackward) {
    for (int distance = 1; distance < 1 << teams.shift; distance *= 2) {
#pragma unroll
      for (int i = 0; i < 4; ++i) dots[i] += __shfl_xor_sync(~0u, dots[i], distance);
    }
    if (member.exists && member.rank == 0) sample.store_gradients(c, dots);
  }
}

template <class Real>
__global__ void sum_channels_kernel(ChannelSums sums) {
  Real total = 0;
  for (int64_t image = 0; image < sums.batch; ++image) {
    const int64_t first = (image * sums.channels + blockIdx.x) * sums.pixels;
    for (int64_t i = threadIdx.x; i < sums.pixels; i += blockDim.x) {
      total += load_as<Real>(sums.dtype, sums.in, first + i);
    }
  }
  total = reduce_group(total, blockDim.x, Plus{});
  if (threadIdx.x == 0) store_as(sums.dtype, sums.out, blockIdx.x, total);
}

template <bool kBackward>
void launch(const Cuda& cuda, const Columns& c) {
  visit_float(c.matrix_dtype, [&](auto zero) {
    using T = decltype(zero);
    constexpr int kPack = sizeof(T) == 8 ? 1 : 4;
    const bool packs = c.group_channels() % kPack == 0 && c.offset_channels() % kPack == 0;
    const Teams teams(c, packs ? kPack : 1);
    const auto kernel =
        packs ? columns_kernel<T, kPack, kBackward> : columns_kernel<T, 1, kBackward>;
    kernel<<<teams.blocks(), kBlock, 0, cuda.stream()>>>(c, teams);
  });
}

}  // namespace

void fill_columns(const Cuda& cuda, const Columns& c) { launch<false>(cuda, c); }
void spread_columns(const Cuda& cuda, const Columns& c) { launch<true>(cuda, c); }

void sum_channels(const Cuda& cuda, const ChannelSums& sums) {
  visit_wide(sums.dtype, [&](auto zero) {
    sum_channels_kernel<decltype(zero)>
        <<<blocks_for(sums.channels, 1), 1024, 0, cuda.stream()>>>(sums);
  });
}

}  // namespace opregistry::kernels
