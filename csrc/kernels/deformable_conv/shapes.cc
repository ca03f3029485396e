#include "kernels/deformable_conv/deformable_conv.h"

namespace opregistry::kernels {
namespace {

// Every position then fits an int, and is exact in a float.
constexpr int64_t kLargestExtent = 1 << 22;

bool may_be_within(const Dim& size, int64_t least, int64_t most) {
  return !size.known() || (size.value() >= least && size.value() <= most);
}

bool may_divide(int groups, const Dim& size) { return !size.known() || size.value() % groups == 0; }

Dim output_size(const DeformableRule& rule, int axis, const Dim& size, const Dim& kernel) {
  OPREGISTRY_CHECK(
      may_be_within(rule.stride[axis], 1, kLargestExtent) &&
          may_be_within(rule.dilation[axis], 1, kLargestExtent) &&
          may_be_within(rule.pad[axis], 0, kLargestExtent),
      "stride and dilation must be positive and padding not negative, each up to 2^22");
  OPREGISTRY_CHECK(may_be_within(size, 1, kLargestExtent) && may_be_within(kernel, 1, INT16_MAX),
                   "a kernel of ", kernel, " on a size of ", size, " is out of range");
  const Dim room = size + 2 * rule.pad[axis] - ((kernel - 1) * rule.dilation[axis] + 1);
  OPREGISTRY_CHECK(may_reach(room, 0), "the kernel is larger than the padded image");
  return room / rule.stride[axis] + 1;
}

void check_shape(const char* name, const std::optional<Dims>& shape, const Dims& expected) {
  OPREGISTRY_CHECK(!shape || may_equal(*shape, expected), name, " is ", *shape, " but must be ",
                   expected);
}

}  // namespace

DeformableRule::Pair axis_pair(const char* name, const std::vector<int>& values, int fallback) {
  OPREGISTRY_CHECK(values.size() <= 2, name, " must have two entries, got ", values);
  if (values.empty()) return {fallback, fallback};
  return {values.front(), values.back()};
}

void describe_deformable_gradient(Schema& schema) {
  schema
      .quirk(
          "A sample that is outside the image gives its offset no gradient, even exactly one pixel "
          "out. On CUDA the image's gradient uses atomics, so its last bits may vary.")
      .equivalents("none", "autograd through the forward operator");
}

Dims deformable_shape(const DeformableRule& rule, const DeformableShapes& shapes,
                      const std::optional<Dims>& out_grad) {
  const Dims &image = *shapes.image, &weight = *shapes.weight;
  OPREGISTRY_CHECK(image.size() == 4 && weight.size() == 4, "the image is ", image,
                   " and the weight is ", weight, ", but each must have 4 axes");
  OPREGISTRY_CHECK(may_be_within(image[1], 1, kLargestExtent) && may_reach(weight[0], 1),
                   "the image is ", image, " and the weight is ", weight,
                   ": a number of channels is out of range");
  OPREGISTRY_CHECK(rule.groups > 0 && may_divide(rule.groups, weight[0]) &&
                       may_equal(weight[1] * rule.groups, image[1]),
                   "the weight is ", weight, ", which does not fit ", rule.groups, " groups on ",
                   image);
  OPREGISTRY_CHECK(rule.offset_groups > 0 && may_divide(rule.offset_groups, image[1]),
                   rule.offset_groups, " deformable groups do not divide the channels of ", image);
  const Dim height = output_size(rule, 0, image[2], weight[2]);
  const Dim width = output_size(rule, 1, image[3], weight[3]);
  const Dim sites = weight[2] * weight[3] * rule.offset_groups;
  const Dims out = {image[0], weight[0], height, width};
  check_shape("the offset", shapes.offset, {image[0], sites * 2, height, width});
  check_shape("the mask", shapes.mask, {image[0], sites, height, width});
  check_shape("the bias", shapes.bias, {weight[0]});
  check_shape("the output's gradient", out_grad, out);
  return out;
}

}  // namespace opregistry::kernels
