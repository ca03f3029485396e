#include "kernels/pointwise_loss/pointwise_loss.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi::kldiv_loss_adapter {
namespace {

using namespace opregistry;

const Dims& common_shape(const Shapes& inputs) {
  OPREGISTRY_CHECK(may_equal(*inputs[0], *inputs[1]), "x is ", *inputs[0], " but label is ",
                   *inputs[1]);
  return *inputs[0];
}

Shapes forward_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims& shape = common_shape(inputs);
  return {attributes.get<std::string>("reduction") == "none" ? shape : Dims{}};
}

Shapes backward_shapes(const Shapes& inputs, const Attributes&) {
  const Dims& shape = common_shape(inputs);
  const Dim count = element_count(*inputs[2]);
  OPREGISTRY_CHECK(may_equal(count, 1) || may_equal(count, element_count(shape)), "out_grad is ",
                   *inputs[2], " but must have one element, or as many as x, which is ", shape);
  return {shape};
}

kernels::KlDiv describe(const DenseTensor& x, const DenseTensor& label,
                        const std::string& reduction, bool log_target, void* out) {
  double factor = 1;
  if (reduction == "mean") factor = 1.0 / x.numel();
  if (reduction == "batchmean" && x.rank() > 0) factor = 1.0 / x.size(0);
  if (x.numel() == 0) factor = NAN;
  return {{x.dtype(), x.numel(), x.raw(), label.raw(), out, reduction != "none", factor, {}},
          log_target};
}

template <typename T, typename Context>
void KLDivLossKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& label,
                     const std::string& reduction, bool log_target, DenseTensor* out) {
  T* loss = dev_ctx.template Alloc<T>(out);
  kernels::kl_div_forward(dev_ctx, describe(x, label, reduction, log_target, loss));
}

template <typename T, typename Context>
void KLDivLossGradKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& label,
                         const DenseTensor& out_grad, const std::string& reduction, bool log_target,
                         DenseTensor* x_grad) {
  auto loss = describe(x, label, reduction, log_target, dev_ctx.template Alloc<T>(x_grad));
  loss.out_grad = kernels::Operand(out_grad, x.shape());
  kernels::kl_div_backward(dev_ctx, loss);
}

OPREGISTRY_LOWERED_SCHEMA(paddle, kldiv_loss)
    .input("x")
    .input("label")
    .output("out")
    .shapes(forward_shapes);

OPREGISTRY_LOWERED_SCHEMA(paddle, kldiv_loss_grad)
    .input("x")
    .input("label")
    .input("out_grad")
    .output("x_grad")
    .shapes(backward_shapes);

OPREGISTRY_EXPORTED_AS(paddle, kldiv_loss, "Paddle", "kldiv_loss").inputs({"label", "x"});

OPREGISTRY_GRADIENT(paddle, kldiv_loss,
                    single_step("kldiv_loss_grad", {"in:0", "in:1", "gout:0"}, {"gin:0"}));

PD_REGISTER_KERNEL(kldiv_loss, CPU, ALL_LAYOUT, KLDivLossKernel, float, double, float16, bfloat16) {
}
PD_REGISTER_KERNEL(kldiv_loss_grad, CPU, ALL_LAYOUT, KLDivLossGradKernel, float, double, float16,
                   bfloat16) {}

#if OPREGISTRY_WITH_CUDA
PD_REGISTER_KERNEL(kldiv_loss, GPU, ALL_LAYOUT, KLDivLossKernel, float, double, float16, bfloat16) {
}
PD_REGISTER_KERNEL(kldiv_loss_grad, GPU, ALL_LAYOUT, KLDivLossGradKernel, float, double, float16,
                   bfloat16) {}
#endif

}  // namespace
}  // namespace phi::kldiv_loss_adapter
