// Lists of scored candidates in a device's memory, and their ranking.
#pragma once

#include "kernels/common/arena.h"

namespace opregistry::kernels {

template <class T>
struct alignas(2 * sizeof(T)) Candidate {
  T score;
  int32_t index;
};

struct Span {
  int32_t first, size;
};

// One list for each image, or for each class of each image. Only the device knows their sizes, so
// that steps can follow each other with no wait.
template <class T>
struct Lists {
  Candidate<T>* items;
  Span* spans;
  int count;
  int longest;  // no list has more items
  int room;     // of `items`

  OPREGISTRY_INLINE Candidate<T>* operator[](int64_t list) const {
    return items + spans[list].first;
  }
  OPREGISTRY_INLINE int& size(int64_t list) const { return spans[list].size; }
};

constexpr int64_t kNoLimit = -1;

// For the attributes where 0 means "all" too.
inline int64_t limit_if_positive(int64_t count) { return count > 0 ? count : kNoLimit; }

// A negative limit is none.
inline int at_most(int64_t limit, int count) { return limit < 0 || limit > count ? count : limit; }

// The order of equal scores. The unstable ones are those of legacy_sort.h.
enum class Sorting { Stable, Sort, PartialSort, NthElement };

struct Ranking {
  int64_t limit = kNoLimit;
  Sorting sorting = Sorting::Stable;
  // A list that is within the limit stays as it is.
  bool only_to_cut = false;
};

// Keeps the best of each list, by falling score, except that NthElement leaves them unsorted. A NaN
// comes last, and makes any sorting stable. T is float or double.
template <class T>
void rank(Arena<Cpu>& arena, Lists<T>& lists, const Ranking& ranking);
template <class T>
void rank(Arena<Cuda>& arena, Lists<T>& lists, const Ranking& ranking);

// The stable order, of candidates whose index is their position.
template <class T>
OPREGISTRY_INLINE bool precedes(const Candidate<T>& a, const Candidate<T>& b) {
  if (a.score > b.score || a.score < b.score) return a.score > b.score;
  const bool a_is_nan = a.score != a.score, b_is_nan = b.score != b.score;
  return a_is_nan != b_is_nan ? b_is_nan : a.index < b.index;
}

}  // namespace opregistry::kernels
