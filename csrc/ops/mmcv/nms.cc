// mmcv's and mmdeploy's NMS nodes.
#include "kernels/common/ports.h"
#include "kernels/nms/multiclass.h"
#include "ops/lowerings.h"

namespace opregistry::mmcv_nms_adapter {
namespace {

using namespace kernels;

Shapes hard_shapes(const Shapes& inputs, const Attributes& attributes) {
  expect_shape("boxes", *inputs[0], {kAny, 4}, "[boxes, 4]");
  expect_shape("scores", *inputs[1], {(*inputs[0])[0]}, "a vector with a score for each box");
  const int64_t offset = attributes.get<int64_t>("offset");
  OPREGISTRY_CHECK(offset == 0 || offset == 1, "offset must be 0 or 1, got ", offset);
  return {Dims{Dim::data_dependent()}};
}

template <class Where>
void hard_nms(const Where& where, Call& call) {
  plain_nms(where, {call.inputs[0], call.inputs[1].raw(),
                    HardNms{call.attributes.get<float>("iou_threshold")},
                    call.attributes.get<bool>("offset"), call.outputs[0]});
}

Shapes soft_shapes(const Shapes& inputs, const Attributes& attributes) {
  const int64_t method = attributes.get<int64_t>("method");
  OPREGISTRY_CHECK(method >= 0 && method <= 2, "method must be 0, 1 or 2, got ", method);
  const Dim count = hard_shapes(inputs, attributes)[0]->front();
  return {Dims{count, 5}, Dims{count}};
}

template <class Where>
void soft_nms(const Where& where, Call& call) {
  const Attributes& attributes = call.attributes;
  const SoftNms method = {SoftNms::Decay(attributes.get<int>("method")),
                          inclusive<float>(attributes.get<float>("iou_threshold")),
                          attributes.get<float>("sigma"), attributes.get<float>("min_score"), true};
  plain_nms(where, {call.inputs[0], call.inputs[1].raw(), method, attributes.get<bool>("offset"),
                    call.outputs[1], &call.outputs[0]});
}

Shapes rotated_shapes(const Shapes& inputs, const Attributes&) {
  const Dims& boxes = *inputs[0];
  expect_shape("boxes", boxes, {kAny, kAny, 5}, "[images, boxes, 5]");
  expect_shape("scores", *inputs[1], {boxes[0], kAny, boxes[1]}, "[images, classes, boxes]");
  return {Dims{Dim::data_dependent(), 3}};
}

template <class Where>
void rotated_nms(const Where& where, Call& call) {
  const Tensor& scores = call.inputs[1];
  const MulticlassNms nms = {scores,
                             {call.inputs[0].raw(), 5, {}, 1, int(scores.size(1))},
                             HardNms{call.attributes.get<float>("iou_threshold")},
                             call.attributes.get<float>("score_threshold")};
  multiclass_nms(where, nms, SelectedIndices{call.outputs[0]});
}

void boxes_and_scores(Schema& schema) { schema.input("boxes").input("scores"); }

OPREGISTRY_LOWERED_SCHEMA(mmcv, NonMaxSuppression)
    .with(boxes_and_scores)
    .output(Port("indices").of({DType::Int64}))
    .for_dtypes({DType::Float32, DType::Float64})
    .shapes(hard_shapes);

OPREGISTRY_LOWERED_SCHEMA(mmcv, SoftNonMaxSuppression)
    .with(boxes_and_scores)
    .output("dets")
    .output(Port("indices").of({DType::Int64}))
    .for_dtypes({DType::Float32})
    .shapes(soft_shapes);

OPREGISTRY_LOWERED_SCHEMA(mmcv, NMSRotated)
    .with(boxes_and_scores)
    .output(Port("indices").of({DType::Int64}))
    .for_dtypes({DType::Float32})
    .shapes(rotated_shapes);

OPREGISTRY_KERNEL(mmcv, NonMaxSuppression, hard_nms<Cpu>);
OPREGISTRY_KERNEL(mmcv, SoftNonMaxSuppression, soft_nms<Cpu>);
OPREGISTRY_KERNEL(mmcv, NMSRotated, rotated_nms<Cpu>);

#if OPREGISTRY_WITH_CUDA
OPREGISTRY_KERNEL(mmcv, NonMaxSuppression, hard_nms<Cuda>);
OPREGISTRY_KERNEL(mmcv, SoftNonMaxSuppression, soft_nms<Cuda>);
OPREGISTRY_KERNEL(mmcv, NMSRotated, rotated_nms<Cuda>);
#endif

}  // namespace
}  // namespace opregistry::mmcv_nms_adapter
