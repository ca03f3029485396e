// Sums a power of each row of a matrix, written as a Paddle custom operator.
#include "paddle/extension.h"

std::vector<paddle::Tensor> RowPower(const paddle::Tensor& x, float exponent) {
  PD_CHECK(x.is_cpu() && x.shape().size() == 2, "x must be a matrix on the CPU.");
  const int64_t width = x.shape()[1];
  paddle::Tensor out = paddle::full({x.shape()[0]}, 0, x.dtype(), x.place());
  PD_DISPATCH_FLOATING_TYPES(x.dtype(), "row_power", ([&] {
                               for (int64_t i = 0; i < x.numel(); ++i)
                                 out.data<data_t>()[i / width] +=
                                     std::pow(x.data<data_t>()[i], exponent);
                             }));
  return {out};
}

std::vector<paddle::Tensor> RowPowerGrad(const paddle::Tensor& x, const paddle::Tensor& out_grad,
                                         float exponent) {
  const int64_t width = x.shape()[1];
  paddle::Tensor x_grad = paddle::empty_like(x);
  PD_DISPATCH_FLOATING_TYPES(x.dtype(), "row_power_grad", ([&] {
                               for (int64_t i = 0; i < x.numel(); ++i) {
                                 x_grad.data<data_t>()[i] =
                                     out_grad.data<data_t>()[i / width] * exponent *
                                     std::pow(x.data<data_t>()[i], exponent - 1);
                               }
                             }));
  return {x_grad};
}

std::vector<std::vector<int64_t>> RowPowerShape(const std::vector<int64_t>& x) {
  return {{x.at(0)}};
}

PD_BUILD_OP(row_power)
    .Inputs({"X"})
    .Outputs({"Out"})
    .Attrs({"exponent: float"})
    .SetKernelFn(PD_KERNEL(RowPower))
    .SetInferShapeFn(PD_INFER_SHAPE(RowPowerShape));

PD_BUILD_GRAD_OP(row_power)
    .Inputs({"X", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .Attrs({"exponent: float"})
    .SetKernelFn(PD_KERNEL(RowPowerGrad));
