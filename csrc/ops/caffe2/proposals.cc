// GenerateProposals and BBoxTransform.
#include "kernels/proposals/proposals.h"

#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "kernels/box_coding/coders.h"
#include "kernels/common/ports.h"
#include "ops/lowerings.h"

namespace caffe2::proposals_adapter {
namespace {

using namespace opregistry::kernels;
using opregistry::Attributes;
using opregistry::Dim;
using opregistry::Dims;
using opregistry::Port;
using opregistry::Shapes;

void check_angles(const Attributes& attributes) {
  const int64_t period =
      int64_t{attributes.get<int>("angle_bound_hi")} - attributes.get<int>("angle_bound_lo");
  OPREGISTRY_CHECK(!attributes.get<bool>("angle_bound_on") || (period > 0 && period % 180 == 0),
                   "angle_bound_hi must exceed angle_bound_lo by a multiple of 180");
}

BoxTransform transform_of(const Attributes& attributes, bool rotated) {
  return {rotated ? 5 : 4,
          float(attributes.get<bool>("legacy_plus_one")),
          attributes.get<bool>("angle_bound_on"),
          attributes.get<float>("angle_bound_lo"),
          attributes.get<float>("angle_bound_hi"),
          attributes.get<float>("clip_angle_thresh")};
}

Shapes proposal_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims &scores = *inputs[0], &anchors = *inputs[3];
  expect_shape("scores", scores, {kAny, kAny, kAny, kAny}, "[images, anchors, height, width]");
  expect_shape("anchors", anchors, {scores[1], kAny}, "[anchors, 4 or 5], as many as in scores");
  const Dim& columns = anchors[1];
  OPREGISTRY_CHECK(may_equal(columns, 4) || may_equal(columns, 5), "anchors is ", anchors,
                   " but must have 4 or 5 columns");
  if (!may_equal(columns, 4)) check_angles(attributes);
  expect_shape("bbox_deltas", *inputs[1], {scores[0], scores[1] * columns, scores[2], scores[3]},
               "like scores, with a channel for each number in anchors");
  expect_shape("im_info", *inputs[2], {scores[0], 3}, "[images, 3]");
  const Dim count = Dim::data_dependent();
  return {Dims{count, columns + 1}, Dims{count}};
}

template <class Context>
class GenerateProposalsOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(GenerateProposalsOp);

  bool RunOnDevice() override {
    const Attributes& attributes = this->debug_def().arguments();
    const Tensor& anchors = Input(3);
    const Caffe2Proposals proposals = {
        AnchorMaps::of(Input(0), Input(1), Input(2)),
        anchors.data<float>(),
        transform_of(attributes, anchors.size(1) == 5),
        float(1.0 / attributes.get<float>("spatial_scale")),
        attributes.get<float>("min_size"),
        attributes.get<int64_t>("pre_nms_topN"),
        {attributes.get<float>("nms_thresh"), true,
         limit_if_positive(attributes.get<int64_t>("post_nms_topN"))}};
    propose(context_, proposals, *Output(0), *Output(1));
    return true;
  }
};

Shapes transform_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims &rois = *inputs[0], &deltas = *inputs[1], &info = *inputs[2];
  const int columns = attributes.get<bool>("rotated") ? 5 : 4;
  if (columns == 5) check_angles(attributes);
  OPREGISTRY_CHECK(attributes.get<opregistry::Floats>("weights").size() == 4,
                   "weights must have 4 entries");
  OPREGISTRY_CHECK(
      rois.size() == 2 && (may_equal(rois[1], columns) || may_equal(rois[1], columns + 1)),
      "rois is ", rois, " but must have ", columns, " columns, or the image's index before those");
  expect_shape("deltas", deltas, {rois[0], kAny}, "a matrix with a row for each roi");
  OPREGISTRY_CHECK(may_equal(deltas[1] / columns * columns, deltas[1]), "deltas is ", deltas,
                   " but must have ", columns, " columns for each class");
  expect_shape("im_info", info, {kAny, 3}, "[images, 3]");
  OPREGISTRY_CHECK(may_equal(rois[1], columns + 1) || may_equal(info[0], 1), "im_info is ", info,
                   ", but rois without an image index belong to one image");
  return {deltas, Dims{info[0]}};
}

template <class Context>
class BBoxTransformOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(BBoxTransformOp);

  bool RunOnDevice() override {
    const Attributes& attributes = this->debug_def().arguments();
    const BoxTransform transform = transform_of(attributes, attributes.get<bool>("rotated"));
    const Tensor &rois = Input(0), &deltas = Input(1), &info = Input(2);
    Tensor &boxes = *Output(0), &splits = *Output(1);
    decode_rois(context_, {transform, rois.data<float>(), deltas.data<float>(), info.data<float>(),
                           boxes.allocate<float>(), splits.allocate<float>(), rois.size(0),
                           deltas.size(1) / transform.columns, info.size(0),
                           rois.size(1) > transform.columns, attributes.get<bool>("apply_scale"),
                           read_four(attributes.get<vector<float>>("weights").data())});
    return true;
  }
};

OPREGISTRY_LOWERED_SCHEMA(caffe2, GenerateProposals)
    .alias("GenerateProposalsCPP")
    .input("scores")
    .input("bbox_deltas")
    .input("im_info")
    .input("anchors")
    .output("rois")
    .output("rois_probs")
    .for_dtypes({opregistry::DType::Float32})
    .shapes(proposal_shapes);

OPREGISTRY_LOWERED_SCHEMA(caffe2, BBoxTransform)
    .input("rois")
    .input("deltas")
    .input("im_info")
    .output("box_out")
    .output(Port("roi_batch_splits").optional())
    .for_dtypes({opregistry::DType::Float32})
    .shapes(transform_shapes);

REGISTER_CPU_OPERATOR(GenerateProposals, GenerateProposalsOp<CPUContext>);
REGISTER_CPU_OPERATOR(BBoxTransform, BBoxTransformOp<CPUContext>);

#if OPREGISTRY_WITH_CUDA
REGISTER_CUDA_OPERATOR(GenerateProposals, GenerateProposalsOp<CUDAContext>);
REGISTER_CUDA_OPERATOR(BBoxTransform, BBoxTransformOp<CUDAContext>);
#endif

}  // namespace
}  // namespace caffe2::proposals_adapter
