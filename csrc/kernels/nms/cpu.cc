#include "kernels/nms/rotated.h"
#include "kernels/nms/scan.h"

namespace opregistry::kernels {
namespace {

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
      const T ratio = overlap(better, boxes[i], measure);
      return ratio > threshold || (method.nan_suppresses && std::isnan(ratio));
    };
    if (std::any_of(boxes.begin(), boxes.begin() + kept, suppresses)) continue;
    boxes[kept] = boxes[i];
    candidates[kept++] = candidates[i];
    threshold = adapted(threshold, method.eta);
  }
  candidates.resize(kept);
}

template <class T>
T weight(T ratio, const SoftNms& method) {
  if (method.decay == SoftNms::Decay::Gaussian) {
    return ratio == 0 ? 1 : std::exp(-ratio * ratio / method.sigma);
  }
  if (!(ratio > static_cast<T>(method.threshold))) return 1;
  return method.decay == SoftNms::Decay::Linear ? 1 - ratio : 0;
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
      candidates[i].score *= weight<T>(overlap(boxes[picked], boxes[i], measure), method);
    }
    if (method.drops_by_swapping) {
      while (next < end)
        candidates[next].score < method.min_score ? move(next, --end) : void(++next);
    } else {
      for (size_t i = next; i < end; ++i) {
        if (candidates[i].score >= method.min_score) move(next++, i);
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
    // The gaussian's smallest exponent, or the smallest linear factor.
    T least = method.gaussian ? 0 : 1;
    for (size_t j = 0; j < i; ++j) {
      const T ratio = overlap(boxes[i], boxes[j], measure);
      worst[i] = std::max(worst[i], ratio);
      least = std::min(least, method.gaussian ? (worst[j] * worst[j] - ratio * ratio) * method.sigma
                                              : (1 - ratio) / (1 - worst[j]));
    }
    candidates[i].score *= method.gaussian ? std::exp(least) : least;
    if (candidates[i].score > method.post_threshold) candidates[kept++] = candidates[i];
  }
  candidates.resize(kept);
}

template <class T>
void run_plain_nms(const Cpu& cpu, const PlainNms& nms) {
  Candidates<T> candidates(nms.boxes.size(0));
  for (int64_t i = 0; i < nms.boxes.size(0); ++i) {
    const T score = nms.scores ? static_cast<const T*>(nms.scores)[i] : 0;
    candidates[i] = {std::isnan(score) ? T(INFINITY) : score, 0, i};
  }
  if (nms.scores) rank(candidates, kNoLimit);
  suppress<T>(cpu, candidates, {nms.boxes.data<T>(), 4, {nms.plus_one}}, HardNms{nms.threshold});
  nms.kept.resize({static_cast<int64_t>(candidates.size())});
  int64_t* kept = nms.kept.allocate<int64_t>();
  for (const Candidate<T>& candidate : candidates) *kept++ = candidate.index;
}

}  // namespace

template <class T>
void suppress(const Cpu& cpu, Candidates<T>& candidates, const BoxTable<T>& table,
              const NmsMethod& method) {
  const auto run = [&](auto read) {
    std::vector<decltype(read(table.data))> boxes;
    boxes.reserve(candidates.size());
    for (const auto& each : candidates)
      boxes.push_back(read(table.data + each.index * table.stride));
    std::visit([&](const auto& chosen) { apply(cpu, candidates, boxes, table.measure, chosen); },
               method);
  };
  if (table.radians_per_unit == 0) {
    run([&](const T* box) { return measured(box, table.measure); });
  } else if constexpr (std::is_same_v<T, float>) {
    run([&](const T* box) { return RotatedBox(box, table.radians_per_unit); });
  } else {
    throw Error("rotated boxes must be float32");
  }
}

template <class T>
void suppress_within_labels(const Cpu& cpu, Candidates<T>& candidates, const BoxTable<T>& boxes,
                            const HardNms& method) {
  group_by_label(candidates);
  Candidates<T> kept, group;
  for (size_t i = 0; i < candidates.size(); ++i) {
    group.push_back(candidates[i]);
    if (i + 1 < candidates.size() && candidates[i + 1].label == candidates[i].label) continue;
    suppress(cpu, group, boxes, method);
    for (const Candidate<T>& each : group) kept.push_back({each.score, 0, each.index});
    group.clear();
  }
  rank(kept, method.limit);
  candidates = std::move(kept);
}

void plain_nms(const Cpu& cpu, const PlainNms& nms) {
  nms.boxes.dtype() == DType::Float32 ? run_plain_nms<float>(cpu, nms)
                                      : run_plain_nms<double>(cpu, nms);
}

#define INSTANTIATE(T)                                                                      \
  template void suppress(const Cpu&, Candidates<T>&, const BoxTable<T>&, const NmsMethod&); \
  template void suppress_within_labels(const Cpu&, Candidates<T>&, const BoxTable<T>&,      \
                                       const HardNms&)

INSTANTIATE(float);
INSTANTIATE(double);

}  // namespace opregistry::kernels
