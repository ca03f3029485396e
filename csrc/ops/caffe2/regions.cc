#include "kernels/regions/regions.h"

#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "ops/lowerings.h"

namespace caffe2::regions_adapter {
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

OPREGISTRY_LOWERED_SCHEMA(caffe2, RoIAlign).with(forward_schema<align_rule>);
OPREGISTRY_LOWERED_SCHEMA(caffe2, RoIAlignRotated).with(forward_schema<rotated_rule>);

OPREGISTRY_LOWERED_SCHEMA(caffe2, RoIPool)
    .with(forward_schema<pool_rule>)
    .output(Port("argmaxes").of({DType::Int32}).optional());

OPREGISTRY_LOWERED_SCHEMA(caffe2, RoIPoolF)
    .with(forward_schema<pool_rule>)
    .output(Port("argmaxes").of({DType::Int32}));

OPREGISTRY_LOWERED_SCHEMA(caffe2, PSRoIPool)
    .with(forward_schema<position_rule>)
    .output(Port("argmaxes").of({DType::Int32}));

OPREGISTRY_GRADIENT_SCHEMA(caffe2, RoIAlignGradient, RoIAlign)
    .with(gradient_schema<align_rule, false>);
OPREGISTRY_GRADIENT_SCHEMA(caffe2, RoIAlignRotatedGradient, RoIAlignRotated)
    .with(gradient_schema<rotated_rule, false>);
OPREGISTRY_GRADIENT_SCHEMA(caffe2, RoIPoolGradient, RoIPool).with(gradient_schema<pool_rule, true>);
OPREGISTRY_GRADIENT_SCHEMA(caffe2, RoIPoolFGradient, RoIPoolF)
    .with(gradient_schema<pool_rule, true>);
OPREGISTRY_GRADIENT_SCHEMA(caffe2, PSRoIPoolGradient, PSRoIPool)
    .with(gradient_schema<position_rule, true>);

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
#undef REGISTER_POOLS

}  // namespace
}  // namespace caffe2::regions_adapter
