#include "kernels/regions/regions.h"

#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"

namespace caffe2 {
namespace {

namespace kernels = opregistry::kernels;
using kernels::BatchColumn;
using kernels::RegionRule;
using opregistry::Attributes, opregistry::Dims, opregistry::DType, opregistry::float_dtypes;
using opregistry::Port, opregistry::Schema, opregistry::Shapes;
using RuleOf = RegionRule (*)(const Attributes&);

RegionRule pool_rule(const Attributes& attributes) {
  return {RegionRule::Max, attributes.get<int>("pooled_h"), attributes.get<int>("pooled_w"),
          attributes.get<float>("spatial_scale")};
}

RegionRule align_rule(const Attributes& attributes) {
  RegionRule rule = pool_rule(attributes);
  rule.method = RegionRule::Align;
  rule.sampling_ratio = attributes.get<int>("sampling_ratio");
  rule.aligned = attributes.get<bool>("aligned");
  rule.empty_is_nan = true;
  rule.channels_last = attributes.get<std::string>("order") == "NHWC";
  return rule;
}

RegionRule rotated_rule(const Attributes& attributes) {
  RegionRule rule = align_rule(attributes);
  rule.boxes = RegionRule::Degrees;
  return rule;
}

RegionRule position_rule(const Attributes& attributes) {
  const int size = attributes.get<int>("group_size");
  RegionRule rule = {RegionRule::Average, size, size, attributes.get<float>("spatial_scale")};
  rule.cells_down = rule.cells_across = size;
  rule.channels = attributes.get<int>("output_dim");
  OPREGISTRY_CHECK(rule.channels > 0, "output_dim must be positive, got ", rule.channels);
  return rule;
}

Dims output_shape(const RegionRule& rule, const Shapes& inputs) {
  const auto column =
      rule.method == RegionRule::Align ? BatchColumn::Optional : BatchColumn::Always;
  return kernels::pooled_shape(rule, *inputs[0], *inputs[1], column);
}

template <RuleOf rule_of>
void forward_schema(Schema& schema) {
  schema.input("X").input(Port("RoIs").of(float_dtypes())).output("Y").for_dtypes(float_dtypes());
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    const RegionRule rule = rule_of(attributes);
    const Dims pooled = output_shape(rule, inputs);
    if (rule.method == RegionRule::Align) return Shapes{pooled};
    return Shapes{pooled,
                  attributes.get<bool>("is_test", false) ? std::nullopt : std::optional(pooled)};
  });
}

template <RuleOf rule_of, bool kTakesArgmaxes>
void gradient_schema(Schema& schema) {
  schema.input("X").input(Port("RoIs").of(float_dtypes()));
  if (kTakesArgmaxes) schema.input(Port("argmaxes").of({DType::Int32}).optional());
  schema.input("dY").output("dX").for_dtypes(float_dtypes());
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    return kernels::map_gradient_shapes(*inputs[0], output_shape(rule_of(attributes), inputs),
                                        {inputs.begin() + 2, inputs.end()});
  });
  schema.with(kernels::describe_pooling_gradient);
}

void pool_attributes(Schema& schema) {
  schema.attribute("spatial_scale", 1.0).attribute("pooled_h", 1).attribute("pooled_w", 1);
}

void align_attributes(Schema& schema) {
  schema.with(pool_attributes)
      .attribute("sampling_ratio", -1)
      .attribute("aligned", false)
      .attribute("order", "NCHW", {"NCHW", "NHWC"});
}

void max_attributes(Schema& schema) {
  schema.with(pool_attributes).attribute("is_test", false).attribute("order", "NCHW", {"NCHW"});
}

void position_attributes(Schema& schema) {
  schema.attribute("spatial_scale", 1.0).attribute("group_size", 1).attribute("output_dim", 1);
}

template <class Context, RuleOf rule_of>
class PoolOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(PoolOp);

  bool RunOnDevice() override {
    kernels::RegionCall call = {
        rule_of(this->debug_def().arguments()), Input(0), Input(1), {}, nullptr,
        Output(0)->allocate(Input(0).dtype())};
    if (OutputSize() > 1) {
      Output(1)->allocate(DType::Int32);
      call.chosen = *Output(1);
    }
    kernels::pool_regions(context_, call);
    return true;
  }
};

template <class Context, RuleOf rule_of>
class PoolGradientOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(PoolGradientOp);

  bool RunOnDevice() override {
    kernels::RegionCall call = {rule_of(this->debug_def().arguments()),
                                Input(0),
                                Input(1),
                                {},
                                Input(InputSize() - 1).raw(),
                                Output(0)->allocate(Input(0).dtype())};
    if (InputSize() > 3) call.chosen = Input(2);
    kernels::pool_regions_backward(context_, call);
    return true;
  }
};

class GetPoolGradient : public GradientMakerBase {
  using GradientMakerBase::GradientMakerBase;

