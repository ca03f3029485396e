// Both passes on the CPU for channels first, where planes are so small that their rows would leave
// many lanes idle. A chunk of them at a time is turned to channels last, in the cache.
#pragma once

#include "kernels/depthwise/pixels.h"

namespace opregistry::kernels::depthwise {
namespace {

template <class Real>
class SmallPlanes {
  using V = Vec<Real>;
  static constexpr int kCount = kLanes<Real>;

 public:
  // Turning costs about as much as 11 taps. It saves the idle lanes and rows of each block, and the
  // cost of starting on a plane, which is that of about 64 pixels.
  static bool suits(const Depthwise& p) {
    const int64_t rows = p.rows.in, columns = p.columns.in, size = rows * columns;
    const int64_t largest = std::max(size, int64_t{p.rows.out} * p.columns.out);
    if (p.multiplier > 1 || p.channels < kCount || size == 0) return false;
    // Gathering lane by lane is slower than turning planes that overflow the cache.
    if (reading_of(p.columns, Pass::Forward) == Reading::Gathered) return largest <= 1 << 16;
    if (largest > 1024) return false;
    const double direct = round_up(rows, kBlock) * round_up(columns, kCount),
                 turned = rows * round_up(columns, kBlock);
    return (direct / turned - 1 + 64.0 / size) * std::max(p.taps(), 9) > 11;
  }

  SmallPlanes(const Depthwise& p, const Operands<Real>& operands)
      : p_(p),
        o_(operands),
        all_{p.channels, 1, 1},
        largest_(std::max(o_.in_size, o_.out_size)),
        chunks_(
            ceil_div<int>(all_.vectors(), std::clamp<int64_t>(8192 / sizeof(V) / largest_, 2, 16))),
        depth_(ceil_div(all_.vectors(), chunks_)),
        turned_(p) {
    turned_.layout = Layout::ChannelsLast, turned_.channels = depth_ * kCount;
    turned_.dtype = sizeof(Real) == 4 ? DType::Float32 : DType::Float64;
  }

  void forward(const Cpu& cpu) const {
    const PixelPass<Real> pass(turned_, Pass::Forward);
    V* table = pass.table(cpu, all_, o_.weights, o_.biases);
    const Side x = {o_.x, o_.in_size}, y = {o_.y, o_.out_size};
    for_each_task(cpu, p_.batch, 1, [&](int64_t image, Range vectors, const Buffers& buffers) {
      read(x, image, vectors, buffers.x, buffers.planes);
      const int64_t next_plane = image * p_.channels + vectors.end * kCount;
      pass.convolve(work(pass, buffers.x, buffers.y, vectors,
                         table + vectors.begin * pass.per_vector, x, y, next_plane),
                    {});
      write(y, image, vectors, buffers.y, buffers.planes, p_.activation);
    });
  }

  void backward(const Cpu& cpu) const {
    const PixelPass<Real> data(turned_, Pass::DataGradient), filters(turned_, Pass::FilterGradient);
    V* table = o_.dx ? data.table(cpu, all_, o_.weights, nullptr) : nullptr;
    const Side x = {o_.x, o_.in_size}, dx = {o_.dx, o_.in_size}, dy = {o_.y, o_.out_size};
    const Parts parts(p_, p_.batch, o_.in_size, chunks_);
    const FilterSums<Real> sums(cpu, p_, parts.count, kCount);
    for_each_task(cpu, parts.count, 2 * parts.most_items,
                  [&](int64_t part, Range vectors, const Buffers& buffers) {
                    V* totals = reinterpret_cast<V*>(sums.at(part, vectors.begin));
                    if (totals) std::fill_n(totals, vectors.size() * filters.per_vector, V{});
                    for (int64_t image = parts.first_of(part), end = parts.first_of(part + 1);
                         image < end; ++image) {
                      const int64_t next_plane = (image + 1) * p_.channels + vectors.begin * kCount;
                      read(dy, image, vectors, buffers.y, buffers.planes);
                      if (o_.dw) read(x, image, vectors, buffers.x, buffers.planes);
                      if (totals)
                        filters.correlate(work(filters, o_.dw ? buffers.x : nullptr, buffers.y,
                                               vectors, totals, x, dy, next_plane));
                      if (!table) continue;
                      if (p_.dx.add) read(dx, image, vectors, buffers.x, buffers.planes);
                      data.convolve(
                          work(data, buffers.y, buffers.x, vectors,
                               table + vectors.begin * data.per_vector, dy, dx, next_plane),
                          {Activation::None, p_.dx.add});
                      write(dx, image, vectors, buffers.x, buffers.planes, Activation::None);
                    }
                  });
    sums.store_gradients(cpu, o_);
  }

