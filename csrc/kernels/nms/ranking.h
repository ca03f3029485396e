// Orders candidates by falling score.
#pragma once

#include <cstdint>
#include <vector>

namespace opregistry::kernels {

template <class T>
struct Candidate {
  T score;
  int32_t label;
  int64_t index;
};

template <class T>
using Candidates = std::vector<Candidate<T>>;

constexpr int64_t kNoLimit = -1;

// For the attributes where 0 means "all" too.
inline int64_t limit_if_positive(int64_t count) { return count > 0 ? count : kNoLimit; }

// Where legacy code sorts unstably, the same library call gives ties the same order as there.
enum class Sorting { Stable, Sort, PartialSort, NthElement };

// Keeps the best `limit`, or all if it is negative. Stable ties go by label, then by index, and
// NthElement leaves those it keeps unsorted. A NaN comes last, and makes any sorting stable.
template <class T>
void rank(Candidates<T>& candidates, int64_t limit, Sorting sorting = Sorting::Stable);

// Keeps the order within each label.
template <class T>
void group_by_label(Candidates<T>& candidates);

}  // namespace opregistry::kernels
