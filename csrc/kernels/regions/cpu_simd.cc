// A task is one cache line's worth of channels of one image. No two tasks write the same element,
// so the gradient needs no atomics. Where the regions read more taps than the image has pixels, the
// task first copies its channels side by side, and every tap becomes a vector operation.
#include <memory>

#include "kernels/common/simd.h"
#include "kernels/regions/bins.h"
#include "kernels/regions/cpu_plan.h"
#include "kernels/relayout/relayout.h"

namespace opregistry::kernels {
namespace {

template <class Real>
constexpr int kChannels = 64 / sizeof(Real);

template <class Real>
struct alignas(64) Line {
  Real at[kChannels<Real>];
};

template <class Real>
struct LineLanes {
  using V = Vec<Real>;
  static constexpr int kCount = kChannels<Real> / kLanes<Real>;

  OPREGISTRY_INLINE Real* at(int pixel, int lane) const {
    return lines[pixel].at + lane * kLanes<Real>;
  }
  OPREGISTRY_INLINE auto read(int pixel) const {
    Values<V, kCount> values;
    for (int i = 0; i < kCount; ++i) values.at[i] = load(at(pixel, i));
    return values;
  }

  Line<Real>* lines;
};

// Memory that a worker keeps from one task to the next.
template <class Real>
struct Workspace {
  explicit Workspace(const Geometry& g) : tile(g.bins()) {}

  Line<Real>* image(int pixels) {
    if (!lines) lines.reset(new Line<Real>[pixels]);
    return lines.get();
  }

  std::vector<Line<Real>> tile;  // a region's bins
  std::unique_ptr<Line<Real>[]> lines;
};

template <class Real>
struct Task {
  Task(const Plan<Real>& plan, Workspace<Real>& workspace, int64_t index)
      : plan(plan),
        g(plan.geometry),
        tile(workspace.tile.data()),
        image(index % g.images),
        channel(index / g.images * kChannels<Real>),
        live(std::min<int64_t>(kChannels<Real>, g.channels - channel)),
        lines(plan.is_dense(image) ? workspace.image(g.pixels()) : nullptr) {}

  // This task's channels of one item of a tensor, as a matrix with a row for each pixel or bin.
  template <class T>
  Block<T> block(T* data, const Strides& strides, int64_t item) const {
    return {data + item * strides.item + channel * strides.channel, strides.pixel, strides.channel};
  }

  // Calls body(bin, its taps, its index) for each bin of a region.
  template <class Body>
  OPREGISTRY_INLINE void for_each_bin(int64_t index, Body body) const {
    for (int row = 0, at = 0; row < g.rule.height; ++row) {
      for (int column = 0; column < g.rule.width; ++column, ++at) {
        const Bin<Real> bin(g, plan.regions[index], row, column);
        body(bin, plan.taps(index, bin), at);
      }
    }
  }

  template <class T>
  StridedLanes<T> lanes(T* map, const Bin<Real>& bin, int first) const {
    return strided_lanes(map, bin, channel + first, 1, live - first);
  }

  int64_t pooled_at(int64_t index, int bin, int lane) const {
    return index * g.pooled.item + (channel + lane) * g.pooled.channel + bin * g.pooled.pixel;
  }

