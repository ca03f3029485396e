#include "kernels/regions/regions.h"

#include "ops/mxnet/adapter.h"

namespace mxnet::op {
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

void pool_attributes(Schema& schema) {
  schema.required_attribute("pooled_size", AttributeType::Ints)
      .required_attribute("spatial_scale", AttributeType::Float);
}

void align_attributes(Schema& schema) {
  schema.with(pool_attributes)
      .attribute("sample_ratio", -1)
      .attribute("position_sensitive", false)
      .attribute("aligned", false);
}

void rotated_attributes(Schema& schema) {
  schema.with(pool_attributes).attribute("sampling_ratio", -1);
}

void position_attributes(Schema& schema) {
  schema.required_attribute("spatial_scale", AttributeType::Float)
      .required_attribute("output_dim", AttributeType::Int)
      .required_attribute("pooled_size", AttributeType::Int)
      .attribute("group_size", 0);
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

OPREGISTRY_SCHEMA(mxnet, ROIPooling)
    .with(forward_schema<pool_rule>)
    .with(pool_attributes)
    .quirk(
        "Corners are rounded half away from zero, and both belong to the box. A bin outside the "
        "map "
        "is 0, and so is a box whose batch index is outside the batch.")
    .equivalents("MaxRoiPool", "torchvision.ops.roi_pool");

OPREGISTRY_SCHEMA(mxnet, _contrib_ROIAlign)
    .with(forward_schema<align_rule>)
    .with(align_attributes)
    .quirk(
        "Without `aligned` there is no half-pixel shift, and a box is at least 1 by 1. A negative "
        "batch index gives zeros, as on MXNet's GPU; its CPU left that box's output unwritten.")
    .equivalents("RoiAlign", "torchvision.ops.roi_align, ps_roi_align");

OPREGISTRY_SCHEMA(mxnet, _contrib_RROIAlign)
    .with(forward_schema<rotated_rule>)
    .with(rotated_attributes)
    .quirk(
        "A box is a batch index, centre x, centre y, width, height and degrees anticlockwise. "
        "MXNet "
        "had no gradient for it; here the data has one.")
    .equivalents("Gather, Mul, ReduceSum", "detectron2.layers.roi_align_rotated");

OPREGISTRY_SCHEMA(mxnet, _contrib_PSROIPooling)
    .with(forward_schema<position_rule>)
    .with(position_attributes)
    .quirk(
        "Corners are rounded before they are scaled, and the far ones grow by 1, which torchvision "
        "does not do. A group_size of 0 means pooled_size.")
    .equivalents("MatMul, Mul, ReduceSum", "torchvision.ops.ps_roi_pool");

OPREGISTRY_SCHEMA(mxnet, _backward_ROIPooling)
    .with(backward_schema<pool_rule>)
    .with(pool_attributes);
OPREGISTRY_SCHEMA(mxnet, _backward_ROIAlign)
    .with(backward_schema<align_rule>)
    .with(align_attributes);
OPREGISTRY_SCHEMA(mxnet, _backward_RROIAlign)
    .with(backward_schema<rotated_rule>)
    .with(rotated_attributes);
OPREGISTRY_SCHEMA(mxnet, _backward__contrib_PSROIPooling)
    .with(backward_schema<position_rule>)
    .with(position_attributes);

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

}  // namespace
}  // namespace mxnet::op
