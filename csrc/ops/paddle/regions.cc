#include "kernels/regions/regions.h"

#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi::regions_adapter {
namespace {

using namespace opregistry;
using kernels::RegionRule;
using Counts = optional<DenseTensor>;

RegionRule align_rule(int height, int width, float scale, int sampling_ratio, bool aligned) {
  RegionRule rule = {RegionRule::Align, height, width, scale, sampling_ratio, aligned};
  rule.inverted = RegionRule::Mirrored;
  rule.empty_is_nan = true;
  return rule;
}

RegionRule position_rule(int height, int width, float scale) {
  RegionRule rule = {RegionRule::Average, height, width, scale};
  rule.cells_down = height;
  rule.cells_across = width;
  return rule;
}

Dims output_shape(RegionRule::Method method, const Shapes& inputs, const Attributes& attributes) {
  const int height = attributes.get<int>("pooled_height"),
            width = attributes.get<int>("pooled_width");
  const float scale = attributes.get<float>("spatial_scale");
  const RegionRule rule =
      method == RegionRule::Average
          ? position_rule(height, width, scale)
          : RegionRule{method, height, width, scale, attributes.get<int>("sampling_ratio", 0)};
  const Dims pooled =
      kernels::pooled_shape(rule, *inputs[0], *inputs[1], kernels::BatchColumn::Never);
  const Dim images = inputs[0]->front();
  OPREGISTRY_CHECK(may_equal(inputs[2] ? element_count(*inputs[2]) : 1, images),
                   "boxes_num must have a count for each of the ", images, " images");
  OPREGISTRY_CHECK(
      method != RegionRule::Average || may_equal(pooled[1], attributes.get<int>("output_channels")),
      "x is ", *inputs[0], ", which makes ", pooled[1], " channels and not output_channels");
  return pooled;
}

void common_schema(Schema& schema) {
  schema.input("x")
      .input(Port("boxes").of(float_dtypes()))
      .input(Port("boxes_num").of({DType::Int32, DType::Int64}).optional());
}

template <RegionRule::Method kMethod>
void forward_schema(Schema& schema) {
  schema.with(common_schema).output("out");
  if (kMethod == RegionRule::Max) schema.output(Port("arg_max").of({DType::Int64}));
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    return Shapes(kMethod == RegionRule::Max ? 2 : 1, output_shape(kMethod, inputs, attributes));
  });
}

template <RegionRule::Method kMethod>
void gradient_schema(Schema& schema) {
  schema.with(common_schema).with(kernels::describe_pooling_gradient);
  if (kMethod == RegionRule::Max) schema.input(Port("arg_max").of({DType::Int64}));
  schema.input("out_grad").output("x_grad");
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    return kernels::map_gradient_shapes(*inputs[0], output_shape(kMethod, inputs, attributes),
                                        {inputs.begin() + 3, inputs.end()});
  });
}

kernels::RegionCall describe(const RegionRule& rule, const DenseTensor& x, const DenseTensor& boxes,
                             const Counts& boxes_num, const void* out_grad, DenseTensor* out,
                             const Tensor& arg_max = {}) {
  return {rule,   x, boxes, boxes_num.value_or(DenseTensor()), out_grad, out->allocate(x.dtype()),
          arg_max};
}

template <typename T, typename Context>
void RoiAlignKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& boxes,
                    const Counts& boxes_num, int height, int width, float scale, int sampling_ratio,
                    bool aligned, DenseTensor* out) {
  const RegionRule rule = align_rule(height, width, scale, sampling_ratio, aligned);
  kernels::pool_regions(dev_ctx, describe(rule, x, boxes, boxes_num, nullptr, out));
}

template <typename T, typename Context>
void RoiAlignGradKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& boxes,
                        const Counts& boxes_num, const DenseTensor& out_grad, int height, int width,
                        float scale, int sampling_ratio, bool aligned, DenseTensor* x_grad) {
  const RegionRule rule = align_rule(height, width, scale, sampling_ratio, aligned);
  kernels::pool_regions_backward(dev_ctx,
                                 describe(rule, x, boxes, boxes_num, out_grad.raw(), x_grad));
}

template <typename T, typename Context>
void RoiPoolKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& boxes,
                   const Counts& boxes_num, int height, int width, float scale, DenseTensor* out,
                   DenseTensor* arg_max) {
  dev_ctx.template Alloc<int64_t>(arg_max);
  kernels::pool_regions(dev_ctx, describe({RegionRule::Max, height, width, scale}, x, boxes,
                                          boxes_num, nullptr, out, *arg_max));
}

