// GenerateProposals and BBoxTransform.
#include "kernels/proposals/proposals.h"

#include "kernels/common/ports.h"
#include "kernels/nms/rotated.h"
#include "ops/caffe2/box_transform.h"
#include "ops/lowerings.h"

namespace caffe2 {
namespace {

using namespace opregistry::kernels;
using opregistry::Attributes;
using opregistry::Dim;
using opregistry::Dims;
using opregistry::Port;
using opregistry::Shapes;

Shapes proposal_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims &scores = *inputs[0], &anchors = *inputs[3];
  expect_shape("scores", scores, {kAny, kAny, kAny, kAny}, "[images, anchors, height, width]");
  expect_shape("anchors", anchors, {scores[1], kAny}, "[anchors, 4 or 5], as many as in scores");
  const Dim& columns = anchors[1];
  OPREGISTRY_CHECK(may_equal(columns, 4) || may_equal(columns, 5), "anchors is ", anchors,
                   " but must have 4 or 5 columns");
  if (!may_equal(columns, 4)) BoxTransform::check_angles(attributes);
  expect_shape("bbox_deltas", *inputs[1], {scores[0], scores[1] * columns, scores[2], scores[3]},
               "like scores, with a channel for each number in anchors");
  expect_shape("im_info", *inputs[2], {scores[0], 3}, "[images, 3]");
  const Dim count = Dim::data_dependent();
  return {Dims{count, columns + 1}, Dims{count}};
}

class GenerateProposalsOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    const BoxTransform transform(debug_def().arguments(), Input(3).size(1) == 5);
    const auto images = for_each_image<float>(
        context_, Input(0).shape(), [&](int64_t image) { return propose(image, transform); });
    const int64_t count = total_size(images);
    float* rois = sized<float>(*Output(0), {count, transform.columns + 1});
    float* probabilities = sized<float>(*Output(1), {count});
    for (size_t image = 0; image < images.size(); ++image) {
      for (int64_t i = 0; i < images[image].size(); ++i) {
        *rois = image;
        rois = std::copy_n(images[image].box(i), transform.columns, rois + 1);
        *probabilities++ = images[image].kept[i].score;
      }
    }
    return true;
  }

 private:
  Proposals<float> propose(int64_t image, const BoxTransform& transform) const {
    const Attributes& attributes = debug_def().arguments();
    const int64_t width = Input(0).size(3), cells = Input(0).size(2) * width;
    const int64_t count = Input(0).size(1) * cells, columns = transform.columns;
    const float* all_deltas = Input(1).data<float>() + image * count * columns;
    const float *info = Input(2).data<float>() + image * 3, *anchors = Input(3).data<float>();
    const float stride = 1.0 / attributes.get<float>("spatial_scale");
    const float min_size = attributes.get<float>("min_size") * info[2];
    const int64_t best = attributes.get<int64_t>("pre_nms_topN");
    const bool rotated = columns == 5;

    Proposals<float> found = {
        anchor_by_anchor(Input(0).data<float>() + image * count, count), {}, columns};
    rank(found.kept, limit_if_positive(best),
         best > 0 && best < count ? Sorting::PartialSort : Sorting::Sort);
    found.decode_each([&](int64_t index, float* box) {
      const int64_t first = index / cells * columns, cell = index % cells;
      const float shift[] = {cell % width * stride, cell / width * stride};
      float anchor[5], deltas[5];
      for (int i = 0; i < columns; ++i) {
        anchor[i] = anchors[first + i] + (rotated && i >= 2 ? 0 : shift[i % 2]);
        deltas[i] = all_deltas[(first + i) * cells + cell];
      }
      transform(anchor, deltas, info[0], info[1], box);
      const auto at = rotated ? Centred<float>{box[0], box[1], box[2], box[3]}
                              : centred(read_four<float>(box), transform.one);
      return at.width >= min_size && at.height >= min_size && at.x < info[1] && at.y < info[0];
    });
    const HardNms nms = {attributes.get<float>("nms_thresh"), true,
                         limit_if_positive(attributes.get<int64_t>("post_nms_topN"))};
    found.thin_out(context_, nms, {transform.one > 0}, rotated ? kRadiansPerCaffe2Degree : 0);
    return found;
  }
};

Shapes transform_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims &rois = *inputs[0], &deltas = *inputs[1], &info = *inputs[2];
  const int columns = attributes.get<bool>("rotated") ? 5 : 4;
  if (columns == 5) BoxTransform::check_angles(attributes);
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

class BBoxTransformOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    const BoxTransform transform(debug_def().arguments(), GetSingleArgument("rotated", false));
    const int64_t columns = transform.columns, roi_columns = Input(0).size(1);
    const int64_t classes = Input(1).size(1) / columns;
    const vector<float> weights = GetRepeatedArgument<float>("weights");
    const bool scales_back = GetSingleArgument("apply_scale", true);
    const vector<int64_t> counts = count_rois(roi_columns > columns);
    std::copy(counts.begin(), counts.end(), Output(1)->mutable_data<float>());

    // Caffe2 counts each image's rois, and then takes them to be in the order of the images.
    const float *roi = Input(0).data<float>(), *raw = Input(1).data<float>();
    float* box = Output(0)->mutable_data<float>();
    for (size_t image = 0; image < counts.size(); ++image) {
      const float *info = Input(2).data<float>() + image * 3, scale = info[2];
      const float height = std::trunc(info[0] / scale + 0.5),
                  width = std::trunc(info[1] / scale + 0.5);
      for (int64_t row = 0; row < counts[image]; ++row, roi += roi_columns) {
        float anchor[5], deltas[5];
        for (int i = 0; i < columns; ++i)
          anchor[i] = roi[roi_columns - columns + i] / (i < 4 ? scale : 1);
        for (int64_t label = 0; label < classes; ++label, raw += columns, box += columns) {
          for (int i = 0; i < columns; ++i) deltas[i] = raw[i] / (i < 4 ? weights[i] : 1);
          transform(anchor, deltas, height, width, box);
          for (int i = 0; i < 4 && scales_back; ++i) box[i] *= scale;
        }
      }
    }
    return true;
  }

 private:
  vector<int64_t> count_rois(bool indexed) const {
    const int64_t images = Input(2).size(0);
    vector<int64_t> counts(images);
    for (int64_t row = 0; row < Input(0).size(0); ++row) {
      const float image = indexed ? Input(0).data<float>()[row * Input(0).size(1)] : 0;
      OPREGISTRY_CHECK(image >= 0 && image < images, "roi ", row, " is of image ", image,
                       ", but im_info has ", images);
      ++counts[static_cast<int64_t>(image)];
    }
    return counts;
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
    .with(BoxTransform::declare)
    .shapes(proposal_shapes);

OPREGISTRY_LOWERED_SCHEMA(caffe2, BBoxTransform)
    .input("rois")
    .input("deltas")
    .input("im_info")
    .output("box_out")
    .output(Port("roi_batch_splits").optional())
    .with(BoxTransform::declare)
    .shapes(transform_shapes);

REGISTER_CPU_OPERATOR(GenerateProposals, GenerateProposalsOp);
REGISTER_CPU_OPERATOR(BBoxTransform, BBoxTransformOp);

}  // namespace
}  // namespace caffe2
