// Makes and reads lists of candidates, in a source that is compiled for both devices.
#pragma once

#include "kernels/common/both.h"
#include "kernels/nms/ranking.h"

#ifdef __CUDACC__
#include "kernels/common/compact.cuh"
#endif

namespace opregistry::kernels {

template <class T>
Lists<T> allocate_lists(Arena<ThisDevice>& arena, int64_t count, int64_t longest, int64_t room) {
  OPREGISTRY_CHECK(std::max(count, room) < 1 << 30, "there are too many boxes");
  return {arena.take<Candidate<T>>(room), arena.take<Span>(count), int(count),
          int(std::min(longest, room)), int(room)};
}

#ifdef __CUDACC__

inline int threads_for(int longest) { return longest > kBlock ? 1024 : kBlock; }

template <class T, class Place, class Choose>
__global__ void __launch_bounds__(1024) select_kernel(Lists<T> lists, Place place, Choose choose) {
  const int list = blockIdx.x;
  const Span span = place(list);
  const int size = compact<1, Candidate<T>>(
      span.size, [&](int i, Candidate<T>& item) { return choose(list, i, item); },
      [&](int slot, const Candidate<T>& item) { lists.items[span.first + slot] = item; });
  if (threadIdx.x == 0) lists.spans[list] = {span.first, size};
}

template <class T, class Body>
__global__ void __launch_bounds__(1024)
    candidates_kernel(Lists<T> lists, int group, const __grid_constant__ Body body) {
  const int list = blockIdx.x, size = lists.size(list);
  if (size == 0) return;
  int before = 0;
  for (int other = list / group * group + threadIdx.x; other < list; other += blockDim.x)
    before += lists.size(other);
  before = reduce_group(before, blockDim.x, Plus{});
  for (int i = threadIdx.x; i < size; i += blockDim.x) body(list, i, int64_t{before} + i);
}

#endif

// Fills lists that are allocated. place(list) gives where a list begins and how many items it looks
// at. It gets, in their order, those where choose(list, i, candidate) is true.
template <class T, class Place, class Choose>
void select_into(const ThisDevice& device, const Lists<T>& lists, Place place, Choose choose) {
#ifdef __CUDACC__
  if (lists.count == 0) return;
  select_kernel<<<lists.count, threads_for(lists.longest), 0, device.stream()>>>(lists, place,
                                                                                 choose);
#else
  device.parallel_for(lists.count, lists.longest, [=](int64_t begin, int64_t end, int) {
    for (int list = begin; list < end; ++list) {
      const Span span = place(list);
      int size = 0;
      Candidate<T> item = {};
      for (int i = 0; i < span.size; ++i) {
        if (choose(list, i, item)) lists.items[span.first + size++] = item;
      }
      lists.spans[list] = {span.first, size};
    }
  });
#endif
}

// `count` lists that each look at `size` items.
template <class T, class Choose>
Lists<T> select(Arena<ThisDevice>& arena, int64_t count, int64_t size, Choose choose) {
  const Lists<T> lists = allocate_lists<T>(arena, count, size, count * size);
  select_into(
      arena, lists, [=] OPREGISTRY_BODY(int list) { return Span{int(list * size), int(size)}; },
      choose);
  return lists;
}

// `count` lists of `size` candidates, which make(list, i) gives.
template <class T, class Make>
Lists<T> full_lists(Arena<ThisDevice>& arena, int64_t count, int64_t size, Make make) {
  const Lists<T> lists = allocate_lists<T>(arena, count, size, count * size);
  for_each(arena, count, std::max<int64_t>(size, 1), [=] OPREGISTRY_BODY(int64_t list, int64_t i) {
    if (i == 0) lists.spans[list] = {int(list * size), int(size)};
    if (i < size) lists.items[list * size + i] = make(int(list), int(i));
  });
  return lists;
}

// Calls body(list, position, row) for each candidate. Rows count through `group` lists at a time.
template <class T, class Body>
void for_each_candidate([[maybe_unused]] const ThisDevice& device, const Lists<T>& lists, Body body,
                        int group = INT32_MAX) {
#ifdef __CUDACC__
  if (lists.count == 0 || lists.longest == 0) return;
  candidates_kernel<<<lists.count, threads_for(lists.longest), 0, device.stream()>>>(lists, group,
                                                                                     body);
#else
  int64_t row = 0;
  for (int list = 0; list < lists.count; ++list) {
    if (list % group == 0) row = 0;
    for (int i = 0; i < lists.size(list); ++i) body(list, i, row++);
  }
#endif
}

// `count` new lists, each of as many neighbouring lists laid end to end. Each candidate becomes
// convert(list, position).
template <class U, class T, class Convert>
Lists<U> merged(Arena<ThisDevice>& arena, const Lists<T>& lists, int count, Convert convert) {
  const int group = lists.count / std::max(count, 1);
  const int64_t longest = int64_t{group} * lists.longest;
  // Otherwise each stays where its group began.
  const bool packs = count * longest <= lists.room;
  const Lists<U> result =
      allocate_lists<U>(arena, count, longest, packs ? count * longest : lists.room);
  for_each(arena, count, [=] OPREGISTRY_BODY(int64_t i) {
    int size = 0;
    for (int list = 0; list < group; ++list) size += lists.size(i * group + list);
    result.spans[i] = {packs ? int(i * longest) : lists.spans[i * group].first, size};
  });
  for_each_candidate(
      arena, lists,
      [=] OPREGISTRY_BODY(int list, int position, int64_t row) {
        result[list / group][row] = convert(list, position);
      },
      group);
  return result;
}

template <class T>
Lists<T> joined(Arena<ThisDevice>& arena, const Lists<T>& lists, int count) {
  return merged<T>(arena, lists, count,
                   [=] OPREGISTRY_BODY(int list, int position) { return lists[list][position]; });
}

// On CUDA this waits for the stream.
template <class T>
int64_t total_size(const ThisDevice& device, const Lists<T>& lists) {
  int64_t total = 0;
  for (const Span& span : read_back(device, lists.spans, lists.count)) total += span.size;
  return total;
}

}  // namespace opregistry::kernels
