#include <map>
#include <tuple>

#include "kernels/nms/scan.h"

namespace opregistry::kernels {
namespace {

template <class T>
using Candidates = std::vector<Candidate<T>>;

// In each of these, boxes[i] belongs to candidates[i].

template <class T>
void apply(const Cpu& cpu, Candidates<T>& candidates, std::vector<Box<T>>& boxes, Measure measure,
           HardNms method) {
  const int64_t count = boxes.size();
  if (method.limit < 0 || method.limit > count) method.limit = count;
  std::vector<T> columns(5 * scan_column_size(method.limit));
  std::vector<int64_t> kept(method.limit);
  int64_t kept_count = 0;
  scan_ranked_boxes(cpu, {dtype_of<T>(), boxes.data(), count, measure, method, columns.data(),
                          kept.data(), &kept_count});
  for (int64_t i = 0; i < kept_count; ++i) candidates[i] = candidates[kept[i]];
  candidates.resize(kept_count);
}

template <class T>
void apply(const Cpu&, Candidates<T>& candidates, std::vector<RotatedBox>& boxes, Measure measure,
           const HardNms& method) {
  T threshold = static_cast<T>(method.threshold);
  int64_t kept = 0;
  for (size_t i = 0; i < boxes.size() && kept != method.limit; ++i) {
    const auto suppresses = [&](const RotatedBox& better) {
      return is_too_much<T>(overlap_with_kept(boxes[i], better, measure), threshold,
                            method.nan_suppresses);
    };
    if (std::any_of(boxes.begin(), boxes.begin() + kept, suppresses)) continue;
    boxes[kept] = boxes[i];
    candidates[kept++] = candidates[i];
    threshold = adapted(threshold, method.eta);
  }
  candidates.resize(kept);
}

template <class T, class Shape>
void apply(const Cpu&, Candidates<T>& candidates, std::vector<Shape>& boxes, Measure measure,
           const SoftNms& method) {
  const auto move = [&](size_t to, size_t from) {
    candidates[to] = candidates[from];
    boxes[to] = boxes[from];
  };
  size_t end = candidates.size();
  for (size_t picked = 0; picked < end; ++picked) {
    size_t best = picked;
    for (size_t i = picked + 1; i < end; ++i) {
      if (candidates[i].score > candidates[best].score) best = i;
    }
    std::swap(candidates[picked], candidates[best]);
    std::swap(boxes[picked], boxes[best]);
    size_t next = picked + 1;
    for (size_t i = next; i < end; ++i) {
      candidates[i].score *= soft_weight<T>(overlap(boxes[picked], boxes[i], measure), method);
    }
    if (method.drops_by_swapping) {
      while (next < end)
        survives(candidates[next].score, method) ? void(++next) : move(next, --end);
    } else {
      for (size_t i = next; i < end; ++i) {
        if (survives(candidates[i].score, method)) move(next++, i);
      }
      end = next;
    }
  }
  candidates.resize(end);
}

// A row of the matrix is used as it is made, so the matrix is never stored.
template <class T, class Shape>
void apply(const Cpu&, Candidates<T>& candidates, std::vector<Shape>& boxes, Measure measure,
           const MatrixNms& method) {
  std::vector<T> worst(boxes.size());
  size_t kept = 0;
  for (size_t i = 0; i < boxes.size(); ++i) {
    MatrixDecay<T> decay(method);
    for (size_t j = 0; j < i; ++j) {
      const T ratio = overlap(boxes[i], boxes[j], measure);
      worst[i] = std::max(worst[i], ratio);
      decay.meet(ratio, worst[j]);
    }
    candidates[i].score *= decay.factor();
    if (candidates[i].score > method.post_threshold) candidates[kept++] = candidates[i];
  }
  candidates.resize(kept);
}

template <class T>
void suppress_list(const Cpu& cpu, Candidates<T>& candidates, const BoxTable& table,
                   const NmsMethod& method) {
  visit_shape<T>(table, [&](auto example) {
    using Shape = decltype(example);
    std::vector<Shape> boxes;
    boxes.reserve(candidates.size());
    for (const auto& each : candidates) boxes.push_back(shape_at<Shape>(table, each.index));
    std::visit([&](const auto& chosen) { apply(cpu, candidates, boxes, table.measure, chosen); },
               method);
  });
}

// Each label is a list of its own, so that few pairs are measured.
template <class T>
void suppress_by_label(const Cpu& cpu, Candidates<T>& candidates, const BoxTable& table,
                       const HardNms& method) {
  std::map<int32_t, Candidates<T>> groups;
  for (const Candidate<T>& each : candidates) groups[table.labels[each.index]].push_back(each);
  std::vector<int32_t> kept;
  for (auto& [label, group] : groups) {
    suppress_list(cpu, group, table, method);
    for (const Candidate<T>& each : group) kept.push_back(each.index);
  }
  std::sort(kept.begin(), kept.end());
  const auto is_dropped = [&](const Candidate<T>& each) {
    return !std::binary_search(kept.begin(), kept.end(), each.index);
  };
  std::ignore = std::remove_if(candidates.begin(), candidates.end(), is_dropped);
  candidates.resize(at_most(method.limit, kept.size()));
}

}  // namespace

template <class T>
void suppress(Arena<Cpu>& arena, Lists<T>& lists, const BoxTable& table, const NmsMethod& method) {
  arena.parallel_for(lists.count, 16 * int64_t{lists.longest},
                     [&](int64_t begin, int64_t end, int) {
                       for (int64_t list = begin; list < end; ++list) {
                         if (lists.size(list) == 0) continue;
                         Candidates<T> candidates(lists[list], lists[list] + lists.size(list));
                         if (table.labels)
                           suppress_by_label(arena, candidates, table, std::get<HardNms>(method));
                         else suppress_list(arena, candidates, table, method);
                         std::copy(candidates.begin(), candidates.end(), lists[list]);
                         lists.size(list) = candidates.size();
                       }
                     });
  if (auto* hard = std::get_if<HardNms>(&method))
    lists.longest = at_most(hard->limit, lists.longest);
}

template void suppress(Arena<Cpu>&, Lists<float>&, const BoxTable&, const NmsMethod&);
template void suppress(Arena<Cpu>&, Lists<double>&, const BoxTable&, const NmsMethod&);

}  // namespace opregistry::kernels
