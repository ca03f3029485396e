// The kinds of NMS that a block does for one list, and the choice between those and strips.cuh.
#include "kernels/common/compact.cuh"
#include "kernels/common/extremes.cuh"
#include "kernels/nms/strips.cuh"

namespace opregistry::kernels {
namespace {

constexpr int kThreads = 512;

// Picks one box at a time. `worst` holds each candidate's largest overlap with those picked, since
// the threshold may yet fall below it.
template <class T, class Shape>
__global__ void __launch_bounds__(kThreads)
    pick_kernel(Lists<T> lists, BoxTable table, HardNms method, T* worst) {
  const Span span = lists.spans[blockIdx.x];
  Candidate<T>* items = lists.items + span.first;
  worst += span.first;
  const auto label_of = [&](int index) { return table.labels ? table.labels[index] : 0; };
  T threshold = static_cast<T>(method.threshold);
  int kept = 0;
  for (int next = 0; next < span.size && kept != method.limit; ++kept) {
    const Candidate<T> picked = items[next];
    const Shape box = shape_at<Shape>(table, picked.index);
    threshold = adapted(threshold, method.eta);
    int first = span.size;
    for (int i = next + 1 + threadIdx.x; i < span.size; i += blockDim.x) {
      T most = kept ? worst[i] : T(-INFINITY);
      const int index = items[i].index;
      if (!is_too_much(most, threshold, true) && label_of(index) == label_of(picked.index)) {
        const T ratio = overlap_with_kept(shape_at<Shape>(table, index), box, table.measure);
        if (is_too_much(ratio, most, method.nan_suppresses)) most = ratio;
      }
      worst[i] = most;
      if (!is_too_much(most, threshold, true)) first = min(first, i);
    }
    next = reduce_group(first, blockDim.x, Least{});
    if (threadIdx.x == 0) items[kept] = picked;
  }
  __syncthreads();
  if (threadIdx.x == 0) lists.size(blockIdx.x) = kept;
}

// The first of the highest scores. A NaN is never higher, but stays if it is the first.
template <class T>
__device__ int best_position(const Candidate<T>* items, int size) {
  T top = items[0].score;
  int best = 0;
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    if (items[i].score > top) top = items[i].score, best = i;
  }
  const bool has_best = !(top < reduce_group(top, blockDim.x, Greatest{}));
  return reduce_group(has_best ? best : size, blockDim.x, Least{});
}

// Returns the number that are left.
template <class T>
__device__ int drop_weak(Candidate<T>* items, int size, const SoftNms& method, int* from_end) {
  if (!method.drops_by_swapping) {
    return compact<1, Candidate<T>>(
        size, [&](int i, Candidate<T>& item) { return survives((item = items[i]).score, method); },
        [&](int slot, const Candidate<T>& item) { items[slot] = item; });
  }
  // The nth gap from the front gets the nth survivor from the end.
  const int left = compact<1, int>(
      size, [&](int i, int& at) { return survives(items[at = size - 1 - i].score, method); },
      [&](int slot, int at) { from_end[slot] = at; });
  compact<1, int>(
      left < size ? left : 0,
      [&](int i, int& at) { return !survives(items[at = i].score, method); },
      [&](int slot, int at) { items[at] = items[from_end[slot]]; });
  return left;
}

template <class T, class Shape>
__global__ void __launch_bounds__(kThreads)
    soft_kernel(Lists<T> lists, BoxTable table, SoftNms method, int* positions) {
  const Span span = lists.spans[blockIdx.x];
  Candidate<T>* items = lists.items + span.first;
  int kept = 0;
  for (int size = span.size; size > 0; ++kept, ++items) {
    const int best = best_position(items, size);
    const Candidate<T> first = items[0], picked = items[best];
    const Shape box = shape_at<Shape>(table, picked.index);
    __syncthreads();
    if (threadIdx.x == 0) items[0] = picked;
    bool drops = false;
    for (int i = threadIdx.x + 1; i < size; i += blockDim.x) {
      Candidate<T> item = i == best ? first : items[i];
      item.score *=
          soft_weight<T>(overlap(box, shape_at<Shape>(table, item.index), table.measure), method);
      drops |= !survives(item.score, method);
      items[i] = item;
    }
    --size;
    if (__syncthreads_or(drops)) size = drop_weak(items + 1, size, method, positions + span.first);
  }
  __syncthreads();
  if (threadIdx.x == 0) lists.size(blockIdx.x) = kept;
}

// The matrix is worked out twice, and never stored.
template <class T, class Shape>
__global__ void __launch_bounds__(kThreads)
    matrix_kernel(Lists<T> lists, BoxTable table, MatrixNms method, T* worst, Shape* boxes) {
  const Span span = lists.spans[blockIdx.x];
  Candidate<T>* items = lists.items + span.first;
  worst += span.first, boxes += span.first;
  for (int i = threadIdx.x; i < span.size; i += blockDim.x)
    boxes[i] = shape_at<Shape>(table, items[i].index);
  __syncthreads();
  for (int i = threadIdx.x; i < span.size; i += blockDim.x) {
    const Shape box = boxes[i];
    T most = 0;
    for (int j = 0; j < i; ++j) most = Greatest{}(T(overlap(box, boxes[j], table.measure)), most);
    worst[i] = most;
  }
  __syncthreads();
  const int kept = compact<1, Candidate<T>>(
      span.size,
      [&](int i, Candidate<T>& item) {
        const Shape box = boxes[i];
        MatrixDecay<T> decay(method);
        for (int j = 0; j < i; ++j) decay.meet(overlap(box, boxes[j], table.measure), worst[j]);
        item = {items[i].score * decay.factor(), items[i].index};
        return item.score > method.post_threshold;
      },
      [&](int slot, const Candidate<T>& item) { items[slot] = item; });
  if (threadIdx.x == 0) lists.size(blockIdx.x) = kept;
}

template <class Shape, class T>
void launch(Arena<Cuda>& arena, Lists<T>& lists, const BoxTable& table, const HardNms& method) {
  // Strips spread a list over the device, which many lists fill by themselves.
  const bool has_many = lists.count >= (lists.longest > kStrip ? 32 : 256);
  if (method.eta < 1 || has_many) {
    pick_kernel<T, Shape><<<lists.count, has_many ? kBlock : kThreads, 0, arena.stream()>>>(
        lists, table, method, arena.take<T>(lists.room));
  } else {
    suppress_in_strips<Shape>(arena, lists, table, method);
  }
  lists.longest = at_most(method.limit, lists.longest);
}

template <class Shape, class T>
void launch(Arena<Cuda>& arena, Lists<T>& lists, const BoxTable& table, const SoftNms& method) {
  soft_kernel<T, Shape><<<lists.count, kThreads, 0, arena.stream()>>>(lists, table, method,
                                                                      arena.take<int>(lists.room));
}

template <class Shape, class T>
void launch(Arena<Cuda>& arena, Lists<T>& lists, const BoxTable& table, const MatrixNms& method) {
  matrix_kernel<<<lists.count, kThreads, 0, arena.stream()>>>(
      lists, table, method, arena.take<T>(lists.room), arena.take<Shape>(lists.room));
}

}  // namespace

template <class T>
void suppress(Arena<Cuda>& arena, Lists<T>& lists, const BoxTable& table, const NmsMethod& method) {
  if (lists.count == 0 || lists.longest == 0) return;
  visit_shape<T>(table, [&](auto example) {
    using Shape = decltype(example);
    std::visit([&](const auto& chosen) { launch<Shape>(arena, lists, table, chosen); }, method);
  });
}

template void suppress(Arena<Cuda>&, Lists<float>&, const BoxTable&, const NmsMethod&);
template void suppress(Arena<Cuda>&, Lists<double>&, const BoxTable&, const NmsMethod&);

}  // namespace opregistry::kernels
