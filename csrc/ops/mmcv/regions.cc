// The RoIAlign nodes of mmcv and mmdeploy.
#include "kernels/regions/regions.h"

#include "opregistry/exported.h"
#include "ops/lowerings.h"

namespace opregistry::mmcv_regions_adapter {
namespace {

using kernels::RegionRule;
using RuleOf = RegionRule (*)(const Attributes&);

RegionRule common_rule(const Attributes& attributes, bool takes_maxima, float scale) {
  RegionRule rule = {takes_maxima ? RegionRule::AlignMax : RegionRule::Align,
                     attributes.get<int>("output_height"),
                     attributes.get<int>("output_width"),
                     scale,
                     attributes.get<int>("sampling_ratio"),
                     attributes.get<bool>("aligned")};
  rule.inverted = RegionRule::Mirrored;
  return rule;
}

RegionRule upright_rule(const Attributes& attributes) {
  return common_rule(attributes, attributes.get<std::string>("mode") == "max",
                     attributes.get<float>("spatial_scale"));
}

RegionRule rotated_rule(const Attributes& attributes) {
  RegionRule rule = common_rule(attributes, false, attributes.get<float>("spatial_scale"));
  rule.boxes =
      attributes.get<bool>("clockwise") ? RegionRule::ClockwiseRadians : RegionRule::Radians;
  return rule;
}

RegionRule level_rule(const Attributes& attributes, int level, int levels) {
  const Floats strides = attributes.get<Floats>("featmap_strides");
  OPREGISTRY_CHECK(strides.size() == size_t(levels), "featmap_strides has ", strides.size(),
                   " entries for ", levels, " feature maps");
  RegionRule rule = common_rule(attributes, !attributes.get<bool>("pool_mode"), 1 / strides[level]);
  rule.inverted = RegionRule::Collapsed;
  rule.pyramid = {level, levels, attributes.get<float>("finest_scale"),
                  attributes.get<float>("roi_scale_factor")};
  OPREGISTRY_CHECK(rule.pyramid.finest_scale > 0, "finest_scale must be positive");
  return rule;
}

Dims output_shape(const RegionRule& rule, const Dims& map, const Dims& rois) {
  return kernels::pooled_shape(rule, map, rois, kernels::BatchColumn::Always);
}

Shapes pyramid_shapes(const Shapes& inputs, const Attributes& attributes) {
  const int levels = inputs.size() - 1;
  Dims pooled;
  for (int level = 0; level < levels; ++level) {
    const Dims& map = *inputs[level + 1];
    pooled = output_shape(level_rule(attributes, level, levels), map, *inputs[0]);
    const Dims& first = *inputs[1];
    OPREGISTRY_CHECK(may_equal(map[0], first[0]) && may_equal(map[1], first[1]),
                     "the feature maps ", first, " and ", map, " differ in batch or channels");
  }
  return {pooled};
}

template <RuleOf rule_of, bool kBackward>
void single_level(Schema& schema) {
  schema.input("input").input(Port("rois").of(float_dtypes())).for_dtypes(float_dtypes());
  if (kBackward) schema.input("grad_output").with(kernels::describe_pooling_gradient);
  schema.output(kBackward ? "grad_input" : "output");
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    const Dims pooled = output_shape(rule_of(attributes), *inputs[0], *inputs[1]);
    return kBackward ? kernels::map_gradient_shapes(*inputs[0], pooled, {inputs[2]})
                     : Shapes{pooled};
  });
}

void multi_level(Schema& schema) {
  schema.input(Port("rois").of(float_dtypes())).input(Port("feats").variadic()).output("output");
  schema.for_dtypes(float_dtypes()).shapes(pyramid_shapes);
}

template <class Where, RuleOf rule_of>
void forward(const Where& where, Call& call) {
  kernels::pool_regions(where, {rule_of(call.attributes),
                                call.inputs[0],
                                call.inputs[1],
                                {},
                                nullptr,
                                call.outputs[0].allocate(call.dtype)});
}

template <class Where, RuleOf rule_of>
void backward(const Where& where, Call& call) {
  kernels::pool_regions_backward(where, {rule_of(call.attributes),
                                         call.inputs[0],
                                         call.inputs[1],
                                         {},
                                         call.inputs[2].raw(),
                                         call.outputs[0].allocate(call.dtype)});
}

template <class Where>
void pool_pyramid(const Where& where, Call& call) {
  const int levels = call.inputs.size() - 1;
  for (int level = 0; level < levels; ++level) {
    kernels::pool_regions(where, {level_rule(call.attributes, level, levels),
                                  call.inputs[level + 1],
                                  call.inputs[0],
                                  {},
                                  nullptr,
                                  call.outputs[0].allocate(call.dtype)});
  }
}

OPREGISTRY_LOWERED_SCHEMA(mmcv, MMCVRoiAlign).with(single_level<upright_rule, false>);
OPREGISTRY_LOWERED_SCHEMA(mmcv, MMCVRoIAlignRotated).with(single_level<rotated_rule, false>);

OPREGISTRY_LOWERED_SCHEMA(mmcv, MMCVMultiLevelRoiAlign).with(multi_level);
OPREGISTRY_LOWERED_SCHEMA(mmdeploy, MMCVMultiLevelRoiAlign).with(multi_level);
OPREGISTRY_EXPORTED_AS(mmdeploy, MMCVMultiLevelRoiAlign, "mmcv", "MMCVMultiLevelRoiAlign");

OPREGISTRY_GRADIENT_SCHEMA(mmcv, roi_align_backward, MMCVRoiAlign)
    .with(single_level<upright_rule, true>);
OPREGISTRY_GRADIENT_SCHEMA(mmcv, roi_align_rotated_backward, MMCVRoIAlignRotated)
    .with(single_level<rotated_rule, true>);

OPREGISTRY_GRADIENT(mmcv, MMCVRoiAlign,
                    single_step("roi_align_backward", {"in:0", "in:1", "gout:0"}, {"gin:0"}));
OPREGISTRY_GRADIENT(mmcv, MMCVRoIAlignRotated,
                    single_step("roi_align_rotated_backward", {"in:0", "in:1", "gout:0"},
                                {"gin:0"}));

#define REGISTER_POOLS(Where)                                                 \
  OPREGISTRY_KERNEL(mmcv, MMCVRoiAlign, forward<Where, upright_rule>);        \
  OPREGISTRY_KERNEL(mmcv, MMCVRoIAlignRotated, forward<Where, rotated_rule>); \
  OPREGISTRY_KERNEL(mmcv, MMCVMultiLevelRoiAlign, pool_pyramid<Where>);       \
  OPREGISTRY_KERNEL(mmdeploy, MMCVMultiLevelRoiAlign, pool_pyramid<Where>);   \
  OPREGISTRY_KERNEL(mmcv, roi_align_backward, backward<Where, upright_rule>); \
  OPREGISTRY_KERNEL(mmcv, roi_align_rotated_backward, backward<Where, rotated_rule>)

REGISTER_POOLS(Cpu);
#if OPREGISTRY_WITH_CUDA
REGISTER_POOLS(Cuda);
#endif
#undef REGISTER_POOLS

}  // namespace
}  // namespace opregistry::mmcv_regions_adapter
