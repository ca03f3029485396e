// BoxWithNMSLimit and HeatmapMaxKeypoint.
#include "caffe2/core/operator.h"
#include "kernels/common/ports.h"
#include "kernels/keypoints/keypoints.h"
#include "kernels/nms/multiclass.h"
#include "kernels/nms/rotated.h"
#include "kernels/proposals/proposals.h"
#include "ops/lowerings.h"

namespace caffe2 {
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

class BoxWithNMSLimitOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    const auto starts =
        image_starts(InputSize() > 2 ? Input(2) : Tensor(), "batch_splits", Input(0).size(0));
    const MulticlassNms nms = {
        method(),
        GetSingleArgument("score_thresh", 0.0f),
        -1,
        kNoLimit,
        limit_if_positive(GetSingleArgument<int64_t>("detections_per_im", 0)),
        Sorting::Sort};
    vector<ClassTable<float>> tables;
    vector<Candidates<float>> images;
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      tables.push_back(foreground(starts[i], starts[i + 1]));
      images.push_back(multiclass_nms(context_, tables.back(), nms));
    }

    const int64_t count = total_size(images), classes = Input(0).size(1);
    const int first_class = flag("output_classes_include_bg_cls");
    float* scores = sized<float>(*Output(0), {count});
    float* boxes = sized<float>(*Output(1), {count, columns_});
    float* labels = sized<float>(*Output(2), {count});
    float* splits = Output(3)->mutable_data<float>();
    int32_t* rows = sized<int32_t>(*Output(4), {count});
    int32_t* class_counts = Output(5)->mutable_data<int32_t>();
    std::fill_n(class_counts, Output(5)->numel(), 0);
    for (size_t image = 0; image < images.size(); ++image) {
      splits[image] = images[image].size();
      for (const Candidate<float>& found : images[image]) {
        *scores++ = found.score;
        boxes = std::copy_n(tables[image].box(found), columns_, boxes);
        *labels++ = found.label + first_class;
        *rows++ = static_cast<int32_t>(found.index);
        ++class_counts[image * classes + found.label + 1];
      }
    }
    return true;
  }

 private:
  bool flag(const char* name) const { return GetSingleArgument(name, false); }

  NmsMethod method() const {
    const float threshold = GetSingleArgument("nms", 0.0f);
    if (!flag("soft_nms_enabled")) return HardNms{threshold, true};
    const bool linear = GetSingleArgument<string>("soft_nms_method", "") == "linear";
    return SoftNms{linear ? SoftNms::Decay::Linear : SoftNms::Decay::Gaussian, threshold,
                   GetSingleArgument("soft_nms_sigma", 0.0f),
                   GetSingleArgument("soft_nms_min_score_thres", 0.0f)};
  }

  // The background is the first column where the boxes have one, and otherwise the last.
  ClassTable<float> foreground(int64_t begin, int64_t end) const {
    const int64_t classes = Input(0).size(1), box_stride = Input(1).size(1);
    const int64_t first = flag("input_boxes_include_bg_cls");
    const int64_t class_stride = flag("cls_agnostic_bbox_reg") ? 0 : columns_;
    const BoxTable<float> boxes = {
        Input(1).data<float>() + begin * box_stride + first * class_stride,
        box_stride,
        {flag("legacy_plus_one")},
        columns_ == 5 ? kRadiansPerCaffe2Degree : 0};
    return {end - begin, classes - 1, Input(0).data<float>() + begin * classes + first, classes, 1,
            boxes,       class_stride};
  }

  const int64_t columns_ = flag("rotated") ? 5 : 4;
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

class HeatmapMaxKeypointOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    const int64_t keypoints = Input(0).size(1), size = Input(0).size(2);
    const bool with_probability = GetSingleArgument("should_output_softmax", false);
    float* output = Output(0)->mutable_data<float>();
    context_.parallel_for(
        Input(0).size(0) * keypoints, size * size, [&](int64_t begin, int64_t end, int) {
          for (int64_t i = begin; i < end; ++i) {
            const Peak peak =
                find_peak(Input(0).data<float>() + i * size * size, size, with_probability);
            const float* box = Input(1).data<float>() + i / keypoints * Input(1).size(1);
            float* column = output + i / keypoints * 4 * keypoints + i % keypoints;
            column[0] = box[0] + peak.x * std::max(box[2] - box[0], 1.0f) / size;
            column[keypoints] = box[1] + peak.y * std::max(box[3] - box[1], 1.0f) / size;
            column[2 * keypoints] = peak.score;
            column[3 * keypoints] = peak.probability;
          }
        });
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
    .on_host()
    .shapes(limit_shapes);

OPREGISTRY_LOWERED_SCHEMA(caffe2, HeatmapMaxKeypoint)
    .input("heatmaps")
    .input("bboxes_in")
    .output("keypoints")
    .for_dtypes({DType::Float32})
    .on_host()
    .shapes(keypoint_shapes);

REGISTER_CPU_OPERATOR(BoxWithNMSLimit, BoxWithNMSLimitOp);
REGISTER_CPU_OPERATOR(HeatmapMaxKeypoint, HeatmapMaxKeypointOp);

}  // namespace
}  // namespace caffe2
