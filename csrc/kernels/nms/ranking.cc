#include "kernels/nms/ranking.h"

#include <algorithm>
#include <cmath>

namespace opregistry::kernels {

template <class T>
void rank(Candidates<T>& candidates, int64_t limit, Sorting sorting) {
  using Item = Candidate<T>;
  const auto first = candidates.begin(), last = candidates.end();
  const auto cut = limit < 0 || limit > last - first ? last : first + limit;
  const auto scores_more = [](const Item& a, const Item& b) { return a.score > b.score; };
  const auto precedes = [](const Item& a, const Item& b) {
    if (a.score > b.score || a.score < b.score) return a.score > b.score;
    if (std::isnan(a.score) != std::isnan(b.score)) return std::isnan(b.score);
    return a.label != b.label ? a.label < b.label : a.index < b.index;
  };
  if (sorting == Sorting::Stable ||
      std::any_of(first, last, [](const Item& item) { return std::isnan(item.score); })) {
    std::nth_element(first, cut, last, precedes);
    std::sort(first, cut, precedes);
  } else if (sorting == Sorting::Sort) {
    std::sort(first, last, scores_more);
  } else if (sorting == Sorting::PartialSort) {
    std::partial_sort(first, cut, last, scores_more);
  } else {
    std::nth_element(first, cut, last, scores_more);
  }
  candidates.erase(cut, last);
}

template <class T>
void group_by_label(Candidates<T>& candidates) {
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const auto& a, const auto& b) { return a.label < b.label; });
}

template void rank(Candidates<float>&, int64_t, Sorting);
template void rank(Candidates<double>&, int64_t, Sorting);
template void group_by_label(Candidates<float>&);
template void group_by_label(Candidates<double>&);

}  // namespace opregistry::kernels
