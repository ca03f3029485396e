// nms, multiclass_nms and matrix_nms.
#include "kernels/common/ports.h"
#include "kernels/nms/multiclass.h"
#include "kernels/proposals/proposals.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi {
namespace {

using namespace opregistry;
using namespace opregistry::kernels;

Shapes nms_shapes(const Shapes& inputs, const Attributes&) {
  expect_shape("x", *inputs[0], {kAny, 4}, "[boxes, 4]");
  return {Dims{Dim::data_dependent()}};
}

template <typename T, typename Context>
void NMSKernel(const Context& dev_ctx, const DenseTensor& x, float threshold, DenseTensor* out) {
  plain_nms(dev_ctx, {x, nullptr, threshold, false, *out});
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
template <class T>
class Detections {
 public:
  Detections(const Cpu& cpu, const Tensor& boxes, const Tensor& scores, const Tensor& rois_num,
             const MulticlassNms& nms, bool normalized)
      : per_roi_(scores.rank() == 2) {
    const int64_t classes = scores.size(1), box_stride = per_roi_ ? 4 * classes : 4;
    if (per_roi_) starts_ = image_starts(rois_num, "rois_num", scores.size(0));
    for (int64_t i = 0; !per_roi_ && i <= scores.size(0); ++i)
      starts_.push_back(i * scores.size(2));
    for (size_t i = 0; i + 1 < starts_.size(); ++i) {
      const int64_t rows = starts_[i + 1] - starts_[i];
      const BoxTable<T> table = {
          boxes.data<T>() + starts_[i] * box_stride, box_stride, {!normalized, true}};
      tables_.push_back({rows, classes, scores.data<T>() + starts_[i] * classes,
                         per_roi_ ? classes : 1, per_roi_ ? 1 : rows, table, per_roi_ ? 4 : 0});
      Candidates<T>& found = images_.emplace_back(multiclass_nms(cpu, tables_.back(), nms));
      if (!per_roi_) continue;
      std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) {
        return std::tie(a.label, a.index) < std::tie(b.label, b.index);
      });
    }
  }

  bool empty() const { return total_size(images_) == 0; }

  void write(Tensor& out, Tensor* index = nullptr, Tensor* counts = nullptr) const {
    const int64_t count = total_size(images_);
    T* row = sized<T>(out, {count, 6});
    int32_t* source = index ? sized<int32_t>(*index, {count, 1}) : nullptr;
    for (size_t i = 0; i < images_.size(); ++i) {
      for (const Candidate<T>& found : images_[i]) {
        row[0] = found.label;
        row[1] = found.score;
        row = std::copy_n(tables_[i].box(found), 4, row + 2);
        const int64_t roi = starts_[i] + found.index;
        if (source) *source++ = per_roi_ ? roi * tables_[i].classes + found.label : roi;
      }
    }
    if (!counts) return;
    std::transform(images_.begin(), images_.end(), counts->allocate<int32_t>(),
                   [](const auto& image) { return image.size(); });
  }

 private:
  bool per_roi_;
  std::vector<int64_t> starts_;
  std::vector<ClassTable<T>> tables_;
  std::vector<Candidates<T>> images_;
};

template <typename T, typename Context>
void MultiClassNMS3Kernel(const Context& dev_ctx, const DenseTensor& bboxes,
                          const DenseTensor& scores, const optional<DenseTensor>& rois_num,
                          float score_threshold, int nms_top_k, int keep_top_k, float nms_threshold,
                          bool normalized, float nms_eta, int background_label, DenseTensor* out,
                          DenseTensor* index, DenseTensor* nms_rois_num) {
  const MulticlassNms nms = {HardNms{nms_threshold, true, kNoLimit, nms_eta}, score_threshold,
                             background_label, nms_top_k, keep_top_k};
  const Detections<T> found(dev_ctx, bboxes, scores, rois_num.value_or(DenseTensor()), nms,
                            normalized);
  if (!index && found.empty()) *sized<T>(*out, {1, 1}) = -1;
  else found.write(*out, index, nms_rois_num);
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
  const MulticlassNms nms = {MatrixNms{use_gaussian, gaussian_sigma, post_threshold},
                             score_threshold,
                             background_label,
                             nms_top_k,
                             keep_top_k,
                             Sorting::PartialSort};
  Detections<T>(dev_ctx, bboxes, scores, {}, nms, normalized).write(*out, index, roisnum);
}

void common(Schema& schema) { schema.input("bboxes").input("scores").output("out").on_host(); }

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
#endif

}  // namespace
}  // namespace phi