  const Plan<Real>& plan;
  const Geometry& g;
  Line<Real>* tile;
  const int64_t image, channel;
  const int live;
  Line<Real>* lines;
};

// Pools a region's channels from `first` on, as many as the lanes hold, into the tile.
template <class Real, class LanesOf>
void pool_lanes(const Task<Real>& task, int64_t index, int first, const Indices& chosen,
                LanesOf lanes_of) {
  task.for_each_bin(index, [&](const Bin<Real>& bin, const auto& taps, int at) {
    Pooled<decltype(lanes_of(bin))> pooled;
    pooled.pool(bin, taps, lanes_of(bin));
    constexpr int kWidth = sizeof(pooled.value[0]) / sizeof(Real);
    for (int i = 0; i < pooled.kCount; ++i) {
      write_as(task.tile[at].at + first + i * kWidth, pooled.value[i]);
    }
    if (!chosen.data) return;
    std::make_signed_t<Bits<Real>> indices[kWidth * pooled.kCount];
    for (int i = 0; i < pooled.kCount; ++i) {
      write_as(indices + i * kWidth, pooled.chosen[i]);
    }
    for (int i = first; i < std::min<int>(task.live, first + std::size(indices)); ++i) {
      chosen.set(task.pooled_at(index, at, i),
                 task.g.rule.method == RegionRule::Average
                     ? task.g.map_channel(task.channel + i, bin.row, bin.column)
                     : indices[i - first]);
    }
  });
}

template <class Real>
void pool_task(const Task<Real>& task, const Real* map, Real* out, const Indices& chosen) {
  const Geometry& g = task.g;
  if (task.lines) {
    if (task.live < kChannels<Real>) std::fill_n(task.lines, g.pixels(), Line<Real>{});
    copy_block(task.block(map, g.map, task.image), {task.lines->at, kChannels<Real>, 1}, g.pixels(),
               task.live);
  }
  for (int64_t index : task.plan.of_image[task.image]) {
    if (task.lines) {
      pool_lanes(task, index, 0, chosen, [&](auto&) { return LineLanes<Real>{task.lines}; });
    }
    for (int first = 0; !task.lines && first < task.live; first += StridedLanes<Real>::kCount) {
      pool_lanes(task, index, first, chosen,
                 [&](auto& bin) { return task.lanes(map, bin, first); });
    }
    if (!out) continue;
    copy_block({task.tile->at, kChannels<Real>, 1}, task.block(out, g.pooled, index), g.bins(),
               task.live);
  }
}

template <class Real>
void spread_maxima(const Task<Real>& task, const Real* out_grad, Real* map_grad,
                   const Indices& chosen) {
  for (int lane = 0; lane < task.live; ++lane) {
    for (int64_t index : task.plan.of_image[task.image]) {
      task.for_each_bin(index, [&](const Bin<Real>& bin, const auto&, int at) {
        const int64_t from = task.pooled_at(index, at, lane);
        const auto add = [&, lanes = task.lanes(map_grad, bin, lane)](int pixel, Real weight) {
          lanes.at(pixel, 0) += out_grad[from] * weight;
        };
        OPREGISTRY_CHECK(bin.for_each_chosen(chosen.get(from), add), "the argmax ",
                         chosen.get(from), " of box ", index, " is outside the feature map");
      });
    }
  }
}

template <class Real>
void spread_means(const Task<Real>& task, const Real* out_grad, Real* map_grad) {
  using Lanes = LineLanes<Real>;
  const Geometry& g = task.g;
  if (task.lines) std::fill_n(task.lines, g.pixels(), Line<Real>{});
  for (int64_t index : task.plan.of_image[task.image]) {
    copy_block(task.block(out_grad, g.pooled, index), {task.tile->at, kChannels<Real>, 1}, g.bins(),
               task.live);
    task.for_each_bin(index, [&](const Bin<Real>& bin, const auto& taps, int at) {
      const Real share = 1 / bin.divisor();
      if (!task.lines) {
        taps.for_each_tap([&, lanes = task.lanes(map_grad, bin, 0)](int pixel, Real weight) {
          for (int i = 0; i < lanes.live; ++i) {
            lanes.at(pixel, i) += task.tile[at].at[i] * (weight * share);
          }
        });
        return;
      }
      Vec<Real> gradient[Lanes::kCount];
      for (int i = 0; i < Lanes::kCount; ++i)
        gradient[i] = load(Lanes{task.tile}.at(at, i)) * share;
      taps.for_each_tap([&, lanes = Lanes{task.lines}](int pixel, Real weight) {
        for (int i = 0; i < Lanes::kCount; ++i) {
          store(lanes.at(pixel, i), load(lanes.at(pixel, i)) + gradient[i] * weight);
        }
      });
    });
  }
  if (!task.lines) return;
  copy_block({task.lines->at, kChannels<Real>, 1}, task.block(map_grad, g.map, task.image),
             g.pixels(), task.live);
}

template <class Real, class Body>
void for_each_task(const Cpu& cpu, const Plan<Real>& plan, Body body) {
  const Geometry& g = plan.geometry;
  const int64_t count = g.images * ceil_div(g.channels, kChannels<Real>);
  cpu.parallel_for(count, 4 * plan.mean_taps(), [&](int64_t begin, int64_t end, int) {
    Workspace<Real> workspace(g);
    for (int64_t index = begin; index < end; ++index) body(Task<Real>(plan, workspace, index));
  });
}

// Half types are computed in a float32 copy.
template <class Real>
Real* wide_buffer(const Cpu& cpu, DType dtype, const void* data, int64_t count, bool is_read) {
  if (!data || dtype == dtype_of<Real>()) return static_cast<Real*>(const_cast<void*>(data));
  Real* wide = cpu.scratch<Real>(count);
  if (is_read) transpose(cpu, conversion(dtype, data, dtype_of<Real>(), wide, count));
  return wide;
}

template <class Real>
void forward(const Cpu& cpu, const RegionCall& call) {
  const Plan<Real> plan(call);
  const Geometry& g = plan.geometry;
  const int64_t count = g.regions * g.pooled.item;
  if (count == 0) return;
  const DType dtype = call.map.dtype();
  const Indices chosen(call.chosen);
  const Real* map = wide_buffer<Real>(cpu, dtype, call.map.raw(), call.map.count(), true);
  Real* out = wide_buffer<Real>(cpu, dtype, call.out, count, false);
  for_each_task(cpu, plan, [&](const Task<Real>& task) { pool_task(task, map, out, chosen); });
  for (int64_t index = 0; index < g.regions; ++index) {
    const int image = plan.regions[index].image;
    const int64_t first = index * g.pooled.item;
    if (image == kOnAnotherLevel) continue;
    for (int64_t at = first; image < 0 && at < first + g.pooled.item; ++at) {
      if (out) out[at] = value_of_unread<Real>(image);
      if (chosen.data) chosen.set(at, -1);
    }
    if (out == call.out) continue;
    void* narrow = static_cast<char*>(call.out) + first * size_of(dtype);
    transpose(cpu, conversion(dtype_of<Real>(), out + first, dtype, narrow, g.pooled.item));
  }
}

template <class Real>
void backward(const Cpu& cpu, const RegionCall& call) {
  const Plan<Real> plan(call);
  const Geometry& g = plan.geometry;
  const DType dtype = call.map.dtype();
  const int64_t count = call.map.count();
  const Real* out_grad =
      wide_buffer<Real>(cpu, dtype, call.out_grad, g.regions * g.pooled.item, true);
  Real* map_grad = wide_buffer<Real>(cpu, dtype, call.out, count, false);
  fill_zeros(cpu, map_grad, count * sizeof(Real));
  for_each_task(cpu, plan, [&](const Task<Real>& task) {
    if (takes_maxima(g.rule)) spread_maxima(task, out_grad, map_grad, Indices(call.chosen));
    else spread_means(task, out_grad, map_grad);
  });
  if (map_grad == call.out) return;
  transpose(cpu, conversion(dtype_of<Real>(), map_grad, dtype, call.out, count));
}

// Taps are bound by the caches, so wider vectors gain little. To spare the build, AVX-512 runs
// AVX2's code, and float64 the baseline's.
template <class Run, class Delegate>
void dispatch([[maybe_unused]] DType dtype, [[maybe_unused]] Run run,
              [[maybe_unused]] Delegate delegate, [[maybe_unused]] const Cpu& cpu) {
#if defined(__AVX512F__)
  delegate(CpuWith<Isa::Avx2>(cpu));
#elif defined(__AVX2__)
  if (dtype == DType::Float64) delegate(CpuWith<Isa::Baseline>(cpu));
  else run(float{});
#else
  visit_wide(dtype, run);
#endif
}

}  // namespace

void pool_regions(const SimdCpu& cpu, const RegionCall& call) {
  dispatch(
      call.map.dtype(), [&](auto zero) { forward<decltype(zero)>(cpu, call); },
      [&](const auto& narrower) { pool_regions(narrower, call); }, cpu);
}

void pool_regions_backward(const SimdCpu& cpu, const RegionCall& call) {
  dispatch(
      call.map.dtype(), [&](auto zero) { backward<decltype(zero)>(cpu, with_maxima(cpu, call)); },
      [&](const auto& narrower) { pool_regions_backward(narrower, call); }, cpu);
}

}  // namespace opregistry::kernels
