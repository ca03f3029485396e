#include "kernels/common/any_float.h"
#include "kernels/common/ports.h"
#include "kernels/nms/lists.h"
#include "kernels/nms/multiclass.h"

namespace opregistry::kernels {
namespace {

// Which rows belong to which image.
struct Images {
  int64_t count, rows;
  // The first row of each, and then `rows`; or all zeros if their counts are wrong. Null if all
  // have as many.
  const int* starts;

  OPREGISTRY_INLINE int first_row(int image) const {
    return starts ? starts[image] : int(image * (rows / count));
  }
};

OPREGISTRY_INLINE double count_at(DType dtype, const void* counts, int64_t i) {
  if (dtype == DType::Float32) return static_cast<const float*>(counts)[i];
  if (dtype == DType::Int32) return static_cast<const int32_t*>(counts)[i];
  return static_cast<const int64_t*>(counts)[i];
}

OPREGISTRY_INLINE bool is_count(double count, int64_t rows) {
  return count >= 0 && count <= rows && count == std::floor(count);
}

// Sets `*are_right` to whether the counts are whole and add up.
Images counted_images(Arena<ThisDevice>& arena, const Tensor& counts, int64_t rows,
                      int* are_right) {
  const int64_t images = counts.count();
  const DType dtype = counts.dtype();
  const void* data = counts.raw();
  int* starts = arena.take<int>(images + 1);
  for_each(arena, 1, [=] OPREGISTRY_BODY(int64_t) {
    int64_t total = starts[0] = 0;
    for (int64_t i = 0; i < images; ++i) {
      const double count = count_at(dtype, data, i);
      starts[i + 1] = int(total += is_count(count, rows) ? int64_t(count) : rows + 1);
    }
    *are_right = total == rows;
    for (int64_t i = 0; total != rows && i <= images; ++i) starts[i] = 0;
  });
  return {images, rows, starts};
}

[[noreturn]] void refuse_counts(const ThisDevice& device, const MulticlassNms& nms, int64_t rows) {
  const Tensor& counts = nms.counts;
  const auto bytes = read_back(device, static_cast<const char*>(counts.raw()),
                               counts.count() * size_of(counts.dtype()));
  int64_t total = 0;
  for (int64_t i = 0; i < counts.count(); ++i) {
    const double count = count_at(counts.dtype(), bytes.data(), i);
    OPREGISTRY_CHECK(is_count(count, rows), nms.counts_name, "[", i, "] is ", count,
                     ", which is no count of some of the ", rows, " rows");
    total += static_cast<int64_t>(count);
  }
  throw Error(text(nms.counts_name, " adds up to ", total, ", but there are ", rows, " rows"));
}

// A list for each class of each image. An index is row * classes + class.
template <class T>
Lists<T> candidates_by_class(Arena<ThisDevice>& arena, const MulticlassNms& nms, Images images) {
  const bool per_roi = nms.scores.rank() != 3;
  const int classes = nms.boxes.classes;
  const int64_t columns = nms.scores.size(1), skipped = nms.skipped_class;
  const int64_t longest = per_roi ? images.rows : nms.scores.size(2);
  const T* scores = nms.scores.data<T>() + nms.first_column;
  const float threshold = nms.score_threshold;
  const Lists<T> lists =
      allocate_lists<T>(arena, images.count * classes, longest, images.rows * classes);
  select_into(
      arena, lists,
      [=] OPREGISTRY_BODY(int list) {
        const int image = list / classes, label = list % classes, first = images.first_row(image);
        const int rows = images.first_row(image + 1) - first;
        return Span{first * classes + label * rows, label == skipped ? 0 : rows};
      },
      [=] OPREGISTRY_BODY(int list, int i, Candidate<T>& found) {
        const int label = list % classes, first = images.first_row(list / classes);
        const T score =
            scores[first * columns + (per_roi ? i * columns + label : label * longest + i)];
        found = {score, (first + i) * classes + label};
        return score > threshold;
      });
  return lists;
}

// Sorts each list stably by class, and if `by_row` by row within that.
template <class T>
Lists<T> grouped_by_class(Arena<ThisDevice>& arena, const Lists<T>& lists, int classes,
                          bool by_row) {
  Lists<double> order =
      merged<double>(arena, lists, lists.count, [=] OPREGISTRY_BODY(int list, int position) {
        const int index = lists[list][position].index;
        return Candidate<double>{-(index % classes + (by_row ? index * 0x1p-31 / classes : 0)),
                                 position};
      });
  rank(arena, order, {});
  return merged<T>(arena, order, lists.count, [=] OPREGISTRY_BODY(int list, int position) {
    return lists[list][order[list][position].index];
  });
}

template <class T>
struct Detections {
  Images images;
  Lists<T> lists;  // one for each image
  int64_t count;
};

template <class T>
Detections<T> detect(Arena<ThisDevice>& arena, const MulticlassNms& nms, bool by_row = false) {
  const Shape& shape = nms.scores.shape();
  Images images = {1, shape[0], nullptr};
  if (shape.size() == 3) images = {shape[0], shape[0] * shape[2], nullptr};
  // The number of detections, and whether the counts are right. They are read back together.
  int* summary = arena.take<int>(2);
  if (nms.counts.present()) images = counted_images(arena, nms.counts, images.rows, summary + 1);

  NmsMethod method = nms.method;
  // No class can give more than the image may keep.
  if (auto* hard = std::get_if<HardNms>(&method)) hard->limit = nms.detections;
  Lists<T> by_class = candidates_by_class<T>(arena, nms, images);
  if (!std::holds_alternative<SoftNms>(method))
    rank(arena, by_class, {nms.candidates_per_class, nms.sorting});
  suppress(arena, by_class, nms.boxes, method);

  Lists<T> lists = joined(arena, by_class, images.count);
  const bool is_matrix = std::holds_alternative<MatrixNms>(method);
  const bool may_cut = at_most(nms.detections, lists.longest) < lists.longest;
  if (is_matrix || may_cut) rank(arena, lists, {nms.detections, nms.sorting, !is_matrix});
  if (by_row || (may_cut && !is_matrix))
    lists = grouped_by_class(arena, lists, nms.boxes.classes, by_row);

  if (!nms.counts.present()) return {images, lists, total_size(arena, lists)};
  for_each(arena, 1, [=] OPREGISTRY_BODY(int64_t) {
    summary[0] = 0;
    for (int image = 0; image < lists.count; ++image) summary[0] += lists.size(image);
  });
  const std::vector<int> read = read_back(arena, summary, 2);
  if (!read[1]) refuse_counts(arena, nms, images.rows);
  return {images, lists, read[0]};
}

template <class T>
void write_for_paddle(Arena<ThisDevice> arena, const MulticlassNms& nms,
                      const PaddleDetections& out) {
  const bool per_roi = nms.scores.rank() == 2;
  const Detections<T> all = detect<T>(arena, nms, per_roi);
  if (!out.index && all.count == 0) {
    T* mark = sized<T>(out.rows, {1, 1});
    return for_each(arena, 1, [=] OPREGISTRY_BODY(int64_t) { *mark = -1; });
  }
  const BoxTable table = nms.boxes;
  T* rows = sized<T>(out.rows, {all.count, 6});
  int32_t* index = out.index ? sized<int32_t>(*out.index, {all.count, 1}) : nullptr;
  for_each_candidate(arena, all.lists, [=] OPREGISTRY_BODY(int image, int position, int64_t row) {
    const Candidate<T> found = all.lists[image][position];
    rows[6 * row] = found.index % table.classes;
    rows[6 * row + 1] = found.score;
    copy_row(table.box<T>(found.index), 4, rows + 6 * row + 2);
    if (index) index[row] = per_roi ? found.index : found.index / table.classes;
  });
  if (!out.counts) return;
  int32_t* counts = out.counts->allocate<int32_t>();
  for_each(arena, all.images.count,
           [=] OPREGISTRY_BODY(int64_t image) { counts[image] = all.lists.size(image); });
}

}  // namespace

void multiclass_nms(const ThisDevice& device, const MulticlassNms& nms,
                    const Caffe2Detections& out) {
  Arena arena(device);
  const Detections<float> all = detect<float>(arena, nms);
  const BoxTable table = nms.boxes;
  const int columns = table.radians_per_unit == 0 ? 4 : 5, first_class = out.first_class;
  float* scores = sized<float>(out.scores, {all.count});
  float* boxes = sized<float>(out.boxes, {all.count, columns});
  float* classes = sized<float>(out.classes, {all.count});
  int32_t* keeps = sized<int32_t>(out.keeps, {all.count});
  for_each_candidate(arena, all.lists, [=] OPREGISTRY_BODY(int image, int position, int64_t row) {
    const Candidate<float> found = all.lists[image][position];
    scores[row] = found.score;
    copy_row(table.box<float>(found.index), columns, boxes + row * columns);
    classes[row] = found.index % table.classes + first_class;
    keeps[row] = found.index / table.classes - all.images.first_row(image);
  });

  float* splits = out.batch_splits.allocate<float>();
  int32_t* counts = out.keeps_size.allocate<int32_t>();
  for_each(arena, all.images.count, table.classes + 1,
           [=] OPREGISTRY_BODY(int64_t image, int64_t column) {
             const Candidate<float>* found = all.lists[image];
             const auto count_below = [&](int64_t label) {
               int low = 0;
               for (int high = all.lists.size(image); low < high;) {
                 const int middle = (low + high) / 2;
                 if (found[middle].index % table.classes < label) low = middle + 1;
                 else high = middle;
               }
               return low;
             };
             counts[image * (table.classes + 1) + column] =
                 count_below(column) - count_below(column - 1);
             if (column == 0) splits[image] = all.lists.size(image);
           });
}

void multiclass_nms(const ThisDevice& device, const MulticlassNms& nms,
                    const PaddleDetections& out) {
  visit_wide(nms.scores.dtype(),
             [&](auto zero) { write_for_paddle<decltype(zero)>(Arena(device), nms, out); });
}

void multiclass_nms(const ThisDevice& device, const MulticlassNms& nms,
                    const SelectedIndices& out) {
  Arena arena(device);
  const Detections<float> all = detect<float>(arena, nms);
  const int classes = nms.boxes.classes;
  int64_t* rows = sized<int64_t>(out.rows, {all.count, 3});
  for_each_candidate(arena, all.lists, [=] OPREGISTRY_BODY(int image, int position, int64_t row) {
    const int index = all.lists[image][position].index;
    rows[3 * row] = image;
    rows[3 * row + 1] = index % classes;
    rows[3 * row + 2] = index / classes - all.images.first_row(image);
  });
}

}  // namespace opregistry::kernels
