// NMS of each class of one image, then a limit on the image's detections.
#pragma once

#include "kernels/nms/nms.h"

namespace opregistry::kernels {

template <class T>
struct ClassTable {
  int64_t rows, classes;
  const T* scores;
  int64_t row_stride, class_stride;
  BoxTable<T> boxes;         // of class 0
  int64_t box_class_stride;  // 0 if the classes share their boxes

  const T* box(const Candidate<T>& found) const {
    return boxes.data + found.index * boxes.stride + found.label * box_class_stride;
  }
};

struct MulticlassNms {
  NmsMethod method;
  float score_threshold;  // a candidate scores more
  int64_t skipped_class = -1;
  int64_t candidates_per_class = kNoLimit;
  int64_t detections = kNoLimit;
  Sorting sorting = Sorting::Stable;
};

// The detections by class, then in the order that they were picked. Matrix NMS gives them by score.
// Each one's index is its row.
template <class T>
Candidates<T> multiclass_nms(const Cpu& cpu, const ClassTable<T>& table, const MulticlassNms& nms);

// The first row of each image, and then `rows`. Checks that the counts are whole and add up.
std::vector<int64_t> image_starts(const Tensor& counts, const char* name, int64_t rows);

}  // namespace opregistry::kernels
