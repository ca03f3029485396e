// The deformable convolution nodes of mmcv and mmdeploy.
#include "kernels/deformable_conv/deformable_conv.h"
#include "ops/lowerings.h"

namespace opregistry::mmcv_deform_conv_adapter {
namespace {

kernels::DeformableRule rule_of(const Attributes& attributes) {
  using List = std::vector<int>;
  List padding = attributes.get<List>("padding");
  if (padding.size() == 4) {
    OPREGISTRY_CHECK(padding[0] == padding[1] && padding[2] == padding[3],
                     "a padding of four entries must be [h, h, w, w], got ", padding);
    padding = {padding[0], padding[2]};
  }
  return {kernels::axis_pair("stride", attributes.get<List>("stride"), 1),
          kernels::axis_pair("padding", padding, 0),
          kernels::axis_pair("dilation", attributes.get<List>("dilation"), 1),
          attributes.get<int>("groups"), attributes.get<int>("deform_groups")};
}

// A gradient operator takes the forward inputs and then the output's gradient, and gives a gradient
// for each forward input.
template <bool kModulated, class Each>
kernels::DeformableOperands<Each> operands(const std::vector<Each>& list) {
  if (kModulated) return {list[0], list[1], list[2], list[3], list[4]};
  return {list[0], list[1], {}, list[2], {}};
}

template <bool kModulated, bool kBackward>
void declare(Schema& schema) {
  schema.input("input").input("offset");
  if (kModulated) schema.input("mask").input("weight").input(Port("bias").optional());
  else schema.input("weight");
  schema.for_dtypes(float_dtypes());
  if (kBackward) {
    for (Port port : schema.inputs) {
      port.name = "grad_" + port.name;
      schema.output(port);
    }
    schema.input("grad_output").with(kernels::describe_deformable_gradient);
  } else {
    schema.output("output");
  }
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    OPREGISTRY_CHECK(!attributes.get<bool>("bias", false), "attribute bias must be false");
    const Dims out = kernels::deformable_shape(rule_of(attributes), operands<kModulated>(inputs),
                                               kBackward ? inputs.back() : std::nullopt);
    return kBackward ? Shapes(inputs.begin(), inputs.end() - 1) : Shapes{out};
  });
}

template <class Where, bool kModulated>
void forward(const Where& where, Call& call) {
  kernels::deformable_conv(where, {rule_of(call.attributes), operands<kModulated>(call.inputs)},
                           call.outputs[0].allocate(call.dtype));
}

template <class Where, bool kModulated>
void backward(const Where& where, Call& call) {
  std::vector<void*> gradients;
  for (Tensor& output : call.outputs) gradients.push_back(output.allocate(call.dtype));
  kernels::deformable_conv_backward(where,
                                    {rule_of(call.attributes), operands<kModulated>(call.inputs)},
                                    call.inputs.back().raw(), operands<kModulated>(gradients));
}

OPREGISTRY_LOWERED_SCHEMA(mmcv, MMCVDeformConv2d).with(declare<false, false>);
OPREGISTRY_LOWERED_SCHEMA(mmcv, MMCVModulatedDeformConv2d).with(declare<true, false>);

OPREGISTRY_GRADIENT_SCHEMA(mmcv, deform_conv_backward, MMCVDeformConv2d).with(declare<false, true>);
OPREGISTRY_GRADIENT_SCHEMA(mmcv, modulated_deform_conv_backward, MMCVModulatedDeformConv2d)
    .with(declare<true, true>);

OPREGISTRY_GRADIENT(mmcv, MMCVDeformConv2d,
                    single_step("deform_conv_backward", {"in:0", "in:1", "in:2", "gout:0"},
                                {"gin:0", "gin:1", "gin:2"}));
OPREGISTRY_GRADIENT(mmcv, MMCVModulatedDeformConv2d,
                    single_step("modulated_deform_conv_backward",
                                {"in:0", "in:1", "in:2", "in:3", "in:4", "gout:0"},
                                {"gin:0", "gin:1", "gin:2", "gin:3", "gin:4"}));

#define REGISTER_CONVOLUTIONS(Where)                                        \
  OPREGISTRY_KERNEL(mmcv, MMCVDeformConv2d, forward<Where, false>);         \
  OPREGISTRY_KERNEL(mmcv, MMCVModulatedDeformConv2d, forward<Where, true>); \
  OPREGISTRY_KERNEL(mmcv, deform_conv_backward, backward<Where, false>);    \
  OPREGISTRY_KERNEL(mmcv, modulated_deform_conv_backward, backward<Where, true>)

REGISTER_CONVOLUTIONS(Cpu);
#if OPREGISTRY_WITH_CUDA
REGISTER_CONVOLUTIONS(Cuda);
#endif
#undef REGISTER_CONVOLUTIONS

}  // namespace
}  // namespace opregistry::mmcv_deform_conv_adapter
