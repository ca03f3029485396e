// What every region proposal operator does with an image: rank the anchors, decode the best, and
// suppress those that overlap.
#pragma once

#include "kernels/nms/nms.h"

namespace opregistry::kernels {

// Best first. Each candidate's index is its row in `boxes`.
template <class T>
struct Proposals {
  Candidates<T> kept;
  std::vector<T> boxes;
  int64_t columns = 4;

  int64_t size() const { return kept.size(); }
  const T* box(int64_t position) const { return &boxes[kept[position].index * columns]; }

  // decode(anchor's index, T* box) says whether the box is usable.
  template <class Decode>
  void decode_each(Decode decode) {
    boxes.resize(kept.size() * columns);
    int64_t usable = 0;
    for (const Candidate<T> each : kept) {
      if (!decode(each.index, &boxes[usable * columns])) continue;
      kept[usable] = {each.score, 0, usable};
      ++usable;
    }
    kept.resize(usable);
  }

  void thin_out(const Cpu& cpu, const HardNms& nms, Measure measure, double radians_per_unit = 0) {
    suppress<T>(cpu, kept, {boxes.data(), columns, measure, radians_per_unit}, nms);
  }
};

// The scores of one image are [anchors, cells]. These number them as they lie, or cell by cell.
template <class T>
Candidates<T> anchor_by_anchor(const T* scores, int64_t count) {
  Candidates<T> all(count);
  for (int64_t i = 0; i < count; ++i) all[i] = {scores[i], 0, i};
  return all;
}

template <class T>
Candidates<T> cell_by_cell(const T* scores, int64_t anchors, int64_t cells) {
  Candidates<T> all(anchors * cells);
  for (int64_t cell = 0, i = 0; cell < cells; ++cell) {
    for (int64_t anchor = 0; anchor < anchors; ++anchor, ++i) {
      all[i] = {scores[anchor * cells + cell], 0, i};
    }
  }
  return all;
}

// Calls propose(image) for each image, in parallel. `scores` is NCHW.
template <class T, class Propose>
std::vector<Proposals<T>> for_each_image(const Cpu& cpu, const Shape& scores, Propose propose) {
  std::vector<Proposals<T>> images(scores[0]);
  const int64_t cost = scores[1] * scores[2] * scores[3];
  cpu.parallel_for(scores[0], 16 * cost, [&](int64_t begin, int64_t end, int) {
    for (int64_t image = begin; image < end; ++image) images[image] = propose(image);
  });
  return images;
}

template <class List>
int64_t total_size(const std::vector<List>& lists) {
  int64_t total = 0;
  for (const List& list : lists) total += list.size();
  return total;
}

}  // namespace opregistry::kernels
