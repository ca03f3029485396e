// box_nms and MultiBoxDetection. Both give a row for every box, and mark the losers with -1.
#include "kernels/box_coding/box_coding.h"
#include "kernels/common/ports.h"
#include "kernels/nms/padded.h"
#include "mxnet/op_attr_types.h"
#include "ops/lowerings.h"

namespace mxnet::box_nms_adapter {
namespace {

using namespace opregistry;
using namespace opregistry::kernels;
using Blobs = std::vector<TBlob>;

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

template <class xpu>
void BoxNMSForward(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const Blobs& inputs,
                   const std::vector<OpReqType>&, const Blobs& outputs) {
  const Attributes& attributes = *attrs.typed;
  const TBlob& data = inputs[0];
  if (data.Size() == 0) return;
  const int64_t rows = data.size(data.ndim() - 2), columns = data.size(data.ndim() - 1);
  const int id = attributes.get<int>("id_index");
  float least = attributes.get<float>("valid_thresh");
  visit_float(data.dtype, [&](auto zero) { least = float(decltype(zero)(least)); });
  box_nms(*ctx.get_stream<xpu>(),
          {data.dtype, data.dptr_, outputs[0].dptr_, int64_t(data.Size()) / (rows * columns), rows,
           columns, attributes.get<int>("coord_start"), attributes.get<int>("score_index"), id,
           least, attributes.get<float>("overlap_thresh"), attributes.get<int64_t>("background_id"),
           attributes.get<int64_t>("topk"), id >= 0 && !attributes.get<bool>("force_suppress"),
           attributes.get<std::string>("in_format") == "center",
           attributes.get<std::string>("out_format") == "center"});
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

template <class xpu>
void MultiBoxDetectionForward(const nnvm::NodeAttrs& attrs, const OpContext& ctx,
                              const Blobs& inputs, const std::vector<OpReqType>&,
                              const Blobs& outputs) {
  const Attributes& attributes = *attrs.typed;
  const TBlob& scores = inputs[0];
  multibox_detection(
      *ctx.get_stream<xpu>(),
      {scores.dtype, scores.dptr_, inputs[1].dptr_, inputs[2].dptr_, outputs[0].dptr_,
       scores.size(0), scores.size(1), scores.size(2),
       read_four(attributes.get<Floats>("variances").data()), attributes.get<float>("threshold"),
       attributes.get<float>("nms_threshold"), attributes.get<int64_t>("nms_topk"),
       attributes.get<bool>("clip"), !attributes.get<bool>("force_suppress")});
}

OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_box_nms)
    .input("data")
    .output("output")
    .for_dtypes(float_dtypes())
    .shapes(nms_shapes);

OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_MultiBoxDetection)
    .input("cls_prob")
    .input("loc_pred")
    .input("anchor")
    .output("output")
    .for_dtypes(float_dtypes())
    .shapes(detection_shapes);

NNVM_REGISTER_OP(_contrib_box_nms).set_attr<FCompute>("FCompute<cpu>", BoxNMSForward<cpu>);
NNVM_REGISTER_OP(_contrib_MultiBoxDetection)
    .set_attr<FCompute>("FCompute<cpu>", MultiBoxDetectionForward<cpu>);

#if OPREGISTRY_WITH_CUDA
NNVM_REGISTER_OP(_contrib_box_nms).set_attr<FCompute>("FCompute<gpu>", BoxNMSForward<gpu>);
NNVM_REGISTER_OP(_contrib_MultiBoxDetection)
    .set_attr<FCompute>("FCompute<gpu>", MultiBoxDetectionForward<gpu>);
#endif

}  // namespace
}  // namespace mxnet::box_nms_adapter
