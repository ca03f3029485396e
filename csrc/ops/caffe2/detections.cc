// BoxWithNMSLimit and HeatmapMaxKeypoint.
#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "kernels/common/ports.h"
#include "kernels/keypoints/keypoints.h"
#include "kernels/nms/multiclass.h"
#include "kernels/nms/rotated.h"
#include "ops/lowerings.h"

namespace caffe2::detections_adapter {
namespace {

using namespace opregistry::kernels;
using opregistry::Attributes;
using opregistry::Dim;
using opregistry::Dims;
using opregistry::DType;
using opregistry::Port;
using opregistry::Shapes;

// A convolutional head leaves two more axes of size 1.
Dims as_matrix(const char* name, const Dims& shape) {
  const Dims pattern = shape.size() == 4 ? Dims{kAny, kAny, 1, 1} : Dims{kAny, kAny};
  expect_shape(name, shape, pattern, "[rois, columns] or [rois, columns, 1, 1]");
  return {shape[0], shape[1]};
}

Shapes limit_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims scores = as_matrix("scores", *inputs[0]);
  const int columns = attributes.get<bool>("rotated") ? 5 : 4;
  OPREGISTRY_CHECK(may_reach(scores[1], 1), "scores is ", scores, " but needs a background column");
  const Dim sets = attributes.get<bool>("cls_agnostic_bbox_reg")
                       ? 1
                       : scores[1] - !attributes.get<bool>("input_boxes_include_bg_cls");
  const Dims wanted = {scores[0], sets * columns};
  OPREGISTRY_CHECK(may_equal(as_matrix("boxes", *inputs[1]), wanted), "boxes is ", *inputs[1],
                   " but must be ", wanted, " for these scores and attributes");
  if (inputs[2]) expect_shape("batch_splits", *inputs[2], {kAny}, "[images]");
  const Dim images = inputs[2] ? (*inputs[2])[0] : 1, count = Dim::data_dependent();
  return {Dims{count},  Dims{count, columns}, Dims{count},
          Dims{images}, Dims{count},          Dims{images, scores[1]}};
}

NmsMethod method_of(const Attributes& attributes) {
  const float threshold = attributes.get<float>("nms");
  if (!attributes.get<bool>("soft_nms_enabled")) return HardNms{threshold, true};
  const bool linear = attributes.get<string>("soft_nms_method") == "linear";
  return SoftNms{linear ? SoftNms::Decay::Linear : SoftNms::Decay::Gaussian, threshold,
                 attributes.get<float>("soft_nms_sigma"),
                 attributes.get<float>("soft_nms_min_score_thres")};
}

// The background is the first column where the boxes have one, and otherwise the last.
MulticlassNms describe(const Attributes& attributes, const Tensor& scores, const Tensor& boxes) {
  const bool rotated = attributes.get<bool>("rotated");
  const int first = attributes.get<bool>("input_boxes_include_bg_cls");
  const int class_stride = attributes.get<bool>("cls_agnostic_bbox_reg") ? 0 : rotated ? 5 : 4;
  const BoxTable table = {boxes.data<float>() + first * class_stride,
                          boxes.size(1),
                          {attributes.get<bool>("legacy_plus_one")},
                          rotated ? kRadiansPerCaffe2Degree : 0,
                          scores.dim32(1) - 1,
                          class_stride};
  MulticlassNms nms = {scores, table, method_of(attributes), attributes.get<float>("score_thresh")};
  nms.detections = limit_if_positive(attributes.get<int64_t>("detections_per_im"));
  nms.sorting = Sorting::Sort;
  nms.first_column = first;
  return nms;
}

template <class Context>
class BoxWithNMSLimitOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(BoxWithNMSLimitOp);

  bool RunOnDevice() override {
    const Attributes& attributes = this->debug_def().arguments();
    MulticlassNms nms = describe(attributes, Input(0), Input(1));
    if (InputSize() > 2) nms.counts = Input(2), nms.counts_name = "batch_splits";
    multiclass_nms(
        context_, nms,
        Caffe2Detections{*Output(0), *Output(1), *Output(2), *Output(3), *Output(4), *Output(5),
                         attributes.get<bool>("output_classes_include_bg_cls")});
    return true;
  }
};

Shapes keypoint_shapes(const Shapes& inputs, const Attributes&) {
  const Dims &maps = *inputs[0], &boxes = *inputs[1];
  OPREGISTRY_CHECK(maps.size() == 4 && may_equal(maps[2], maps[3]) && may_reach(maps[2], 2),
                   "heatmaps is ", maps,
                   " but must be [rois, keypoints, size, size], with a size of 2 or more");
  OPREGISTRY_CHECK(boxes.size() == 2 && may_equal(boxes[0], maps[0]) && may_reach(boxes[1], 4),
                   "bboxes_in is ", boxes,
                   " but must have a box for each roi of heatmaps, which is ", maps);
  return {Dims{maps[0], 4, maps[1]}};
}

template <class Context>
class HeatmapMaxKeypointOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(HeatmapMaxKeypointOp);

  bool RunOnDevice() override {
    const Attributes& attributes = this->debug_def().arguments();
    const Tensor &maps = Input(0), &boxes = Input(1);
    Tensor& out = *Output(0);
    find_keypoints(context_, {maps.data<float>(), boxes.data<float>(), out.allocate<float>(),
                              maps.size(0), maps.size(1), maps.size(2), boxes.size(1),
                              attributes.get<bool>("should_output_softmax")});
    return true;
  }
};

OPREGISTRY_LOWERED_SCHEMA(caffe2, BoxWithNMSLimit)
    .input("scores")
    .input("boxes")
    .input(Port("batch_splits").of({DType::Float32, DType::Int32}).optional())
    .output("scores")
    .output("boxes")
    .output("classes")
    .output(Port("batch_splits").optional())
    .output(Port("keeps").of({DType::Int32}).optional())
    .output(Port("keeps_size").of({DType::Int32}).optional())
    .for_dtypes({DType::Float32})
    .shapes(limit_shapes);

OPREGISTRY_LOWERED_SCHEMA(caffe2, HeatmapMaxKeypoint)
    .input("heatmaps")
    .input("bboxes_in")
    .output("keypoints")
    .for_dtypes({DType::Float32})
    .shapes(keypoint_shapes);

REGISTER_CPU_OPERATOR(BoxWithNMSLimit, BoxWithNMSLimitOp<CPUContext>);
REGISTER_CPU_OPERATOR(HeatmapMaxKeypoint, HeatmapMaxKeypointOp<CPUContext>);

#if OPREGISTRY_WITH_CUDA
REGISTER_CUDA_OPERATOR(BoxWithNMSLimit, BoxWithNMSLimitOp<CUDAContext>);
REGISTER_CUDA_OPERATOR(HeatmapMaxKeypoint, HeatmapMaxKeypointOp<CUDAContext>);
#endif

}  // namespace
}  // namespace caffe2::detections_adapter
