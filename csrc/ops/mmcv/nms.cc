// mmcv's and mmdeploy's NMS nodes.
#include "kernels/common/ports.h"
#include "kernels/nms/multiclass.h"
#include "kernels/proposals/proposals.h"
#include "ops/lowerings.h"

namespace opregistry {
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
  plain_nms(where,
            {call.inputs[0], call.inputs[1].raw(), call.attributes.get<float>("iou_threshold"),
             call.attributes.get<bool>("offset"), call.outputs[0]});
}

Shapes soft_shapes(const Shapes& inputs, const Attributes& attributes) {
  const int64_t method = attributes.get<int64_t>("method");
  OPREGISTRY_CHECK(method >= 0 && method <= 2, "method must be 0, 1 or 2, got ", method);
  const Dim count = hard_shapes(inputs, attributes)[0]->front();
  return {Dims{count, 5}, Dims{count}};
}

void soft_nms(const Cpu& cpu, Call& call) {
  const Attributes& attributes = call.attributes;
  const float* boxes = call.inputs[0].data<float>();
  Candidates<float> kept = anchor_by_anchor(call.inputs[1].data<float>(), call.inputs[1].count());
  const SoftNms method = {SoftNms::Decay(attributes.get<int>("method")),
                          inclusive<float>(attributes.get<float>("iou_threshold")),
                          attributes.get<float>("sigma"), attributes.get<float>("min_score"), true};
  suppress<float>(cpu, kept, {boxes, 4, {attributes.get<bool>("offset")}}, method);

  const int64_t count = kept.size();
  float* detections = sized<float>(call.outputs[0], {count, 5});
  int64_t* indices = sized<int64_t>(call.outputs[1], {count});
  for (const Candidate<float>& each : kept) {
    detections = std::copy_n(boxes + each.index * 4, 4, detections);
    *detections++ = each.score;
    *indices++ = each.index;
  }
}

Shapes rotated_shapes(const Shapes& inputs, const Attributes&) {
  const Dims& boxes = *inputs[0];
  expect_shape("boxes", boxes, {kAny, kAny, 5}, "[images, boxes, 5]");
  expect_shape("scores", *inputs[1], {boxes[0], kAny, boxes[1]}, "[images, classes, boxes]");
  return {Dims{Dim::data_dependent(), 3}};
}

void rotated_nms(const Cpu& cpu, Call& call) {
  const Tensor &boxes = call.inputs[0], &scores = call.inputs[1];
  const int64_t classes = scores.size(1), rows = scores.size(2);
  const MulticlassNms nms = {HardNms{call.attributes.get<float>("iou_threshold")},
                             call.attributes.get<float>("score_threshold")};
  std::vector<Candidates<float>> images;
  for (int64_t image = 0; image < scores.size(0); ++image) {
    const BoxTable<float> table = {boxes.data<float>() + image * rows * 5, 5, {}, 1};
    images.push_back(multiclass_nms<float>(
        cpu, {rows, classes, scores.data<float>() + image * classes * rows, 1, rows, table, 0},
        nms));
  }
  int64_t* selected = sized<int64_t>(call.outputs[0], {total_size(images), 3});
  for (size_t image = 0; image < images.size(); ++image) {
    for (const Candidate<float>& each : images[image]) {
      *selected++ = image;
      *selected++ = each.label;
      *selected++ = each.index;
    }
  }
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
    .on_host()
    .shapes(soft_shapes);

OPREGISTRY_LOWERED_SCHEMA(mmcv, NMSRotated)
    .with(boxes_and_scores)
    .output(Port("indices").of({DType::Int64}))
    .for_dtypes({DType::Float32})
    .on_host()
    .shapes(rotated_shapes);

OPREGISTRY_KERNEL(mmcv, NonMaxSuppression, hard_nms<Cpu>);
OPREGISTRY_KERNEL(mmcv, SoftNonMaxSuppression, soft_nms);
OPREGISTRY_KERNEL(mmcv, NMSRotated, rotated_nms);

#if OPREGISTRY_WITH_CUDA
OPREGISTRY_KERNEL(mmcv, NonMaxSuppression, hard_nms<Cuda>);
#endif

}  // namespace
}  // namespace opregistry
