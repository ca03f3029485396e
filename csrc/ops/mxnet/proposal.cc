// Proposal, and MultiProposal, which is the same for a batch.
#include "kernels/common/ports.h"
#include "kernels/proposals/proposals.h"
#include "ops/lowerings.h"
#include "ops/mxnet/adapter.h"

namespace mxnet::proposal_adapter {
namespace {

using namespace opregistry;
using namespace opregistry::kernels;
using Blobs = std::vector<TBlob>;

Shapes batch_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims& scores = *inputs[0];
  const int64_t anchors =
      attributes.get<Floats>("scales").size() * attributes.get<Floats>("ratios").size();
  expect_shape("cls_prob", scores, {kAny, 2 * anchors, kAny, kAny},
               "[images, 2 * scales * ratios, height, width]");
  OPREGISTRY_CHECK(may_reach(scores[1] * scores[2] * scores[3], 1), "cls_prob is ", scores,
                   ", which leaves no anchor");
  expect_shape("bbox_pred", *inputs[1], {scores[0], 4 * anchors, scores[2], scores[3]},
               "like cls_prob, with twice the channels");
  expect_shape("im_info", *inputs[2], {scores[0], 3}, "[images, 3]");
  const int rois = attributes.get<int>("rpn_post_nms_top_n");
  OPREGISTRY_CHECK(rois > 0 && attributes.get<int>("feature_stride") > 0,
                   "rpn_post_nms_top_n and feature_stride must be positive");
  Shapes outputs = {Dims{scores[0] * rois, 5}, std::nullopt};
  if (attributes.get<bool>("output_score")) outputs[1] = Dims{scores[0] * rois, 1};
  return outputs;
}

Shapes single_shapes(const Shapes& inputs, const Attributes& attributes) {
  expect_shape("cls_prob", *inputs[0], {1, kAny, kAny, kAny},
               "of one image; MultiProposal takes a batch");
  return batch_shapes(inputs, attributes);
}

std::vector<Corners<float>> base_anchors(const Attributes& attributes) {
  const float side = attributes.get<float>("feature_stride"), middle = (side - 1) / 2;
  std::vector<Corners<float>> anchors;
  for (float ratio : attributes.get<std::vector<float>>("ratios")) {
    const float width = std::floor(std::sqrt(std::floor(side * side / ratio)) + 0.5f);
    const float height = std::floor(width * ratio + 0.5f);
    for (float scale : attributes.get<std::vector<float>>("scales")) {
      anchors.push_back(corners_evenly<float>({middle, middle, width * scale, height * scale}, 1));
    }
  }
  return anchors;
}

template <class xpu>
void ProposalForward(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const Blobs& inputs,
                     const std::vector<OpReqType>&, const Blobs& outputs) {
  const Attributes& attributes = *attrs.typed;
  using op::tensor_of;
  AnchorMaps maps =
      AnchorMaps::of(tensor_of(inputs[0]), tensor_of(inputs[1]), tensor_of(inputs[2]));
  maps.per_cell /= 2;
  const MxnetProposals proposals = {
      maps,
      attributes.get<float>("feature_stride"),
      attributes.get<float>("rpn_min_size"),
      attributes.get<bool>("iou_loss"),
      attributes.get<int64_t>("rpn_pre_nms_top_n"),
      {attributes.get<float>("threshold"), false, attributes.get<int>("rpn_post_nms_top_n")},
      outputs[0].dptr<float>(),
      static_cast<float*>(outputs[1].dptr_)};
  propose(*ctx.get_stream<xpu>(), proposals, base_anchors(attributes));
}

void common(Schema& schema) {
  schema.input("cls_prob")
      .input("bbox_pred")
      .input("im_info")
      .output("output")
      .output(Port("score").optional())
      .for_dtypes({DType::Float32});
}

OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_Proposal).with(common).shapes(single_shapes);
OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_MultiProposal).with(common).shapes(batch_shapes);

NNVM_REGISTER_OP(_contrib_Proposal).set_attr<FCompute>("FCompute<cpu>", ProposalForward<cpu>);
NNVM_REGISTER_OP(_contrib_MultiProposal).set_attr<FCompute>("FCompute<cpu>", ProposalForward<cpu>);

#if OPREGISTRY_WITH_CUDA
NNVM_REGISTER_OP(_contrib_Proposal).set_attr<FCompute>("FCompute<gpu>", ProposalForward<gpu>);
NNVM_REGISTER_OP(_contrib_MultiProposal).set_attr<FCompute>("FCompute<gpu>", ProposalForward<gpu>);
#endif

}  // namespace
}  // namespace mxnet::proposal_adapter
