#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "kernels/deformable_conv/deformable_conv.h"

namespace caffe2 {
namespace {

namespace kernels = opregistry::kernels;
using kernels::DeformableRule;
using opregistry::Attributes, opregistry::Port, opregistry::Schema, opregistry::Shapes;

constexpr int kUnset = -1;

// Each of kernel, stride, dilation and pad has three spellings: a number, one for each side, a
// list.
vector<int> spelled(const Attributes& attributes, const string& name, const string& sides) {
  if (const int all = attributes.get<int>(name); all != kUnset)
    return vector<int>(sides.size(), all);
  vector<int> each;
  for (char side : sides) each.push_back(attributes.get<int>(name + '_' + side));
  const size_t unset = std::count(each.begin(), each.end(), kUnset);
  if (unset == 0) return each;
  OPREGISTRY_CHECK(unset == each.size(), name, " is given for only some of ", sides);
  const auto list = attributes.get<vector<int>>(name + 's');
  OPREGISTRY_CHECK(list.empty() || list.size() == sides.size(), name, "s must have ", sides.size(),
                   " entries, got ", list);
  return list;
}

void attributes(Schema& schema) {
  for (const string name : {"kernel", "stride", "dilation", "pad"}) {
    schema.attribute(name, kUnset).attribute(name + 's', opregistry::Ints{});
    for (char side : string(name == "pad" ? "tlbr" : "hw"))
      schema.attribute(name + '_' + side, kUnset);
  }
  schema.attribute("group", 1)
      .attribute("deformable_group", 1)
      .attribute("order", "NCHW", {"NCHW"})
      .attribute("legacy_pad", 0)
      .attribute("no_gradient_to_input", false)
      .for_dtypes(opregistry::float_dtypes());
}

DeformableRule rule_of(const Attributes& attributes) {
  vector<int> pads = spelled(attributes, "pad", "tlbr");
  pads.resize(4);
  OPREGISTRY_CHECK(attributes.get<int>("legacy_pad") == 0, "legacy_pad is not supported");
  OPREGISTRY_CHECK(pads[0] == pads[2] && pads[1] == pads[3],
                   "pads must be the same on opposite sides, got ", pads);
  return {kernels::axis_pair("stride", spelled(attributes, "stride", "hw"), 1),
          {pads[0], pads[1]},
          kernels::axis_pair("dilation", spelled(attributes, "dilation", "hw"), 1),
          attributes.get<int>("group"),
          attributes.get<int>("deformable_group"),
          DeformableRule::Clamped};
}

opregistry::Dims output_shape(const Shapes& inputs, const Attributes& attributes,
                              bool is_gradient) {
  const std::optional<opregistry::Dims> none;
  const auto shape = kernels::deformable_shape(
      rule_of(attributes), {inputs[0], inputs[1], none, inputs[2], is_gradient ? none : inputs[3]},
      is_gradient ? inputs[3] : none);
  const vector<int> kernel = spelled(attributes, "kernel", "hw");
  const opregistry::Dims& filter = *inputs[2];
  OPREGISTRY_CHECK(
      kernel.empty() || (may_equal(filter[2], kernel[0]) && may_equal(filter[3], kernel[1])),
      "the filter is ", filter, " but the kernel is ", kernel);
  return shape;
}

Shapes gradient_shapes(const Shapes& inputs, const Attributes& attributes) {
  Shapes shapes = {inputs[1], inputs[2]};
  const opregistry::Dim filters = output_shape(inputs, attributes, true)[1];
  if (!attributes.get<bool>("no_bias")) shapes.push_back(opregistry::Dims{filters});
  if (!attributes.get<bool>("no_gradient_to_input")) shapes.push_back(inputs[0]);
  shapes.resize(4);
  return shapes;
}

template <class Context>
class DeformConvOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(DeformConvOp);

  bool RunOnDevice() override {
    const Tensor bias = InputSize() > 3 ? Input(3) : Tensor();
    kernels::deformable_conv(
        context_,
        {rule_of(this->debug_def().arguments()), {Input(0), Input(1), {}, Input(2), bias}},
        Output(0)->allocate(Input(0).dtype()));
    return true;
  }
};

template <class Context>
class DeformConvGradientOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(DeformConvGradientOp);

  bool RunOnDevice() override {
    const Attributes& attributes = this->debug_def().arguments();
    const auto output = [&](int index) { return Output(index)->allocate(Input(0).dtype()); };
    const bool no_bias = attributes.get<bool>("no_bias");
    kernels::deformable_conv_backward(
        context_, {rule_of(attributes), {Input(0), Input(1), {}, Input(2), {}}}, Input(3).raw(),
        {output(no_bias ? 2 : 3), output(0), nullptr, output(1), no_bias ? nullptr : output(2)});
    return true;
  }
};

class GetDeformConvGradient : public GradientMakerBase {
  using GradientMakerBase::GradientMakerBase;

  vector<OperatorDef> GetGradientDefs() override {
    return SingleGradientDef("DeformConvGradient", "", {I(0), I(1), I(2), GO(0)},
                             {GI(1), GI(2), GI(3), GI(0)});
  }
};

OPREGISTRY_SCHEMA(caffe2, DeformConv)
    .input("X")
    .input("offset")
    .input("filter")
    .input(Port("bias").optional())
    .output("Y")
    .with(attributes)
    .shapes([](const Shapes& inputs, const Attributes& attributes) {
      return Shapes{output_shape(inputs, attributes, false)};
    })
    .quirk(
        "A sample before the first row or column is 0, and one within a pixel past the last "
        "repeats "
        "it. torchvision fades to 0 on every side. An attribute of -1 is one that is not set.")
    .equivalents("Gather, Mul, MatMul", "torchvision.ops.deform_conv2d, except at the borders");

OPREGISTRY_SCHEMA(caffe2, DeformConvGradient)
    .input("X")
    .input("offset")
    .input("filter")
    .input("dY")
    .output("doffset")
    .output("dfilter")
    .output(Port("dbias_or_dX").optional())
    .output(Port("dX").optional())
    .with(attributes)
    .attribute("no_bias", false)
    .shapes(gradient_shapes)
    .with(kernels::describe_deformable_gradient);

REGISTER_GRADIENT(DeformConv, GetDeformConvGradient);
REGISTER_CPU_OPERATOR(DeformConv, DeformConvOp<CPUContext>);
REGISTER_CPU_OPERATOR(DeformConvGradient, DeformConvGradientOp<CPUContext>);

#if OPREGISTRY_WITH_CUDA
REGISTER_CUDA_OPERATOR(DeformConv, DeformConvOp<CUDAContext>);
REGISTER_CUDA_OPERATOR(DeformConvGradient, DeformConvGradientOp<CUDAContext>);
#endif

}  // namespace
}  // namespace caffe2
