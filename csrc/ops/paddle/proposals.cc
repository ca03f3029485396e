// generate_proposals, and its first version, which measures boxes in the unscaled image.
#include "kernels/proposals/proposals.h"

#include "kernels/common/ports.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi::proposals_adapter {
namespace {

using namespace opregistry;
using namespace opregistry::kernels;

Shapes proposal_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims &scores = *inputs[0], &image = *inputs[2];
  expect_shape("scores", scores, {kAny, kAny, kAny, kAny}, "[images, anchors, height, width]");
  expect_shape("bbox_deltas", *inputs[1], {scores[0], scores[1] * 4, scores[2], scores[3]},
               "like scores, with 4 times the channels");
  const int columns = attributes.find("pixel_offset") ? 2 : 3;
  OPREGISTRY_CHECK(
      image.size() == 2 && may_equal(image[0], scores[0]) && may_reach(image[1], columns),
      "the image sizes are ", image, " but must be [images, ", columns, "]");
  for (int i : {3, 4}) {
    OPREGISTRY_CHECK(may_equal(element_count(*inputs[i]), scores[1] * scores[2] * scores[3] * 4),
                     i == 3 ? "anchors" : "variances", " is ", *inputs[i],
                     " but must have 4 numbers for each score of an image, and scores is ", scores);
  }
  const Dim count = Dim::data_dependent();
  return {Dims{count, 4}, Dims{count, 1}, Dims{scores[0]}};
}

template <typename T, typename Context>
void GenerateProposalsKernel(const Context& dev_ctx, const DenseTensor& scores,
                             const DenseTensor& bbox_deltas, const DenseTensor& im_shape,
                             const DenseTensor& anchors, const DenseTensor& variances,
                             int pre_nms_top_n, int post_nms_top_n, float nms_thresh,
                             float min_size, float eta, bool pixel_offset, DenseTensor* rois,
                             DenseTensor* probabilities, DenseTensor* counts) {
  const PaddleProposals proposals = {AnchorMaps::of(scores, bbox_deltas, im_shape),
                                     anchors.raw(),
                                     variances.raw(),
                                     pre_nms_top_n,
                                     {nms_thresh, true, limit_if_positive(post_nms_top_n), eta},
                                     min_size,
                                     pixel_offset,
                                     false};
  propose(dev_ctx, proposals, *rois, *probabilities, *counts);
}

template <typename T, typename Context>
void LegacyGenerateProposalsKernel(const Context& dev_ctx, const DenseTensor& scores,
                                   const DenseTensor& bbox_deltas, const DenseTensor& im_info,
                                   const DenseTensor& anchors, const DenseTensor& variances,
                                   int pre_nms_top_n, int post_nms_top_n, float nms_thresh,
                                   float min_size, float eta, DenseTensor* rois,
                                   DenseTensor* probabilities, DenseTensor* counts) {
  const PaddleProposals proposals = {AnchorMaps::of(scores, bbox_deltas, im_info),
                                     anchors.raw(),
                                     variances.raw(),
                                     pre_nms_top_n,
                                     {nms_thresh, true, limit_if_positive(post_nms_top_n), eta},
                                     min_size,
                                     true,
                                     true};
  propose(dev_ctx, proposals, *rois, *probabilities, *counts);
}

void common(Schema& schema) {
  schema.input("anchors")
      .input("variances")
      .output("rpn_rois")
      .output("rpn_roi_probs")
      .output(Port("rpn_rois_num").of({DType::Int32}).optional())
      .shapes(proposal_shapes);
}

OPREGISTRY_LOWERED_SCHEMA(paddle, generate_proposals)
    .input("scores")
    .input("bbox_deltas")
    .input("im_shape")
    .with(common);
OPREGISTRY_LOWERED_SCHEMA(paddle, legacy_generate_proposals)
    .input("scores")
    .input("bbox_deltas")
    .input("im_info")
    .with(common);

OPREGISTRY_EXPORTED_AS(paddle, generate_proposals, "Paddle", "generate_proposals_v2")
    .inputs({"anchors", "bbox_deltas", "im_shape", "scores", "variances"})
    .outputs({"rpn_roi_probs", "rpn_rois", "rpn_rois_num"});
OPREGISTRY_EXPORTED_AS(paddle, legacy_generate_proposals, "Paddle", "generate_proposals")
    .inputs({"anchors", "bbox_deltas", "im_info", "scores", "variances"})
    .outputs({"rpn_roi_probs", "rpn_rois", "rpn_rois_num"});

PD_REGISTER_KERNEL(generate_proposals, CPU, ALL_LAYOUT, GenerateProposalsKernel, float, double) {}
PD_REGISTER_KERNEL(legacy_generate_proposals, CPU, ALL_LAYOUT, LegacyGenerateProposalsKernel, float,
                   double) {}

#if OPREGISTRY_WITH_CUDA
PD_REGISTER_KERNEL(generate_proposals, GPU, ALL_LAYOUT, GenerateProposalsKernel, float, double) {}
PD_REGISTER_KERNEL(legacy_generate_proposals, GPU, ALL_LAYOUT, LegacyGenerateProposalsKernel, float,
                   double) {}
#endif

}  // namespace
}  // namespace phi::proposals_adapter
