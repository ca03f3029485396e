#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "kernels/deformable_conv/deformable_conv.h"
#include "ops/lowerings.h"

namespace caffe2::deform_conv_adapter {
namespace {

namespace kernels = opregistry::kernels;
using kernels::DeformableRule;
using opregistry::Attributes, opregistry::Port, opregistry::Shapes;

constexpr int kUnset = -1;

// Each of kernel, stride, dilation and pad has three spellings: a list, a number, and one for each
// side. As in Caffe2 the list comes first, and `stride_h` without `stride_w` says nothing.
vector<int> spelled(const Attributes& attributes, const string& name, const string& sides) {
  auto values = attributes.get<vector<int>>(name + 's');
  vector<int> each;
  for (char side : sides) each.push_back(attributes.get<int>(name + '_' + side));
  if (const int all = attributes.get<int>(name); all != kUnset) values.resize(sides.size(), all);
  else if (!std::count(each.begin(), each.end(), kUnset))
    values.insert(values.end(), each.begin(), each.end());
  OPREGISTRY_CHECK(values.empty() || values.size() == sides.size(), name, "s must have ",
                   sides.size(), " entries, got ", values);
  return values;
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

OPREGISTRY_LOWERED_SCHEMA(caffe2, DeformConv)
    .input("X")
    .input("offset")
    .input("filter")
    .input(Port("bias").optional())
    .output("Y")
    .for_dtypes(opregistry::float_dtypes())
    .shapes([](const Shapes& inputs, const Attributes& attributes) {
      return Shapes{output_shape(inputs, attributes, false)};
    });

OPREGISTRY_GRADIENT_SCHEMA(caffe2, DeformConvGradient, DeformConv)
    .input("X")
    .input("offset")
    .input("filter")
    .input("dY")
    .output("doffset")
    .output("dfilter")
    .output(Port("dbias_or_dX").optional())
    .output(Port("dX").optional())
    .for_dtypes(opregistry::float_dtypes())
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
}  // namespace caffe2::deform_conv_adapter
