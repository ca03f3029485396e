// The unstable sorts of the legacy frameworks, by falling score, for both devices.
//
// Their Linux builds called std::sort, std::partial_sort and std::nth_element of GCC's library, and
// the order that those gave to equal scores decides which boxes survive. These functions move items
// in the same way, whichever library and device they run on. No score may be NaN.
#pragma once

#include "kernels/nms/ranking.h"

namespace opregistry::kernels::legacy_sort {

template <class Item>
OPREGISTRY_INLINE void exchange(Item& a, Item& b) {
  const Item first = a;
  a = b, b = first;
}

// A heap has its lowest score at the top. This fills `hole` with its lower child and returns the
// child's place, or fills it with `item` and returns -1.
template <class Item>
OPREGISTRY_INLINE int sink_one_level(Item* heap, int size, int hole, const Item& item) {
  const int left = 2 * hole + 1;
  const Item a = heap[left < size ? left : size - 1],
             b = heap[left < size - 1 ? left + 1 : size - 1];
  const bool takes_right = (left < size - 1) & !(b.score > a.score);
  const Item child = takes_right ? b : a;
  const bool sinks = (left < size) & (child.score <= item.score);
  heap[hole] = sinks ? child : item;
  return sinks ? left + takes_right : -1;
}

template <class Item>
OPREGISTRY_INLINE void sink(Item* heap, int size, int hole, const Item item) {
  while (hole >= 0) hole = sink_one_level(heap, size, hole, item);
}

// Leaves the best `count` items at the front, as a heap.
template <class Item>
OPREGISTRY_INLINE void heap_of_best(Item* items, int size, int count) {
  for (int node = count / 2 - 1; node >= 0; --node) sink(items, count, node, items[node]);
  for (int i = count; i < size; ++i) {
    const Item item = items[i];
    if (item.score > items[0].score) items[i] = items[0], sink(items, count, 0, item);
  }
}

// `count` is at least 1.
template <class Item>
OPREGISTRY_INLINE void partial_sort(Item* items, int size, int count) {
  heap_of_best(items, size, count);
  for (int last = count - 1; last > 0; --last) {
    const Item item = items[last];
    items[last] = items[0], sink(items, last, 0, item);
  }
}

template <class Item>
OPREGISTRY_INLINE void insertion_sort(Item* items, int size) {
  for (int next = 1; next < size; ++next) {
    const Item item = items[next];
    int at = next;
    for (; at > 0 && item.score > items[at - 1].score; --at) items[at] = items[at - 1];
    items[at] = item;
  }
}

// The rest take a Team, which is a thread or a CUDA block. It has:
//   once(f)                 calls f in one thread, and waits for it
//   partition(items, size)  Hoare's partition of the items after the first, around the first's
//                           score. It returns where the lower part begins.

template <class Team, class Item>
OPREGISTRY_INLINE int split(const Team& team, Item* items, int size) {
  team.once([=] {
    const int middle = size / 2, last = size - 1;
    const auto a = items[1].score, b = items[middle].score, c = items[last].score;
    const int median = a > b   ? (b > c   ? middle
                                  : a > c ? last
                                          : 1)
                       : a > c ? 1
                       : b > c ? last
                               : middle;
    exchange(items[0], items[median]);
  });
  return team.partition(items, size);
}

// Splitting gives way to a heap after this many levels.
OPREGISTRY_INLINE int most_levels(int size) {
  int levels = 0;
  for (; size > 1; size /= 2) levels += 2;
  return levels;
}

// All of `sort` but its last step, which is a stable sort. A part is left alone unless
// matters(first, size).
template <class Team, class Item, class Matters>
OPREGISTRY_INLINE void split_into_short_runs(const Team& team, Item* items, int size,
                                             Matters matters) {
  constexpr int kShortRun = 16;
  struct Part {
    int first, size, levels;
  } waiting[64];
  waiting[0] = {0, size, most_levels(size)};
  for (int count = 1; count > 0;) {
    const Part part = waiting[--count];
    if (part.size <= kShortRun || !matters(part.first, part.size)) continue;
    if (part.levels == 0) {
      team.once([=] { partial_sort(items + part.first, part.size, part.size); });
      continue;
    }
    const int cut = split(team, items + part.first, part.size);
    waiting[count++] = {part.first, cut, part.levels - 1};
    waiting[count++] = {part.first + cut, part.size - cut, part.levels - 1};
  }
}

// Leaves the best `count` items at the front, unsorted. `count` is below `size`.
template <class Team, class Item>
OPREGISTRY_INLINE void nth_element(const Team& team, Item* items, int size, int count) {
  for (int levels = most_levels(size); size > 3; --levels) {
    if (levels == 0) {
      return team.once(
          [=] { heap_of_best(items, size, count + 1), exchange(items[0], items[count]); });
    }
    const int cut = split(team, items, size);
    if (cut > count) size = cut;
    else items += cut, size -= cut, count -= cut;
  }
  team.once([=] { insertion_sort(items, size); });
}

}  // namespace opregistry::kernels::legacy_sort
