#include "kernels/nms/legacy_sort.h"

namespace opregistry::kernels {
namespace {

struct OneThread {
  template <class Function>
  void once(Function function) const {
    function();
  }

  template <class Item>
  int partition(Item* items, int size) const {
    const auto pivot = items[0].score;
    for (int left = 1, right = size - 1;; ++left, --right) {
      while (items[left].score > pivot) ++left;
      while (pivot > items[right].score) --right;
      if (left >= right) return left;
      std::swap(items[left], items[right]);
    }
  }
};

template <class T>
void rank_stably(Candidate<T>* items, int size, int count) {
  std::vector<Candidate<T>> best(size);
  for (int i = 0; i < size; ++i) best[i] = {items[i].score, i};
  const auto in_order = [](const auto& a, const auto& b) { return precedes(a, b); };
  std::nth_element(best.begin(), best.begin() + count, best.end(), in_order);
  std::sort(best.begin(), best.begin() + count, in_order);
  for (int i = 0; i < count; ++i) best[i] = items[best[i].index];
  std::copy_n(best.begin(), count, items);
}

template <class T>
void rank_list(Candidate<T>* items, int size, int count, Sorting sorting) {
  const auto is_nan = [](const Candidate<T>& item) { return std::isnan(item.score); };
  if (sorting == Sorting::Stable || std::any_of(items, items + size, is_nan)) {
    rank_stably(items, size, count);
  } else if (sorting == Sorting::Sort) {
    legacy_sort::split_into_short_runs(OneThread{}, items, size, [](int, int) { return true; });
    legacy_sort::insertion_sort(items, size);
  } else if (sorting == Sorting::PartialSort) {
    legacy_sort::partial_sort(items, size, count);
  } else if (count < size) {
    legacy_sort::nth_element(OneThread{}, items, size, count);
  }
}

}  // namespace

template <class T>
void rank(Arena<Cpu>& arena, Lists<T>& lists, const Ranking& ranking) {
  arena.parallel_for(lists.count, lists.longest, [&](int64_t begin, int64_t end, int) {
    for (int64_t list = begin; list < end; ++list) {
      const int size = lists.size(list), count = at_most(ranking.limit, size);
      if (count > 0 && (count < size || !ranking.only_to_cut))
        rank_list(lists[list], size, count, ranking.sorting);
      lists.size(list) = count;
    }
  });
  lists.longest = at_most(ranking.limit, lists.longest);
}

template void rank(Arena<Cpu>&, Lists<float>&, const Ranking&);
template void rank(Arena<Cpu>&, Lists<double>&, const Ranking&);

}  // namespace opregistry::kernels