template <typename T, typename Context>
void RoiPoolGradKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& boxes,
                       const Counts& boxes_num, const DenseTensor& arg_max,
                       const DenseTensor& out_grad, int height, int width, float scale,
                       DenseTensor* x_grad) {
  kernels::pool_regions_backward(
      dev_ctx, describe({RegionRule::Max, height, width, scale}, x, boxes, boxes_num,
                        out_grad.raw(), x_grad, arg_max));
}

template <typename T, typename Context>
void PsroiPoolKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& boxes,
                     const Counts& boxes_num, int height, int width, int /*output_channels*/,
                     float scale, DenseTensor* out) {
  kernels::pool_regions(
      dev_ctx, describe(position_rule(height, width, scale), x, boxes, boxes_num, nullptr, out));
}

template <typename T, typename Context>
void PsroiPoolGradKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& boxes,
                         const Counts& boxes_num, const DenseTensor& out_grad, int height,
                         int width, int /*output_channels*/, float scale, DenseTensor* x_grad) {
  kernels::pool_regions_backward(dev_ctx, describe(position_rule(height, width, scale), x, boxes,
                                                   boxes_num, out_grad.raw(), x_grad));
}

OPREGISTRY_LOWERED_SCHEMA(paddle, roi_align).with(forward_schema<RegionRule::Align>);
OPREGISTRY_LOWERED_SCHEMA(paddle, roi_pool).with(forward_schema<RegionRule::Max>);
OPREGISTRY_LOWERED_SCHEMA(paddle, psroi_pool).with(forward_schema<RegionRule::Average>);

OPREGISTRY_GRADIENT_SCHEMA(paddle, roi_align_grad, roi_align)
    .with(gradient_schema<RegionRule::Align>);
OPREGISTRY_GRADIENT_SCHEMA(paddle, roi_pool_grad, roi_pool).with(gradient_schema<RegionRule::Max>);
OPREGISTRY_GRADIENT_SCHEMA(paddle, psroi_pool_grad, psroi_pool)
    .with(gradient_schema<RegionRule::Average>);

OPREGISTRY_EXPORTED_AS(paddle, roi_align, "Paddle", "roi_align")
    .inputs({"boxes", "boxes_num", "x"});
OPREGISTRY_EXPORTED_AS(paddle, roi_pool, "Paddle", "roi_pool")
    .inputs({"boxes", "boxes_num", "x"})
    .outputs({"arg_max", "out"});
OPREGISTRY_EXPORTED_AS(paddle, psroi_pool, "Paddle", "psroi_pool")
    .inputs({"boxes", "boxes_num", "x"});

OPREGISTRY_GRADIENT(paddle, roi_align,
                    single_step("roi_align_grad", {"in:0", "in:1", "in:2", "gout:0"}, {"gin:0"}));
OPREGISTRY_GRADIENT(paddle, roi_pool,
                    single_step("roi_pool_grad", {"in:0", "in:1", "in:2", "out:1", "gout:0"},
                                {"gin:0"}));
OPREGISTRY_GRADIENT(paddle, psroi_pool,
                    single_step("psroi_pool_grad", {"in:0", "in:1", "in:2", "gout:0"}, {"gin:0"}));

#define REGISTER_POOL(backend, name, Name)                                                         \
  PD_REGISTER_KERNEL(name, backend, ALL_LAYOUT, Name##Kernel, float, double, float16, bfloat16) {} \
  PD_REGISTER_KERNEL(name##_grad, backend, ALL_LAYOUT, Name##GradKernel, float, double, float16,   \
                     bfloat16) {}

REGISTER_POOL(CPU, roi_align, RoiAlign)
REGISTER_POOL(CPU, roi_pool, RoiPool)
REGISTER_POOL(CPU, psroi_pool, PsroiPool)

#if OPREGISTRY_WITH_CUDA
REGISTER_POOL(GPU, roi_align, RoiAlign)
REGISTER_POOL(GPU, roi_pool, RoiPool)
REGISTER_POOL(GPU, psroi_pool, PsroiPool)
#endif
#undef REGISTER_POOL

}  // namespace
}  // namespace phi::regions_adapter
