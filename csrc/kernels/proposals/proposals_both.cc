#include "kernels/common/any_float.h"
#include "kernels/common/ports.h"
#include "kernels/nms/lists.h"
#include "kernels/nms/rotated.h"
#include "kernels/proposals/proposals.h"

namespace opregistry::kernels {
namespace {

// Caffe2 numbers the anchors as their scores lie.
OPREGISTRY_INLINE BoxAndAngle decoded(const Caffe2Proposals& p, int image, int index) {
  const int columns = p.transform.columns, cells = p.maps.cells(), width = p.maps.width;
  const int first = index / cells * columns, cell = index % cells;
  const float* info = static_cast<const float*>(p.maps.image_info) + image * 3;
  const float* raw = static_cast<const float*>(p.maps.deltas) + image * p.maps.anchors() * columns;
  const float x = cell % width * p.stride, y = cell / width * p.stride;
  BoxAndAngle anchor = {}, deltas = {};
  for (int i = 0; i < 5; ++i) {
    if (i == columns) break;
    anchor[i] = p.anchors[first + i] + (columns == 5 && i >= 2 ? 0 : i % 2 ? y : x);
    deltas[i] = raw[int64_t{first + i} * cells + cell];
  }
  return p.transform(anchor, deltas, info[0], info[1]);
}

OPREGISTRY_INLINE bool is_usable(const Caffe2Proposals& p, int image, const BoxAndAngle& box) {
  const float* info = static_cast<const float*>(p.maps.image_info) + image * 3;
  const float least = p.min_size * info[2];
  const auto at = p.transform.columns == 5 ? Centred<float>{box[0], box[1], box[2], box[3]}
                                           : centred(read_four(box.data()), p.transform.one);
  return at.width >= least && at.height >= least && at.x < info[1] && at.y < info[0];
}

// Paddle and MXNet number them cell by cell. This is where an anchor's first number lies in a map
// that has `numbers` for each.
OPREGISTRY_INLINE int64_t place_in_map(const AnchorMaps& maps, int index, int numbers) {
  const int per_cell = maps.per_cell;
  return index % per_cell * numbers * maps.cells() + index / per_cell;
}

template <class T>
OPREGISTRY_INLINE Deltas<T> deltas_at(const AnchorMaps& maps, int image, int index) {
  const T* deltas = static_cast<const T*>(maps.deltas) + image * maps.anchors() * 4;
  return read_four(deltas + place_in_map(maps, index, 4), maps.cells());
}

template <class T>
OPREGISTRY_INLINE bool decode_if_usable(const PaddleProposals& p, int image, int index,
                                        Corners<T>& box) {
  const T* info = static_cast<const T*>(p.maps.image_info) + image * p.maps.info_columns;
  const T one = p.plus_one, least = std::max(p.min_size, 1.0f);
  const auto anchor =
      centred(read_four(static_cast<const T*>(p.anchors) + index * int64_t{4}), one);
  const auto deltas = scaled(deltas_at<T>(p.maps, image, index),
                             static_cast<const T*>(p.variances) + index * int64_t{4});
  box = clipped(corners(decode(anchor, deltas, kLargestGrowth), one), info[1] - one, info[0] - one);
  Centred<T> at = centred(box, one);
  if (p.unscales) {
    at.width = (box[2] - box[0]) / info[2] + 1;
    at.height = (box[3] - box[1]) / info[2] + 1;
  }
  return at.width >= least && at.height >= least &&
         (!p.plus_one || (at.x <= info[1] && at.y <= info[0]));
}

template <class T>
void propose_in(Arena<ThisDevice> arena, const PaddleProposals p, Tensor& rois, Tensor& scores,
                Tensor& counts) {
  const AnchorMaps maps = p.maps;
  Lists<T> best =
      full_lists<T>(arena, maps.images, maps.anchors(), [=] OPREGISTRY_BODY(int image, int i) {
        const T* own = static_cast<const T*>(maps.scores) + image * maps.anchors();
        return Candidate<T>{own[place_in_map(maps, i, 1)], i};
      });
  const bool cuts = p.before_nms > 0 && p.before_nms < maps.anchors();
  rank(arena, best, {limit_if_positive(p.before_nms), cuts ? Sorting::NthElement : Sorting::Sort});

  // Paddle sorts upwards and reads from the end, so the later of two equal scores wins.
  const bool suppresses = !(p.nms.threshold <= 0);
  const int size = best.longest, room = std::max(size, 1);
  Corners<T>* boxes = arena.take<Corners<T>>(maps.images * room);
  Lists<T> kept = select<T>(
      arena, maps.images, room, [=] OPREGISTRY_BODY(int image, int i, Candidate<T>& found) {
        if (size == 0) return false;
        const Candidate<T> anchor = best[image][suppresses ? size - 1 - i : i];
        found = {anchor.score, image * room + i};
        return decode_if_usable(p, image, anchor.index, boxes[found.index]);
      });
  // An image with no proposal gets one of zeros.
  for_each(arena, maps.images, [=] OPREGISTRY_BODY(int64_t image) {
    if (kept.size(image) > 0) return;
    kept.size(image) = 1, kept[image][0] = {0, int(image * room)}, boxes[image * room] = {};
  });
  if (suppresses) {
    rank(arena, kept, {});
    suppress(arena, kept, {boxes, 4, {p.plus_one, true}}, p.nms);
  }

  const int64_t count = total_size(arena, kept);
  T *out_boxes = sized<T>(rois, {count, 4}), *out_scores = sized<T>(scores, {count, 1});
  int32_t* out_counts = counts.allocate<int32_t>();
  for_each_candidate(arena, kept, [=] OPREGISTRY_BODY(int image, int position, int64_t row) {
    const Candidate<T> found = kept[image][position];
    copy_row(boxes[found.index].data(), 4, out_boxes + 4 * row);
    out_scores[row] = found.score;
    if (position == 0) out_counts[image] = kept.size(image);
  });
}

OPREGISTRY_INLINE bool covers_image(const MxnetProposals& p, const float* info) {
  return std::trunc(info[0] / p.stride) <= p.maps.height &&
         std::trunc(info[1] / p.stride) <= p.maps.width;
}

// A box that is too small, or whose cell lies beyond the image, stays in the race with a score of
// -1. Returns the score.
OPREGISTRY_INLINE float decode_and_score(const MxnetProposals& p, const Corners<float>* anchors,
                                         int image, int index, Corners<float>& out) {
  const int per_cell = p.maps.per_cell, width = p.maps.width;
  const int cell = index / per_cell, x = cell % width, y = cell / width;
  const float* info = static_cast<const float*>(p.maps.image_info) + image * 3;
  const Deltas<float> moves = deltas_at<float>(p.maps, image, index);
  Corners<float> box = shifted(anchors[index % per_cell].data(), x * p.stride, y * p.stride);
  for (int k = 0; k < 4; ++k) box[k] += p.moves_corners ? moves[k] : 0;
  if (!p.moves_corners) box = corners_evenly(decode(centred_evenly(box, 1.0f), moves), 1.0f);
  box = clipped(box, info[1] - 1, info[0] - 1);
  const float least = p.min_size * info[2];
  const bool small = box[2] - box[0] + 1 < least || box[3] - box[1] + 1 < least;
  for (int k = 0; k < 4; ++k) out[k] = box[k] + (small ? (k < 2 ? -least : least) / 2 : 0);
  if (small || y >= std::trunc(info[0] / p.stride) || x >= std::trunc(info[1] / p.stride))
    return -1;
  const float* scores = static_cast<const float*>(p.maps.scores);
  return scores[(2 * image + 1) * p.maps.anchors() + place_in_map(p.maps, index, 1)];
}

}  // namespace

void propose(const ThisDevice& device, const Caffe2Proposals& given, Tensor& rois, Tensor& scores) {
  Arena arena(device);
  const Caffe2Proposals p = given;
  const int64_t images = p.maps.images, anchors = p.maps.anchors();
  Lists<float> best =
      full_lists<float>(arena, images, anchors, [=] OPREGISTRY_BODY(int image, int i) {
        return Candidate<float>{static_cast<const float*>(p.maps.scores)[image * anchors + i], i};
      });
  const bool cuts = p.before_nms > 0 && p.before_nms < anchors;
  rank(arena, best, {limit_if_positive(p.before_nms), cuts ? Sorting::PartialSort : Sorting::Sort});

  const int size = best.longest, columns = p.transform.columns;
  BoxAndAngle* boxes = arena.take<BoxAndAngle>(images * size);
  Lists<float> kept = select<float>(arena, images, size,
                                    [=] OPREGISTRY_BODY(int image, int i, Candidate<float>& found) {
                                      const Candidate<float> anchor = best[image][i];
                                      const BoxAndAngle box = decoded(p, image, anchor.index);
                                      found = {anchor.score, image * size + i};
                                      boxes[found.index] = box;
                                      return is_usable(p, image, box);
                                    });
  suppress(arena, kept,
           {boxes, 5, {p.transform.one > 0}, columns == 5 ? kRadiansPerCaffe2Degree : 0}, p.nms);

  const int64_t count = total_size(arena, kept);
  float* out_rois = sized<float>(rois, {count, columns + 1});
  float* out_scores = sized<float>(scores, {count});
  for_each_candidate(arena, kept, [=] OPREGISTRY_BODY(int image, int position, int64_t row) {
    const Candidate<float> found = kept[image][position];
    float* roi = out_rois + row * (columns + 1);
    roi[0] = image;
    copy_row(boxes[found.index].data(), columns, roi + 1);
    out_scores[row] = found.score;
  });
}

void propose(const ThisDevice& device, const PaddleProposals& p, Tensor& rois, Tensor& scores,
             Tensor& counts) {
  visit_wide(p.maps.dtype, [&](auto zero) {
    propose_in<decltype(zero)>(Arena(device), p, rois, scores, counts);
  });
}

void propose(const ThisDevice& device, const MxnetProposals& given,
             const std::vector<Corners<float>>& anchors_of_first_cell) {
  Arena arena(device);
  const MxnetProposals p = given;
  const int64_t images = p.maps.images, size = p.maps.anchors();
  const float* info = static_cast<const float*>(p.maps.image_info);
  for (int64_t i = 0; kChecksData && i < images; ++i) {
    OPREGISTRY_CHECK(covers_image(p, info + 3 * i), "im_info gives an image of ", info[3 * i],
                     " by ", info[3 * i + 1], ", which is larger than cls_prob covers");
  }
  const Corners<float>* anchors = on_device(arena, anchors_of_first_cell);
  Corners<float>* boxes = arena.take<Corners<float>>(images * size);
  Lists<float> kept = full_lists<float>(arena, images, size, [=] OPREGISTRY_BODY(int image, int i) {
    const int index = image * size + i;
    return Candidate<float>{decode_and_score(p, anchors, image, i, boxes[index]), index};
  });
  rank(arena, kept, {limit_if_positive(p.before_nms)});
  suppress(arena, kept, {boxes, 4, {true}}, p.nms);

  // The survivors repeat to fill the rows.
  for_each(arena, images, p.nms.limit, [=] OPREGISTRY_BODY(int64_t image, int64_t position) {
    const Candidate<float> found = kept[image][position % kept.size(image)];
    const bool is_right = covers_image(p, info + 3 * image);
    const int64_t row = image * p.nms.limit + position;
    p.rois[5 * row] = image;
    for (int i = 0; i < 4; ++i) p.rois[5 * row + 1 + i] = is_right ? boxes[found.index][i] : NAN;
    if (p.scores) p.scores[row] = is_right ? found.score : NAN;
  });
}

}  // namespace opregistry::kernels
