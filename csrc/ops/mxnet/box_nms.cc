// box_nms and MultiBoxDetection. Both give a row for every box, and mark the losers with -1.
#include "kernels/box_coding/box_coding.h"
#include "kernels/common/ports.h"
#include "kernels/nms/nms.h"
#include "mxnet/op_attr_types.h"
#include "ops/lowerings.h"

namespace mxnet {
namespace {

using namespace opregistry;
using namespace opregistry::kernels;
using Blobs = std::vector<TBlob>;

// For parallel_for: sorting a box and measuring its overlaps is like touching this many elements.
constexpr int64_t kCostPerBox = 64;

Shapes nms_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims& data = *inputs[0];
  OPREGISTRY_CHECK(data.size() >= 2, "data is ", data, " but must be [..., boxes, columns]");
  const int64_t box = attributes.get<int>("coord_start"),
                score = attributes.get<int>("score_index"), id = attributes.get<int>("id_index");
  const auto within_box = [&](int64_t column) { return column >= box && column < box + 4; };
  OPREGISTRY_CHECK(box >= 0 && score >= 0 && !within_box(score) && !within_box(id) && id != score &&
                       may_reach(data.back(), std::max({box + 4, score + 1, id + 1})),
                   "coord_start ", box, ", score_index ", score, " and id_index ", id,
                   " must be separate columns of data, which is ", data);
  return {data};
}

// Classes are compared as C++ would truncate them, but without its undefined cases.
int32_t label_of(double id) {
  return std::abs(id) < INT32_MAX ? static_cast<int32_t>(id) : INT32_MIN;
}

template <class T>
void nms_of_one_image(const Cpu& cpu, const Attributes& attributes, const T* data, int64_t rows,
                      int64_t columns, T* out) {
  using W = Wide<T>;
  const int64_t topk = attributes.get<int64_t>("topk");
  if (topk == 0) return void(std::copy_n(data, rows * columns, out));
  const int first = attributes.get<int>("coord_start"), score = attributes.get<int>("score_index"),
            id = attributes.get<int>("id_index");
  const W least = T(attributes.get<float>("valid_thresh")),
          background = attributes.get<W>("background_id");
  const bool by_class = id >= 0 && !attributes.get<bool>("force_suppress");
  const bool from_centre = attributes.get<std::string>("in_format") == "center";
  const bool to_centre = attributes.get<std::string>("out_format") == "center";

  Candidates<W> kept;
  for (int64_t i = 0; i < rows; ++i) {
    const T* row = data + i * columns;
    if (W(row[score]) > least && (id < 0 || W(row[id]) != background))
      kept.push_back({W(row[score]), 0, i});
  }
  rank(kept, topk);
  std::vector<const T*> sources(kept.size());
  std::vector<W> boxes(4 * kept.size());
  for (size_t i = 0; i < kept.size(); ++i) {
    const T *row = sources[i] = data + kept[i].index * columns, *at = row + first;
    const Corners<W> box = {W(at[0]), W(at[1]), W(at[2]), W(at[3])};
    std::copy_n((from_centre ? corners<W>({box[0], box[1], box[2], box[3]}, 0) : box).data(), 4,
                &boxes[4 * i]);
    kept[i] = {kept[i].score, by_class ? label_of(W(row[id])) : 0, int64_t(i)};
  }
  suppress_within_labels<W>(cpu, kept, {boxes.data()}, {attributes.get<float>("overlap_thresh")});

  std::fill(out + kept.size() * columns, out + rows * columns, T(-1));
  for (const Candidate<W>& each : kept) {
    std::copy_n(sources[each.index], columns, out);
    // MXNet takes a negative first number for the mark of a loser, and leaves that box as it is.
    if (from_centre != to_centre && !(W(out[first]) < 0)) {
      Corners<W> box = read_four(&boxes[4 * each.index]);
      const Centred<W> at = centred_evenly<W>(box, 0);
      if (to_centre) box = {at.x, at.y, at.width, at.height};
      for (int i = 0; i < 4; ++i) out[first + i] = T(box[i]);
    }
    out += columns;
  }
}

void BoxNMSForward(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const Blobs& inputs,
                   const std::vector<OpReqType>&, const Blobs& outputs) {
  const TBlob& data = inputs[0];
  if (data.Size() == 0) return;
  const Cpu& where = *ctx.get_stream<cpu>();
  const int64_t rows = data.size(data.ndim() - 2), columns = data.size(data.ndim() - 1),
                size = rows * columns;
  where.parallel_for(data.Size() / size, rows * kCostPerBox, [&](int64_t begin, int64_t end, int) {
    visit_float(data.dtype, [&](auto zero) {
      using T = decltype(zero);
      for (int64_t i = begin; i < end; ++i) {
        nms_of_one_image(where, *attrs.typed, data.dptr<T>() + i * size, rows, columns,
                         outputs[0].dptr<T>() + i * size);
      }
    });
  });
}

Shapes detection_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims& scores = *inputs[0];
  expect_shape("cls_prob", scores, {kAny, kAny, kAny}, "[images, classes, anchors]");
  expect_shape("loc_pred", *inputs[1], {scores[0], scores[2] * 4}, "[images, 4 * anchors]");
  expect_shape("anchor", *inputs[2], {1, scores[2], 4}, "[1, anchors, 4]");
  OPREGISTRY_CHECK(attributes.get<Floats>("variances").size() == 4,
                   "variances must have 4 entries");
  return {Dims{scores[0], scores[2], 6}};
}

