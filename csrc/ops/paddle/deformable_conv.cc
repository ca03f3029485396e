#include "kernels/deformable_conv/deformable_conv.h"

#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi::deformable_conv_adapter {
namespace {

using namespace opregistry;
using Pair = std::vector<int>;

kernels::DeformableRule rule_of(const Pair& strides, const Pair& paddings, const Pair& dilations,
                                int deformable_groups, int groups) {
  return {kernels::axis_pair("strides", strides, 1), kernels::axis_pair("paddings", paddings, 0),
          kernels::axis_pair("dilations", dilations, 1), groups, deformable_groups};
}

void common_schema(Schema& schema) {
  schema.input("x").input("offset").input("filter").input(Port("mask").optional());
}

Shapes forward_shapes(const Shapes& inputs, const Attributes& attributes) {
  const auto rule =
      rule_of(attributes.get<Pair>("strides"), attributes.get<Pair>("paddings"),
              attributes.get<Pair>("dilations"), attributes.get<int>("deformable_groups"),
              attributes.get<int>("groups"));
  return {kernels::deformable_shape(rule,
                                    {inputs[0], inputs[1], inputs[3], inputs[2], std::nullopt},
                                    inputs.size() > 4 ? inputs[4] : std::nullopt)};
}

Shapes gradient_shapes(const Shapes& inputs, const Attributes& attributes) {
  forward_shapes(inputs, attributes);
  return {inputs.begin(), inputs.begin() + 4};
}

template <typename T, typename Context>
void DeformableConvKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& offset,
                          const DenseTensor& filter, const optional<DenseTensor>& mask,
                          const Pair& strides, const Pair& paddings, const Pair& dilations,
                          int deformable_groups, int groups, int /*im2col_step*/,
                          DenseTensor* out) {
  kernels::deformable_conv(dev_ctx,
                           {rule_of(strides, paddings, dilations, deformable_groups, groups),
                            {x, offset, mask.value_or(DenseTensor()), filter, {}}},
                           dev_ctx.template Alloc<T>(out));
}

template <typename T, typename Context>
void DeformableConvGradKernel(const Context& dev_ctx, const DenseTensor& x,
                              const DenseTensor& offset, const DenseTensor& filter,
                              const optional<DenseTensor>& mask, const DenseTensor& out_grad,
                              const Pair& strides, const Pair& paddings, const Pair& dilations,
                              int deformable_groups, int groups, int /*im2col_step*/,
                              DenseTensor* x_grad, DenseTensor* offset_grad,
                              DenseTensor* filter_grad, DenseTensor* mask_grad) {
  const auto memory = [&](DenseTensor* out) {
    return out ? dev_ctx.template Alloc<T>(out) : nullptr;
  };
  kernels::deformable_conv_backward(
      dev_ctx,
      {rule_of(strides, paddings, dilations, deformable_groups, groups),
       {x, offset, mask.value_or(DenseTensor()), filter, {}}},
      out_grad.raw(),
      {memory(x_grad), memory(offset_grad), memory(mask_grad), memory(filter_grad), nullptr});
}

OPREGISTRY_LOWERED_SCHEMA(paddle, deformable_conv)
    .with(common_schema)
    .output("out")
    .shapes(forward_shapes);

OPREGISTRY_GRADIENT_SCHEMA(paddle, deformable_conv_grad, deformable_conv)
    .with(common_schema)
    .input("out_grad")
    .output("x_grad")
    .output("offset_grad")
    .output("filter_grad")
    .output(Port("mask_grad").optional())
    .shapes(gradient_shapes)
    .with(kernels::describe_deformable_gradient);

OPREGISTRY_EXPORTED_AS(paddle, deformable_conv, "Paddle", "deformable_conv")
    .inputs({"filter", "x", "mask", "offset"});
OPREGISTRY_EXPORTED_AS(paddle, deformable_conv, "Paddle", "deformable_conv_v1")
    .inputs({"filter", "x", "offset"});

OPREGISTRY_GRADIENT(paddle, deformable_conv,
                    single_step("deformable_conv_grad", {"in:0", "in:1", "in:2", "in:3", "gout:0"},
                                {"gin:0", "gin:1", "gin:2", "gin:3"}));

PD_REGISTER_KERNEL(deformable_conv, CPU, ALL_LAYOUT, DeformableConvKernel, float, double, float16,
                   bfloat16) {}
PD_REGISTER_KERNEL(deformable_conv_grad, CPU, ALL_LAYOUT, DeformableConvGradKernel, float, double,
                   float16, bfloat16) {}

#if OPREGISTRY_WITH_CUDA
PD_REGISTER_KERNEL(deformable_conv, GPU, ALL_LAYOUT, DeformableConvKernel, float, double, float16,
                   bfloat16) {}
PD_REGISTER_KERNEL(deformable_conv_grad, GPU, ALL_LAYOUT, DeformableConvGradKernel, float, double,
                   float16, bfloat16) {}
#endif

}  // namespace
}  // namespace phi::deformable_conv_adapter
