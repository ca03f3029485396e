#include "kernels/regions/regions.h"

#include "ops/lowerings.h"
#include "ops/mxnet/adapter.h"

namespace mxnet::op::regions_adapter {
namespace {

using namespace opregistry;
using kernels::RegionRule;
using RuleOf = RegionRule (*)(const Attributes&);

RegionRule sized_rule(RegionRule::Method method, const Attributes& attributes) {
  const auto size = attributes.get<std::vector<int>>("pooled_size");
  OPREGISTRY_CHECK(size.size() == 2, "pooled_size must have two entries, got ", size);
  return {method, size[0], size[1], attributes.get<float>("spatial_scale")};
}

RegionRule pool_rule(const Attributes& attributes) {
  RegionRule rule = sized_rule(RegionRule::Max, attributes);
  rule.padding = RegionRule::AnyIndex;
  return rule;
}

RegionRule align_rule(const Attributes& attributes) {
  RegionRule rule = sized_rule(RegionRule::Align, attributes);
  rule.sampling_ratio = attributes.get<int>("sample_ratio");
  rule.aligned = attributes.get<bool>("aligned");
  rule.padding = RegionRule::NegativeIndex;
  rule.empty_is_nan = true;
  if (attributes.get<bool>("position_sensitive")) {
    rule.cells_down = rule.height;
    rule.cells_across = rule.width;
  }
  return rule;
}

RegionRule rotated_rule(const Attributes& attributes) {
  RegionRule rule = sized_rule(RegionRule::Align, attributes);
  rule.sampling_ratio = attributes.get<int>("sampling_ratio");
  rule.boxes = RegionRule::Degrees;
  return rule;
}

RegionRule position_rule(const Attributes& attributes) {
  const int size = attributes.get<int>("pooled_size"), cells = attributes.get<int>("group_size");
  RegionRule rule = {RegionRule::Average, size, size, attributes.get<float>("spatial_scale")};
  rule.cells_down = rule.cells_across = cells ? cells : size;
  rule.channels = attributes.get<int>("output_dim");
  OPREGISTRY_CHECK(rule.channels > 0, "output_dim must be positive, got ", rule.channels);
  return rule;
}

void data_and_rois(Schema& schema) {
  schema.input("data").input(Port("rois").of(float_dtypes())).for_dtypes(float_dtypes());
}

template <RuleOf rule_of>
void forward_schema(Schema& schema) {
  schema.with(data_and_rois).output("output");
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    return Shapes{kernels::pooled_shape(rule_of(attributes), *inputs[0], *inputs[1],
                                        kernels::BatchColumn::Always)};
  });
}

template <RuleOf rule_of>
void backward_schema(Schema& schema) {
  schema.input("out_grad").with(data_and_rois).output("data_grad");
  schema.with(kernels::describe_pooling_gradient);
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    const Dims pooled = kernels::pooled_shape(rule_of(attributes), *inputs[1], *inputs[2],
                                              kernels::BatchColumn::Always);
    return kernels::map_gradient_shapes(*inputs[1], pooled, {inputs[0]});
  });
}

template <class xpu, RuleOf rule_of>
void Forward(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const std::vector<TBlob>& inputs,
             const std::vector<OpReqType>&, const std::vector<TBlob>& outputs) {
  kernels::pool_regions(*ctx.get_stream<xpu>(), {rule_of(*attrs.typed),
                                                 tensor_of(inputs[0]),
                                                 tensor_of(inputs[1]),
                                                 {},
                                                 nullptr,
                                                 outputs[0].dptr_});
}

template <class xpu, RuleOf rule_of>
void Backward(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const std::vector<TBlob>& inputs,
              const std::vector<OpReqType>&, const std::vector<TBlob>& outputs) {
  kernels::pool_regions_backward(*ctx.get_stream<xpu>(), {rule_of(*attrs.typed),
                                                          tensor_of(inputs[1]),
                                                          tensor_of(inputs[2]),
                                                          {},
                                                          inputs[0].dptr_,
                                                          outputs[0].dptr_});
}

OPREGISTRY_LOWERED_SCHEMA(mxnet, ROIPooling).with(forward_schema<pool_rule>);
OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_ROIAlign).with(forward_schema<align_rule>);
OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_RROIAlign).with(forward_schema<rotated_rule>);
OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_PSROIPooling).with(forward_schema<position_rule>);

OPREGISTRY_GRADIENT_SCHEMA(mxnet, _backward_ROIPooling, ROIPooling)
    .with(backward_schema<pool_rule>);
OPREGISTRY_GRADIENT_SCHEMA(mxnet, _backward_ROIAlign, _contrib_ROIAlign)
    .with(backward_schema<align_rule>);
OPREGISTRY_GRADIENT_SCHEMA(mxnet, _backward_RROIAlign, _contrib_RROIAlign)
    .with(backward_schema<rotated_rule>);
OPREGISTRY_GRADIENT_SCHEMA(mxnet, _backward__contrib_PSROIPooling, _contrib_PSROIPooling)
    .with(backward_schema<position_rule>);

#define REGISTER_POOL(xpu, forward, backward, rule_of)                         \
  NNVM_REGISTER_OP(forward)                                                    \
      .set_attr<FCompute>("FCompute<" #xpu ">", Forward<xpu, rule_of>)         \
      .set_attr<nnvm::FGradient>("FGradient", backward_through(#backward, 1)); \
  NNVM_REGISTER_OP(backward).set_attr<FCompute>("FCompute<" #xpu ">", Backward<xpu, rule_of>)

#define REGISTER_POOLS(xpu)                                                  \
  REGISTER_POOL(xpu, ROIPooling, _backward_ROIPooling, pool_rule);           \
  REGISTER_POOL(xpu, _contrib_ROIAlign, _backward_ROIAlign, align_rule);     \
  REGISTER_POOL(xpu, _contrib_RROIAlign, _backward_RROIAlign, rotated_rule); \
  REGISTER_POOL(xpu, _contrib_PSROIPooling, _backward__contrib_PSROIPooling, position_rule)

REGISTER_POOLS(cpu);
#if OPREGISTRY_WITH_CUDA
REGISTER_POOLS(gpu);
#endif
#undef REGISTER_POOL
#undef REGISTER_POOLS

}  // namespace
}  // namespace mxnet::op::regions_adapter
