// nms, multiclass_nms and matrix_nms.
#include "kernels/common/ports.h"
#include "kernels/nms/multiclass.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi::nms_adapter {
namespace {

using namespace opregistry;
using namespace opregistry::kernels;

Shapes nms_shapes(const Shapes& inputs, const Attributes&) {
  expect_shape("x", *inputs[0], {kAny, 4}, "[boxes, 4]");
  return {Dims{Dim::data_dependent()}};
}

template <typename T, typename Context>
void NMSKernel(const Context& dev_ctx, const DenseTensor& x, float threshold, DenseTensor* out) {
  plain_nms(dev_ctx, {x, nullptr, HardNms{threshold}, false, *out});
}

Shapes matrix_shapes(const Shapes& inputs, const Attributes&) {
  const Dims& boxes = *inputs[0];
  expect_shape("bboxes", boxes, {kAny, kAny, 4}, "[images, boxes, 4]; polygons are not supported");
  expect_shape("scores", *inputs[1], {boxes[0], kAny, boxes[1]}, "[images, classes, boxes]");
  const Dim count = Dim::data_dependent();
  return {Dims{count, 6}, Dims{count, 1}, Dims{boxes[0]}};
}

Shapes multiclass_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims& scores = *inputs[1];
  if (scores.size() != 2) return matrix_shapes(inputs, attributes);
  expect_shape("bboxes", *inputs[0], {scores[0], scores[1], 4}, "[rois, classes, 4], like scores");
  const Dim count = Dim::data_dependent();
  const bool batched = inputs.size() > 2 && inputs[2];
  return {Dims{count, 6}, Dims{count, 1}, Dims{batched ? element_count(*inputs[2]) : 1}};
}

Shapes first_version_shapes(const Shapes& inputs, const Attributes& attributes) {
  return {Dims{multiclass_shapes(inputs, attributes)[0]->front(), Dim::data_dependent()}};
}

// Scores are [images, classes, boxes], or [rois, classes] with a box for each score.
BoxTable table_of(const DenseTensor& boxes, const DenseTensor& scores, bool normalized) {
  const int classes = scores.size(1);
  const bool per_roi = scores.rank() == 2;
  return {boxes.raw(),    per_roi ? int64_t{4} * classes : 4, {!normalized, true}, 0, classes,
          per_roi ? 4 : 0};
}

template <typename T, typename Context>
void MultiClassNMS3Kernel(const Context& dev_ctx, const DenseTensor& bboxes,
                          const DenseTensor& scores, const optional<DenseTensor>& rois_num,
                          float score_threshold, int nms_top_k, int keep_top_k, float nms_threshold,
                          bool normalized, float nms_eta, int background_label, DenseTensor* out,
                          DenseTensor* index, DenseTensor* nms_rois_num) {
  MulticlassNms nms = {scores,
                       table_of(bboxes, scores, normalized),
                       HardNms{nms_threshold, true, kNoLimit, nms_eta},
                       score_threshold,
                       background_label,
                       nms_top_k,
                       keep_top_k};
  if (rois_num && scores.rank() == 2) nms.counts = *rois_num, nms.counts_name = "rois_num";
  multiclass_nms(dev_ctx, nms, PaddleDetections{*out, index, nms_rois_num});
}

template <typename T, typename Context>
void MultiClassNMSKernel(const Context& dev_ctx, const DenseTensor& bboxes,
                         const DenseTensor& scores, float score_threshold, int nms_top_k,
                         int keep_top_k, float nms_threshold, bool normalized, float nms_eta,
                         int background_label, DenseTensor* out) {
  MultiClassNMS3Kernel<T>(dev_ctx, bboxes, scores, {}, score_threshold, nms_top_k, keep_top_k,
                          nms_threshold, normalized, nms_eta, background_label, out, nullptr,
                          nullptr);
}

template <typename T, typename Context>
void MatrixNMSKernel(const Context& dev_ctx, const DenseTensor& bboxes, const DenseTensor& scores,
                     float score_threshold, int nms_top_k, int keep_top_k, float post_threshold,
                     bool use_gaussian, float gaussian_sigma, int background_label, bool normalized,
                     DenseTensor* out, DenseTensor* index, DenseTensor* roisnum) {
  const MulticlassNms nms = {scores,
                             table_of(bboxes, scores, normalized),
                             MatrixNms{use_gaussian, gaussian_sigma, post_threshold},
                             score_threshold,
                             background_label,
                             nms_top_k,
                             keep_top_k,
                             Sorting::PartialSort};
  multiclass_nms(dev_ctx, nms, PaddleDetections{*out, index, roisnum});
}

void common(Schema& schema) { schema.input("bboxes").input("scores").output("out"); }

OPREGISTRY_LOWERED_SCHEMA(paddle, nms)
    .input("x")
    .output(Port("out").of({DType::Int64}))
    .shapes(nms_shapes);

OPREGISTRY_LOWERED_SCHEMA(paddle, multiclass_nms).with(common).shapes(first_version_shapes);

OPREGISTRY_LOWERED_SCHEMA(paddle, multiclass_nms3)
    .with(common)
    .input(Port("rois_num").of({DType::Int32, DType::Int64}).optional())
    .output(Port("index").of({DType::Int32}))
    .output(Port("nms_rois_num").of({DType::Int32}).optional())
    .shapes(multiclass_shapes);

OPREGISTRY_LOWERED_SCHEMA(paddle, matrix_nms)
    .with(common)
    .output(Port("index").of({DType::Int32}))
    .output(Port("roisnum").of({DType::Int32}).optional())
    .shapes(matrix_shapes);

OPREGISTRY_EXPORTED_AS(paddle, nms, "Paddle", "nms").attribute("iou_threshold", "threshold");
OPREGISTRY_EXPORTED_AS(paddle, multiclass_nms, "Paddle", "multiclass_nms");
OPREGISTRY_EXPORTED_AS(paddle, multiclass_nms3, "Paddle", "multiclass_nms3")
    .inputs({"bboxes", "rois_num", "scores"})
    .outputs({"index", "nms_rois_num", "out"});
OPREGISTRY_EXPORTED_AS(paddle, matrix_nms, "Paddle", "matrix_nms")
    .outputs({"index", "out", "roisnum"});

PD_REGISTER_KERNEL(nms, CPU, ALL_LAYOUT, NMSKernel, float, double) {}
PD_REGISTER_KERNEL(multiclass_nms, CPU, ALL_LAYOUT, MultiClassNMSKernel, float, double) {}
PD_REGISTER_KERNEL(multiclass_nms3, CPU, ALL_LAYOUT, MultiClassNMS3Kernel, float, double) {}
PD_REGISTER_KERNEL(matrix_nms, CPU, ALL_LAYOUT, MatrixNMSKernel, float, double) {}

#if OPREGISTRY_WITH_CUDA
PD_REGISTER_KERNEL(nms, GPU, ALL_LAYOUT, NMSKernel, float, double) {}
PD_REGISTER_KERNEL(multiclass_nms, GPU, ALL_LAYOUT, MultiClassNMSKernel, float, double) {}
PD_REGISTER_KERNEL(multiclass_nms3, GPU, ALL_LAYOUT, MultiClassNMS3Kernel, float, double) {}
PD_REGISTER_KERNEL(matrix_nms, GPU, ALL_LAYOUT, MatrixNMSKernel, float, double) {}
#endif

}  // namespace
}  // namespace phi::nms_adapter
