// Custom operators that use the tensor API, lists of tensors and an in-place map.
#include "paddle/extension.h"

using paddle::Tensor;
using Tensors = std::vector<Tensor>;

Tensors Assorted(const Tensor& x) {
  namespace api = paddle::experimental;
  const auto [sorted, order] = api::argsort(x, 1, true);
  const Tensor best = api::argmax(x, 1);
  return {sorted,
          order,
          best,
          api::gather(x, best, 1),
          api::masked_select(x, api::greater_than(x, paddle::zeros_like(x))),
          api::sigmoid(x) - api::max(x, {0}, true),
          api::cumsum(x, 0),
          api::sum(x.cast(paddle::DataType::INT32), {1}),
          api::transpose(api::reshape(x, {-1, 2}), {1, 0}),
          x.slice(1, 2)};
}

PD_BUILD_OP(assorted_api)
    .Inputs({"X"})
    .Outputs({paddle::Vec("Out")})
    .SetKernelFn(PD_KERNEL(Assorted));

// The rows of all the first tensors, times those of all the second.
Tensors Joined(const Tensors& a, const Tensors& b) {
  return {paddle::concat(a) * paddle::concat(b)};
}

Tensors JoinedGrad(const Tensors& a, const Tensors& b, const Tensor& upstream) {
  Tensors gradients;
  for (const auto& [own, other] : {std::pair(a, b), {b, a}}) {
    const Tensor whole = upstream * paddle::concat(other);
    int64_t row = 0;
    for (const Tensor& part : own) {
      gradients.push_back(whole.slice(row, row + part.shape()[0]));
      row += part.shape()[0];
    }
  }
  return gradients;
}

PD_BUILD_OP(joined)
    .Inputs({paddle::Vec("A"), paddle::Vec("B")})
    .Outputs({"Out"})
    .SetKernelFn(PD_KERNEL(Joined));
PD_BUILD_GRAD_OP(joined)
    .Inputs({paddle::Vec("A"), paddle::Vec("B"), paddle::Grad("Out")})
    .Outputs({paddle::Grad(paddle::Vec("A")), paddle::Grad(paddle::Vec("B"))})
    .SetKernelFn(PD_KERNEL(JoinedGrad));

void Doubled(Tensor& x) { x.copy_(x + x, x.place(), true); }

PD_BUILD_OP(doubled)
    .Inputs({"X"})
    .Outputs({"Out"})
    .SetInplaceMap({{"X", "Out"}})
    .SetKernelFn(PD_KERNEL(Doubled));
