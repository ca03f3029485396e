#include "kernels/box_coding/box_coding.h"
#include "kernels/common/any_float.h"
#include "kernels/nms/lists.h"
#include "kernels/nms/padded.h"

namespace opregistry::kernels {
namespace {

// Classes are compared as C++ would truncate them, but without its undefined cases.
OPREGISTRY_INLINE int32_t label_of(double id) {
  return std::abs(id) < INT32_MAX ? static_cast<int32_t>(id) : INT32_MIN;
}

template <class W>
OPREGISTRY_INLINE std::array<W, 4> load_four(DType dtype, const void* data, int64_t at) {
  return {load_as<W>(dtype, data, at), load_as<W>(dtype, data, at + 1),
          load_as<W>(dtype, data, at + 2), load_as<W>(dtype, data, at + 3)};
}

template <class W>
void box_nms_in(Arena<ThisDevice> arena, const BoxNms p) {
  if (p.topk == 0) {
    return for_each(arena, p.images * p.rows * p.columns, [=] OPREGISTRY_BODY(int64_t i) {
      store_as(p.dtype, p.out, i, load_as<W>(p.dtype, p.data, i));
    });
  }
  // A candidate's index is its row, counted through all the images.
  Corners<W>* boxes = arena.take<Corners<W>>(p.images * p.rows);
  int32_t* labels = p.by_class ? arena.take<int32_t>(p.images * p.rows) : nullptr;
  Lists<W> kept = select<W>(
      arena, p.images, p.rows, [=] OPREGISTRY_BODY(int image, int i, Candidate<W>& found) {
        const int64_t row = image * p.rows + i, at = row * p.columns;
        found = {load_as<W>(p.dtype, p.data, at + p.score_column), int(row)};
        const W id = p.id_column < 0 ? 0 : load_as<W>(p.dtype, p.data, at + p.id_column);
        if (!(found.score > p.valid_threshold) || (p.id_column >= 0 && id == W(p.background)))
          return false;
        const Corners<W> box = load_four<W>(p.dtype, p.data, at + p.box_column);
        boxes[row] = p.from_centre ? corners<W>({box[0], box[1], box[2], box[3]}, 0) : box;
        if (labels) labels[row] = label_of(id);
        return true;
      });
  rank(arena, kept, {p.topk});
  BoxTable table = {boxes};
  table.labels = labels;
  suppress(arena, kept, table, HardNms{p.overlap_threshold});

  for_each(arena, p.images, p.rows, [=] OPREGISTRY_BODY(int64_t image, int64_t position) {
    const int64_t to = (image * p.rows + position) * p.columns;
    const int64_t row = position < kept.size(image) ? kept[image][position].index : -1;
    for (int64_t i = 0; i < p.columns; ++i)
      store_as(p.dtype, p.out, to + i,
               row < 0 ? -1 : load_as<W>(p.dtype, p.data, row * p.columns + i));
    // MXNet takes a negative first number for the mark of a loser, and leaves that box as it is.
    if (p.from_centre == p.to_centre || load_as<W>(p.dtype, p.out, to + p.box_column) < 0) return;
    const Centred<W> at = centred_evenly<W>(boxes[row], 0);
    const Corners<W> box = p.to_centre ? Corners<W>{at.x, at.y, at.width, at.height} : boxes[row];
    for (int i = 0; i < 4; ++i) store_as(p.dtype, p.out, to + p.box_column + i, box[i]);
  });
}

// Rows of class, score and box, one for each anchor. The class is -1 below the threshold.
template <class W>
const W* decoded_rows(Arena<ThisDevice>& arena, const MultiBoxDetection p) {
  W* rows = arena.take<W>(p.images * p.anchors * 6);
  for_each(arena, p.images, p.anchors, [=] OPREGISTRY_BODY(int64_t image, int64_t anchor) {
    W best = -1, label = -1;
    for (int64_t i = 1; i < p.classes; ++i) {
      const W score = load_as<W>(p.dtype, p.scores, (image * p.classes + i) * p.anchors + anchor);
      label = score > best ? W(i - 1) : label;
      best = score > best ? score : best;
    }
    const int64_t index = image * p.anchors + anchor;
    W* row = rows + index * 6;
    row[0] = best < p.score_threshold ? -1 : label, row[1] = best;
    if (row[0] < 0) return;
    const W factors[] = {W(p.variances[0]), W(p.variances[1]), W(p.variances[2]),
                         W(p.variances[3])};
    const Corners<W> box =
        corners<W>(decode(centred_evenly<W>(load_four<W>(p.dtype, p.priors, anchor * 4), 0),
                          scaled(load_four<W>(p.dtype, p.deltas, index * 4), factors)),
                   0);
    copy_row((p.clips ? clipped<W>(box, 1, 1) : box).data(), 4, row + 2);
  });
  return rows;
}

// The best rows are sorted over the first ones. Those beyond stay, without their class.
template <class W>
void multibox_detection_in(Arena<ThisDevice> arena, const MultiBoxDetection p) {
  const W* rows = decoded_rows<W>(arena, p);
  const Lists<W> confident = select<W>(arena, p.images, p.anchors,
                                       [=] OPREGISTRY_BODY(int image, int i, Candidate<W>& found) {
                                         const int64_t index = image * p.anchors + i;
                                         found = {rows[index * 6 + 1], int(index)};
                                         return rows[index * 6] >= 0;
                                       });
  const bool suppresses = !(p.overlap_threshold <= 0 || p.overlap_threshold > 1);
  Lists<W> best = confident;
  if (suppresses) {
    best = joined(arena, confident, confident.count);
    rank(arena, best, {limit_if_positive(p.topk)});
  }

  // By index, for the best: the class, and the row in the output.
  int32_t* labels = arena.take<int32_t>(confident.room);
  int32_t* places = arena.take<int32_t>(confident.room);
  for_each(arena, p.images, p.anchors, [=] OPREGISTRY_BODY(int64_t image, int64_t position) {
    const int64_t to = image * p.anchors + position;
    const bool is_best = position < best.size(image), is_used = position < confident.size(image);
    const int64_t from = is_used ? (is_best ? best : confident)[image][position].index : 0;
    for (int i = 0; i < 6; ++i) {
      const bool is_known = is_used && (i > 0 || !suppresses);
      store_as(p.dtype, p.out, to * 6 + i, is_known ? rows[from * 6 + i] : -1);
    }
    if (is_best) labels[from] = label_of(rows[from * 6]), places[from] = to;
  });
  if (!suppresses) return;

  BoxTable table = {rows + 2, 6};
  table.labels = p.by_class ? labels : nullptr;
  suppress(arena, best, table, HardNms{inclusive<W>(p.overlap_threshold)});
  for_each_candidate(arena, best, [=] OPREGISTRY_BODY(int image, int position, int64_t) {
    const int64_t index = best[image][position].index;
    store_as(p.dtype, p.out, int64_t{places[index]} * 6, rows[index * 6]);
  });
}

}  // namespace

void box_nms(const ThisDevice& device, const BoxNms& p) {
  visit_wide(p.dtype, [&](auto zero) { box_nms_in<decltype(zero)>(Arena(device), p); });
}

void multibox_detection(const ThisDevice& device, const MultiBoxDetection& p) {
  visit_wide(p.dtype, [&](auto zero) { multibox_detection_in<decltype(zero)>(Arena(device), p); });
}

}  // namespace opregistry::kernels
