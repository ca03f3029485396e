#include "kernels/p_norm/p_norm.h"

#include <cmath>

#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi::p_norm_adapter {
namespace {

using namespace opregistry;

Dims norm_shape(const Dims& x, const Attributes& attributes) {
  const int rank = static_cast<int>(x.size()), axis = attributes.get<int>("axis");
  const bool whole = attributes.get<bool>("asvector"), keep = attributes.get<bool>("keepdim");
  OPREGISTRY_CHECK(!std::isnan(attributes.get<double>("porder")), "porder is NaN");
  OPREGISTRY_CHECK(whole || (axis >= -std::max(rank, 1) && axis < std::max(rank, 1)), "axis ", axis,
                   " is out of range for ", x);
  Dims shape;
  for (int i = 0; i < rank; ++i) {
    if (!whole && i != (axis + rank) % rank) shape.push_back(x[i]);
    else if (keep) shape.push_back(1);
  }
  return shape;
}

Shapes forward_shapes(const Shapes& inputs, const Attributes& attributes) {
  return {norm_shape(*inputs[0], attributes)};
}

Shapes backward_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims expected = norm_shape(*inputs[0], attributes);
  const Dim count = element_count(*inputs[1]);
  OPREGISTRY_CHECK(may_equal(count, 1) || may_equal(count, element_count(expected)), "out is ",
                   *inputs[1], " but the norm of ", *inputs[0], " is ", expected);
  OPREGISTRY_CHECK(may_equal(count, element_count(*inputs[2])), "out is ", *inputs[1],
                   " but out_grad is ", *inputs[2]);
  return {inputs[0]};
}

kernels::PNorm describe(const DenseTensor& x, double porder, int axis, bool whole, void* out) {
  kernels::PNorm p{x.dtype(), 1, x.numel(), 1, porder, x.raw(), out};
  if (whole || x.rank() == 0) return p;
  if (axis < 0) axis += x.rank();
  p.length = x.size(axis);
  for (int i = 0; i < axis; ++i) p.outer *= x.size(i);
  for (int i = axis + 1; i < x.rank(); ++i) p.inner *= x.size(i);
  return p;
}

template <typename T, typename Context>
void PNormKernel(const Context& dev_ctx, const DenseTensor& x, double porder, int axis,
                 float /*epsilon*/, bool /*keepdim*/, bool asvector, DenseTensor* out) {
  T* norm = dev_ctx.template Alloc<T>(out);
  kernels::p_norm_forward(dev_ctx, describe(x, porder, axis, asvector, norm));
}

template <typename T, typename Context>
void PNormGradKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& out,
                     const DenseTensor& out_grad, double porder, int axis, float /*epsilon*/,
                     bool /*keepdim*/, bool /*asvector*/, DenseTensor* x_grad) {
  auto p = describe(x, porder, axis, out.numel() == 1, dev_ctx.template Alloc<T>(x_grad));
  p.norm = out.raw();
  p.norm_grad = out_grad.raw();
  kernels::p_norm_backward(dev_ctx, p);
}

OPREGISTRY_LOWERED_SCHEMA(paddle, p_norm).input("x").output("out").shapes(forward_shapes);

OPREGISTRY_LOWERED_SCHEMA(paddle, p_norm_grad)
    .input("x")
    .input("out")
    .input("out_grad")
    .output("x_grad")
    .shapes(backward_shapes);

OPREGISTRY_EXPORTED_AS(paddle, p_norm, "Paddle", "p_norm");

OPREGISTRY_GRADIENT(paddle, p_norm,
                    single_step("p_norm_grad", {"in:0", "out:0", "gout:0"}, {"gin:0"}));

PD_REGISTER_KERNEL(p_norm, CPU, ALL_LAYOUT, PNormKernel, float, double, float16, bfloat16) {}
PD_REGISTER_KERNEL(p_norm_grad, CPU, ALL_LAYOUT, PNormGradKernel, float, double, float16,
                   bfloat16) {}

#if OPREGISTRY_WITH_CUDA
PD_REGISTER_KERNEL(p_norm, GPU, ALL_LAYOUT, PNormKernel, float, double, float16, bfloat16) {}
PD_REGISTER_KERNEL(p_norm_grad, GPU, ALL_LAYOUT, PNormGradKernel, float, double, float16,
                   bfloat16) {}
#endif

}  // namespace
}  // namespace phi::p_norm_adapter