 private:
  struct Side {
    const Elements<Real>& tensor;
    int64_t size;  // of a plane
  };
  struct Buffers {
    V *x, *y;      // the turned chunk, or its gradients
    Real* planes;  // for a vector's worth of planes that cannot be used in place
  };

  // Calls body(item, vectors of channels, buffers) for each chunk of each item of that many images.
  void for_each_task(const Cpu& cpu, int64_t items, int64_t images,
                     const std::function<void(int64_t, Range, const Buffers&)>& body) const {
    const int64_t tasks = items * chunks_,
                  cost = images * largest_ * depth_ * kCount * (p_.taps() / 4 + 1);
    const ScratchSlices<V> space(cpu, cpu.workers(tasks, cost),
                                 (o_.in_size + o_.out_size) * depth_ + largest_ + 2);
    cpu.parallel_for(tasks, cost, [&](int64_t begin, int64_t end, int worker) {
      V *x = space[worker], *y = x + o_.in_size * depth_;
      const Buffers buffers = {x, y, reinterpret_cast<Real*>(y + o_.out_size * depth_)};
      for (int64_t task = begin; task < end; ++task) {
        const int first = task % chunks_ * depth_;
        body(task / chunks_, {first, std::min(first + depth_, all_.vectors())}, buffers);
      }
    });
  }

  // On the buffers, while the next chunk of the tensors is fetched.
  static PixelWork<Real> work(const PixelPass<Real>& pass, const V* from, V* to, Range vectors,
                              V* table, Side source, Side results, int64_t next_plane) {
    return {from,
            to,
            {0, pass.rows()},
            {0, vectors.size()},
            table,
            pass.per_vector,
            source.tensor.lookahead(next_plane * source.size, pass.source_pace),
            results.tensor.lookahead(next_plane * results.size, pass.result_pace)};
  }

  // The last square of a plane overlaps the one before. A plane smaller than a square is padded.
  static int64_t square_at(int64_t next, int64_t size) {
    return std::max<int64_t>(std::min(next, size - kCount), 0);
  }

  [[gnu::noinline]] void read(Side from, int64_t image, Range vectors, V* to, Real* spare) const {
    const int64_t depth = depth_, size = from.size;
    for (int vector = vectors.begin; vector < vectors.end; ++vector, ++to) {
      const Window<const Real> window = from.tensor.readable(
          (image * p_.channels + all_.first(vector)) * size, 0, kCount * size, spare);
      const Real* planes = window.data + window.origin;
      for (int64_t next = 0; next < size; next += kCount) {
        const int64_t first = square_at(next, size);
        V square[kCount];
#pragma GCC unroll 16
        for (int k = 0; k < kCount; ++k) square[k] = load(planes + k * size + first);
        transpose(square);
#pragma GCC unroll 16
        for (int k = 0; k < kCount; ++k) {
          if (k < size) to[(first + k) * depth] = square[k];
        }
      }
    }
  }

  [[gnu::noinline]] void write(Side to, int64_t image, Range vectors, const V* from, Real* spare,
                               Activation activation) const {
    const int64_t depth = depth_, size = to.size;
    for (int vector = vectors.begin; vector < vectors.end; ++vector, ++from) {
      // Planes that the last vector shares with the one before may be another thread's.
      const int64_t at = (image * p_.channels + all_.first(vector)) * size,
                    shared = (vector * kCount - all_.first(vector)) * size;
      const bool in_place =
          to.tensor.in_place() && size >= kCount && !shared && activation == Activation::None;
      Real* planes = in_place ? to.tensor.in_place() + at : spare;
      for (int64_t next = 0; next < size; next += kCount) {
        const int64_t first = square_at(next, size);
        V square[kCount];
#pragma GCC unroll 16
        for (int k = 0; k < kCount; ++k) square[k] = k < size ? from[(first + k) * depth] : V{};
        transpose(square);
#pragma GCC unroll 16
        for (int k = 0; k < kCount; ++k) store(planes + k * size + first, square[k]);
      }
      if (!in_place)
        to.tensor.write(at + shared, kCount * size - shared, planes + shared, activation);
    }
  }

  const Depthwise& p_;
  const Operands<Real>& o_;
  const Channels<Real> all_;
  const int64_t largest_;
  const int chunks_, depth_;  // a chunk has `depth_` vectors of channels
  Depthwise turned_;
};

}  // namespace
}  // namespace opregistry::kernels::depthwise
