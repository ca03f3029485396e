// generate_proposals, and its first version, which measures boxes in the unscaled image.
#include "kernels/proposals/proposals.h"

#include "kernels/box_coding/box_coding.h"
#include "kernels/common/ports.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi {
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

template <class T>
struct ProposalJob {
  const Tensor &scores, &deltas, &image_sizes, &anchors, &variances;
  int pre_nms_top_n, post_nms_top_n;
  float nms_thresh, min_size, eta;
  bool pixel_offset, unscales;

  bool usable(const Corners<T>& box, const T* image) const {
    Centred<T> at = centred(box, T(pixel_offset));
    if (unscales) {
      at.width = (box[2] - box[0]) / image[2] + 1;
      at.height = (box[3] - box[1]) / image[2] + 1;
    }
    const T least = std::max(min_size, 1.0f);
    return at.width >= least && at.height >= least &&
           (!pixel_offset || (at.x <= image[1] && at.y <= image[0]));
  }

  Proposals<T> propose(const Cpu& cpu, int64_t n) const {
    const int64_t per_cell = scores.size(1), cells = scores.size(2) * scores.size(3),
                  count = per_cell * cells;
    const T* image = image_sizes.data<T>() + n * image_sizes.size(1);
    const T one = pixel_offset;
    Proposals<T> found = {cell_by_cell(scores.data<T>() + n * count, per_cell, cells), {}};
    const bool cuts = pre_nms_top_n > 0 && pre_nms_top_n < count;
    rank(found.kept, limit_if_positive(pre_nms_top_n), cuts ? Sorting::NthElement : Sorting::Sort);
    found.decode_each([&](int64_t i, T* to) {
      const T* raw = deltas.data<T>() + (n * per_cell + i % per_cell) * 4 * cells + i / per_cell;
      const auto moved =
          decode(centred(read_four(anchors.data<T>() + i * 4), one),
                 scaled(read_four(raw, cells), variances.data<T>() + i * 4), kLargestGrowth);
      const Corners<T> box = clipped(corners(moved, one), image[1] - one, image[0] - one);
      std::copy(box.begin(), box.end(), to);
      return usable(box, image);
    });
    if (found.kept.empty()) return {{{0, 0, 0}}, {0, 0, 0, 0}};
    if (nms_thresh <= 0) return found;
    // Paddle sorts upwards and reads from the end, so the later of two equal scores wins.
    for (Candidate<T>& each : found.kept) each.label = -static_cast<int32_t>(each.index);
    rank(found.kept, kNoLimit);
    found.thin_out(cpu, {nms_thresh, true, limit_if_positive(post_nms_top_n), eta},
                   {pixel_offset, true});
    return found;
  }

  void run(const Cpu& cpu, Tensor& rois, Tensor& probabilities, Tensor& counts) const {
    const auto images =
        for_each_image<T>(cpu, scores.shape(), [&](int64_t n) { return propose(cpu, n); });
    T* box = sized<T>(rois, {total_size(images), 4});
    T* probability = sized<T>(probabilities, {total_size(images), 1});
    int32_t* count = counts.allocate<int32_t>();
    for (const Proposals<T>& image : images) {
      *count++ = image.size();
      for (int64_t i = 0; i < image.size(); ++i) {
        box = std::copy_n(image.box(i), 4, box);
        *probability++ = image.kept[i].score;
      }
    }
  }
};

template <typename T, typename Context>
void GenerateProposalsKernel(const Context& dev_ctx, const DenseTensor& scores,
                             const DenseTensor& bbox_deltas, const DenseTensor& im_shape,
                             const DenseTensor& anchors, const DenseTensor& variances,
                             int pre_nms_top_n, int post_nms_top_n, float nms_thresh,
                             float min_size, float eta, bool pixel_offset, DenseTensor* rois,
                             DenseTensor* probabilities, DenseTensor* counts) {
  ProposalJob<T>{scores,         bbox_deltas, im_shape, anchors, variances,    pre_nms_top_n,
                 post_nms_top_n, nms_thresh,  min_size, eta,     pixel_offset, false}
      .run(dev_ctx, *rois, *probabilities, *counts);
}

template <typename T, typename Context>
void LegacyGenerateProposalsKernel(const Context& dev_ctx, const DenseTensor& scores,
                                   const DenseTensor& bbox_deltas, const DenseTensor& im_info,
                                   const DenseTensor& anchors, const DenseTensor& variances,
                                   int pre_nms_top_n, int post_nms_top_n, float nms_thresh,
                                   float min_size, float eta, DenseTensor* rois,
                                   DenseTensor* probabilities, DenseTensor* counts) {
  ProposalJob<T>{scores,         bbox_deltas, im_info,  anchors, variances, pre_nms_top_n,
                 post_nms_top_n, nms_thresh,  min_size, eta,     true,      true}
      .run(dev_ctx, *rois, *probabilities, *counts);
}

void common(Schema& schema) {
  schema.input("anchors")
      .input("variances")
      .output("rpn_rois")
      .output("rpn_roi_probs")
      .output(Port("rpn_rois_num").of({DType::Int32}).optional())
      .on_host()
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

}  // namespace
}  // namespace phi
