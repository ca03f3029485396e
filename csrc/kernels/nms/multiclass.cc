#include "kernels/nms/multiclass.h"

namespace opregistry::kernels {

template <class T>
Candidates<T> multiclass_nms(const Cpu& cpu, const ClassTable<T>& table, const MulticlassNms& nms) {
  if (table.rows == 0) return {};
  const bool is_matrix = std::holds_alternative<MatrixNms>(nms.method);
  NmsMethod method = nms.method;
  // No class can give more than the image may keep.
  if (auto* hard = std::get_if<HardNms>(&method)) hard->limit = nms.detections;

  std::vector<Candidates<T>> by_class(table.classes);
  cpu.parallel_for(table.classes, table.rows, [&](int64_t begin, int64_t end, int) {
    for (int64_t label = begin; label < end; ++label) {
      if (label == nms.skipped_class) continue;
      Candidates<T>& found = by_class[label];
      const T* scores = table.scores + label * table.class_stride;
      for (int64_t row = 0; row < table.rows; ++row) {
        const T score = scores[row * table.row_stride];
        if (score > nms.score_threshold) found.push_back({score, int32_t(label), row});
      }
      if (!std::holds_alternative<SoftNms>(method)) {
        rank(found, nms.candidates_per_class, nms.sorting);
      }
      BoxTable<T> boxes = table.boxes;
      boxes.data += label * table.box_class_stride;
      suppress(cpu, found, boxes, method);
    }
  });

  Candidates<T> all;
  for (const Candidates<T>& found : by_class) all.insert(all.end(), found.begin(), found.end());
  if (is_matrix || (nms.detections >= 0 && static_cast<int64_t>(all.size()) > nms.detections)) {
    rank(all, nms.detections, nms.sorting);
    if (!is_matrix) group_by_label(all);
  }
  return all;
}

template Candidates<float> multiclass_nms(const Cpu&, const ClassTable<float>&,
                                          const MulticlassNms&);
template Candidates<double> multiclass_nms(const Cpu&, const ClassTable<double>&,
                                           const MulticlassNms&);

std::vector<int64_t> image_starts(const Tensor& counts, const char* name, int64_t rows) {
  if (!counts.present()) return {0, rows};
  std::vector<int64_t> starts = {0};
  for (int64_t i = 0; i < counts.count(); ++i) {
    const double count = counts.dtype() == DType::Float32 ? double(counts.data<float>()[i])
                         : counts.dtype() == DType::Int32 ? double(counts.data<int32_t>()[i])
                                                          : double(counts.data<int64_t>()[i]);
    OPREGISTRY_CHECK(count >= 0 && count <= rows && count == std::floor(count), name, "[", i,
                     "] is ", count, ", which is no count of some of the ", rows, " rows");
    starts.push_back(starts.back() + static_cast<int64_t>(count));
  }
  OPREGISTRY_CHECK(starts.back() == rows, name, " adds up to ", starts.back(), ", but there are ",
                   rows, " rows");
  return starts;
}

}  // namespace opregistry::kernels
