#include "kernels/regions/regions.h"

namespace opregistry::kernels {
namespace {

// Both bound the work that one small attribute can ask for.
constexpr int kMostBins = 4096, kMostSamples = 256;

void check_rule(const RegionRule& rule) {
  const auto fits = [](int size) { return size >= 1 && size <= kMostBins; };
  OPREGISTRY_CHECK(fits(rule.height) && fits(rule.width), "the pooled size must be from 1 to ",
                   kMostBins, " each way, got ", rule.height, " by ", rule.width);
  OPREGISTRY_CHECK(fits(rule.cells_down) && fits(rule.cells_across),
                   "the group size must be from 1 to ", kMostBins, ", got ", rule.cells_down);
  OPREGISTRY_CHECK(rule.sampling_ratio <= kMostSamples, "the sampling ratio must be at most ",
                   kMostSamples, ", got ", rule.sampling_ratio);
  OPREGISTRY_CHECK(std::isfinite(rule.spatial_scale) && rule.spatial_scale >= 0,
                   "spatial_scale must be finite and not negative, got ", rule.spatial_scale);
}

void check_boxes(const RegionRule& rule, const Dims& boxes, BatchColumn column) {
  const int bare = rule.box_columns();
  const bool fits =
      boxes.size() == 2 && ((column != BatchColumn::Always && may_equal(boxes[1], bare)) ||
                            (column != BatchColumn::Never && may_equal(boxes[1], bare + 1)));
  // An empty level of a pyramid may come with any shape.
  const bool is_empty = !boxes.empty() && boxes[0].known() && boxes[0].value() == 0;
  OPREGISTRY_CHECK(fits || is_empty, "the boxes are ", boxes, " but must be a matrix with ",
                   column == BatchColumn::Optional ? text(bare, " or ") : "",
                   bare + (column != BatchColumn::Never), " columns");
}

}  // namespace

Dims pooled_shape(const RegionRule& rule, const Dims& map, const Dims& boxes, BatchColumn column) {
  check_rule(rule);
  check_boxes(rule, boxes, column);
  OPREGISTRY_CHECK(map.size() == 4, "the feature map is ", map, " but must have 4 axes");
  const int first = rule.channels_last ? 1 : 2;
  const Dim pixels = map[first] * map[first + 1], available = map[rule.channels_last ? 3 : 1];
  OPREGISTRY_CHECK(!pixels.known() || (pixels.value() > 0 && pixels.value() <= INT32_MAX),
                   "the feature map is ", map, " but a plane must have from 1 to 2^31 - 1 pixels");
  const int64_t cells = rule.cells_down * rule.cells_across;
  const Dim channels = rule.channels ? rule.channels : cells > 1 ? available / cells : available;
  OPREGISTRY_CHECK(rule.channels ? rule.channels > 0 && may_reach(available, rule.channels * cells)
                                 : may_equal(channels * cells, available),
                   "the feature map's ", available, " channels do not make ", channels,
                   " for each of ", cells, " positions");
  if (rule.channels_last) return {boxes[0], rule.height, rule.width, channels};
  return {boxes[0], channels, rule.height, rule.width};
}

void describe_pooling_gradient(Schema& schema) {
  schema.quirk("Boxes have no gradient. On CUDA the sums use atomics, so their last bits may vary.")
      .equivalents("none", "autograd through the forward operator");
}

Shapes map_gradient_shapes(const Dims& map, const Dims& pooled, const Shapes& pooled_like) {
  for (const auto& shape : pooled_like) {
    OPREGISTRY_CHECK(!shape || may_equal(*shape, pooled), "an input is ", *shape,
                     " but must be like the pooled output, which is ", pooled);
  }
  return {map};
}

}  // namespace opregistry::kernels