  vector<OperatorDef> GetGradientDefs() override {
    vector<string> inputs = {I(0), I(1), GO(0)};
    if (g_output_.size() > 1) inputs.insert(inputs.begin() + 2, O(1));
    return SingleGradientDef(Def().type() + "Gradient", "", inputs, {GI(0)});
  }
};

OPREGISTRY_SCHEMA(caffe2, RoIAlign)
    .with(forward_schema<align_rule>)
    .with(align_attributes)
    .quirk(
        "Without `aligned` there is no half-pixel shift, and a box is at least 1 by 1. With it and "
        "adaptive sampling, a box of zero width or height gives NaN. Four columns mean image 0.")
    .equivalents("RoiAlign", "torchvision.ops.roi_align");

OPREGISTRY_SCHEMA(caffe2, RoIAlignRotated)
    .with(forward_schema<rotated_rule>)
    .with(align_attributes)
    .quirk("RoIAlign on boxes of centre x, centre y, width, height and degrees anticlockwise.")
    .equivalents("Gather, Mul, ReduceSum", "detectron2.layers.roi_align_rotated");

OPREGISTRY_SCHEMA(caffe2, RoIPool)
    .with(forward_schema<pool_rule>)
    .output(Port("argmaxes").of({DType::Int32}).optional())
    .with(max_attributes)
    .quirk(
        "Corners are rounded half away from zero, and both belong to the box. A bin outside the "
        "map is 0, with an argmax of -1. is_test leaves the argmaxes out.")
    .equivalents("MaxRoiPool", "torchvision.ops.roi_pool");

OPREGISTRY_SCHEMA(caffe2, RoIPoolF)
    .with(forward_schema<pool_rule>)
    .output(Port("argmaxes").of({DType::Int32}))
    .with(pool_attributes)
    .quirk("Detectron's copy of RoIPool, which always gives the argmaxes.")
    .equivalents("MaxRoiPool", "torchvision.ops.roi_pool");

OPREGISTRY_SCHEMA(caffe2, PSRoIPool)
    .with(forward_schema<position_rule>)
    .output(Port("argmaxes").of({DType::Int32}))
    .with(position_attributes)
    .quirk(
        "Corners are rounded before they are scaled, and the far ones grow by 1, which torchvision "
        "does not do. Despite its name, the second output is each bin's input channel.")
    .equivalents("MatMul, Mul, ReduceSum", "torchvision.ops.ps_roi_pool");

OPREGISTRY_SCHEMA(caffe2, RoIAlignGradient)
    .with(gradient_schema<align_rule, false>)
    .with(align_attributes);
OPREGISTRY_SCHEMA(caffe2, RoIAlignRotatedGradient)
    .with(gradient_schema<rotated_rule, false>)
    .with(align_attributes);
OPREGISTRY_SCHEMA(caffe2, RoIPoolGradient)
    .with(gradient_schema<pool_rule, true>)
    .with(max_attributes);
OPREGISTRY_SCHEMA(caffe2, RoIPoolFGradient)
    .with(gradient_schema<pool_rule, true>)
    .with(pool_attributes);
OPREGISTRY_SCHEMA(caffe2, PSRoIPoolGradient)
    .with(gradient_schema<position_rule, true>)
    .with(position_attributes);

REGISTER_GRADIENT(RoIAlign, GetPoolGradient);
REGISTER_GRADIENT(RoIAlignRotated, GetPoolGradient);
REGISTER_GRADIENT(RoIPool, GetPoolGradient);
REGISTER_GRADIENT(RoIPoolF, GetPoolGradient);
REGISTER_GRADIENT(PSRoIPool, GetPoolGradient);

#define REGISTER_POOLS(REGISTER, Context)                                   \
  REGISTER(RoIAlign, PoolOp<Context, align_rule>);                          \
  REGISTER(RoIAlignRotated, PoolOp<Context, rotated_rule>);                 \
  REGISTER(RoIPool, PoolOp<Context, pool_rule>);                            \
  REGISTER(RoIPoolF, PoolOp<Context, pool_rule>);                           \
  REGISTER(PSRoIPool, PoolOp<Context, position_rule>);                      \
  REGISTER(RoIAlignGradient, PoolGradientOp<Context, align_rule>);          \
  REGISTER(RoIAlignRotatedGradient, PoolGradientOp<Context, rotated_rule>); \
  REGISTER(RoIPoolGradient, PoolGradientOp<Context, pool_rule>);            \
  REGISTER(RoIPoolFGradient, PoolGradientOp<Context, pool_rule>);           \
  REGISTER(PSRoIPoolGradient, PoolGradientOp<Context, position_rule>)

REGISTER_POOLS(REGISTER_CPU_OPERATOR, CPUContext);
#if OPREGISTRY_WITH_CUDA
REGISTER_POOLS(REGISTER_CUDA_OPERATOR, CUDAContext);
#endif

}  // namespace
}  // namespace caffe2