// The rows of (class, score, box) that reach the threshold, in the order of their anchors.
template <class T>
std::vector<Wide<T>> confident_rows(const Attributes& attributes, const Blobs& inputs,
                                    int64_t image) {
  using W = Wide<T>;
  const int64_t classes = inputs[0].size(1), anchors = inputs[0].size(2);
  const T *scores = inputs[0].dptr<T>() + image * classes * anchors, *priors = inputs[2].dptr<T>();
  const T* deltas = inputs[1].dptr<T>() + image * anchors * 4;
  std::vector<W> best(anchors, -1), labels(anchors, -1), rows;
  for (int64_t label = 1; label < classes; ++label) {
    for (int64_t i = 0; i < anchors; ++i) {
      const W score = scores[label * anchors + i];
      labels[i] = score > best[i] ? W(label - 1) : labels[i];
      best[i] = score > best[i] ? score : best[i];
    }
  }
  const auto variances = attributes.get<std::vector<W>>("variances");
  const float threshold = attributes.get<float>("threshold");
  const bool clips = attributes.get<bool>("clip");
  const auto widened = [](const T* at) {
    return Corners<W>{W(at[0]), W(at[1]), W(at[2]), W(at[3])};
  };
  for (int64_t i = 0; i < anchors; ++i) {
    if (labels[i] < 0 || best[i] < threshold) continue;
    Corners<W> box = corners<W>(decode(centred_evenly<W>(widened(priors + i * 4), 0),
                                       scaled(widened(deltas + i * 4), variances.data())),
                                0);
    if (clips) box = clipped<W>(box, 1, 1);
    rows.insert(rows.end(), {labels[i], best[i], box[0], box[1], box[2], box[3]});
  }
  return rows;
}

template <class T>
void detect(const Cpu& cpu, const Attributes& attributes, const Blobs& inputs, int64_t image,
            T* out) {
  using W = Wide<T>;
  const std::vector<W> rows = confident_rows<T>(attributes, inputs, image);
  const auto narrowed = [](W value) { return T(value); };
  std::fill(std::transform(rows.begin(), rows.end(), out, narrowed), out + inputs[0].size(2) * 6,
            T(-1));
  const float threshold = attributes.get<float>("nms_threshold");
  if (rows.empty() || threshold <= 0 || threshold > 1) return;

  // The best rows are sorted over the first ones. Those beyond stay, without their class.
  Candidates<W> kept;
  for (size_t i = 0; i < rows.size() / 6; ++i) kept.push_back({rows[i * 6 + 1], 0, int64_t(i)});
  rank(kept, limit_if_positive(attributes.get<int64_t>("nms_topk")));
  const bool by_class = !attributes.get<bool>("force_suppress");
  std::vector<W> sorted(6 * kept.size());
  for (size_t i = 0; i < kept.size(); ++i) {
    std::copy_n(&rows[kept[i].index * 6], 6, &sorted[i * 6]);
    kept[i] = {kept[i].score, by_class ? label_of(sorted[i * 6]) : 0, int64_t(i)};
  }
  suppress_within_labels<W>(cpu, kept, {sorted.data() + 2, 6}, {inclusive<W>(threshold)});
  std::transform(sorted.begin(), sorted.end(), out, narrowed);
  for (size_t i = 0; i < rows.size(); i += 6) out[i] = T(-1);
  for (const Candidate<W>& each : kept) out[each.index * 6] = T(sorted[each.index * 6]);
}

void MultiBoxDetectionForward(const nnvm::NodeAttrs& attrs, const OpContext& ctx,
                              const Blobs& inputs, const std::vector<OpReqType>&,
                              const Blobs& outputs) {
  const Cpu& where = *ctx.get_stream<cpu>();
  const int64_t anchors = inputs[0].size(2);
  where.parallel_for(inputs[0].size(0), anchors * kCostPerBox,
                     [&](int64_t begin, int64_t end, int) {
                       visit_float(inputs[0].dtype, [&](auto zero) {
                         for (int64_t i = begin; i < end; ++i) {
                           detect(where, *attrs.typed, inputs, i,
                                  outputs[0].dptr<decltype(zero)>() + i * anchors * 6);
                         }
                       });
                     });
}

OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_box_nms)
    .input("data")
    .output("output")
    .for_dtypes(float_dtypes())
    .on_host()
    .shapes(nms_shapes);

OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_MultiBoxDetection)
    .input("cls_prob")
    .input("loc_pred")
    .input("anchor")
    .output("output")
    .for_dtypes(float_dtypes())
    .on_host()
    .shapes(detection_shapes);

NNVM_REGISTER_OP(_contrib_box_nms).set_attr<FCompute>("FCompute<cpu>", BoxNMSForward);
NNVM_REGISTER_OP(_contrib_MultiBoxDetection)
    .set_attr<FCompute>("FCompute<cpu>", MultiBoxDetectionForward);

}  // namespace
}  // namespace mxnet
