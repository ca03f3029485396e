// Proposal, and MultiProposal, which is the same for a batch.
#include "kernels/box_coding/box_coding.h"
#include "kernels/common/ports.h"
#include "kernels/proposals/proposals.h"
#include "mxnet/op_attr_types.h"
#include "ops/lowerings.h"

namespace mxnet {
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

// A box that is too small, or whose cell lies beyond the image, stays in the race with a score of
// -1.
Proposals<float> propose(const Cpu& cpu, const Attributes& attributes, const Blobs& inputs,
                         int64_t image) {
  const std::vector<Corners<float>> anchors = base_anchors(attributes);
  const int64_t per_cell = anchors.size(), width = inputs[0].size(3),
                cells = inputs[0].size(2) * width;
  const float* deltas = inputs[1].dptr<float>() + image * per_cell * 4 * cells;
  const float* info = inputs[2].dptr<float>() + image * 3;
  const float stride = attributes.get<float>("feature_stride");
  const float rows = std::trunc(info[0] / stride), columns = std::trunc(info[1] / stride);
  OPREGISTRY_CHECK(rows <= inputs[0].size(2) && columns <= width, "im_info gives an image of ",
                   info[0], " by ", info[1], ", which is larger than cls_prob covers");
  const float min_size = attributes.get<float>("rpn_min_size") * info[2];
  const bool moves_corners = attributes.get<bool>("iou_loss");

  Proposals<float> found = {
      cell_by_cell(inputs[0].dptr<float>() + (2 * image + 1) * per_cell * cells, per_cell, cells),
      {}};
  found.boxes.resize(4 * found.size());
  for (int64_t i = 0; i < found.size(); ++i) {
    const int64_t cell = i / per_cell, x = cell % width, y = cell / width;
    const Deltas<float> moves = read_four(deltas + i % per_cell * 4 * cells + cell, cells);
    Corners<float> box = shifted(anchors[i % per_cell].data(), x * stride, y * stride);
    for (int k = 0; k < 4 && moves_corners; ++k) box[k] += moves[k];
    if (!moves_corners) box = corners_evenly(decode(centred_evenly(box, 1.0f), moves), 1.0f);
    box = clipped(box, info[1] - 1, info[0] - 1);
    const bool small = box[2] - box[0] + 1 < min_size || box[3] - box[1] + 1 < min_size;
    for (int k = 0; k < 4; ++k)
      found.boxes[4 * i + k] = box[k] + (small ? (k < 2 ? -min_size : min_size) / 2 : 0);
    if (small || y >= rows || x >= columns) found.kept[i].score = -1;
  }
  rank(found.kept, limit_if_positive(attributes.get<int64_t>("rpn_pre_nms_top_n")));
  found.thin_out(
      cpu, {attributes.get<float>("threshold"), false, attributes.get<int>("rpn_post_nms_top_n")},
      {true});
  return found;
}

void ProposalForward(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const Blobs& inputs,
                     const std::vector<OpReqType>&, const Blobs& outputs) {
  const Cpu& where = *ctx.get_stream<cpu>();
  const auto images = for_each_image<float>(where, inputs[0].shape_, [&](int64_t image) {
    return propose(where, *attrs.typed, inputs, image);
  });
  const int64_t per_image = attrs.typed->get<int>("rpn_post_nms_top_n");
  for (int64_t row = 0; row < outputs[0].size(0); ++row) {
    const Proposals<float>& found = images[row / per_image];
    const int64_t position = row % per_image % found.size();
    float* roi = outputs[0].dptr<float>() + row * 5;
    roi[0] = row / per_image;
    std::copy_n(found.box(position), 4, roi + 1);
    if (outputs[1].dptr_) outputs[1].dptr<float>()[row] = found.kept[position].score;
  }
}

void common(Schema& schema) {
  schema.input("cls_prob")
      .input("bbox_pred")
      .input("im_info")
      .output("output")
      .output(Port("score").optional())
      .for_dtypes({DType::Float32})
      .on_host();
}

OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_Proposal).with(common).shapes(single_shapes);
OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_MultiProposal).with(common).shapes(batch_shapes);

NNVM_REGISTER_OP(_contrib_Proposal).set_attr<FCompute>("FCompute<cpu>", ProposalForward);
NNVM_REGISTER_OP(_contrib_MultiProposal).set_attr<FCompute>("FCompute<cpu>", ProposalForward);

}  // namespace
}  // namespace mxnet
