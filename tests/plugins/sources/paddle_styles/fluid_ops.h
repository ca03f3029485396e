// Kernels of fluid operators, for both devices.
#pragma once

#include "paddle/fluid/framework/op_registry.h"
#include "paddle/fluid/operators/math/blas.h"
#include "paddle/fluid/platform/for_range.h"

namespace paddle::operators {

using framework::GradVarName;
using framework::Tensor;

// Out = gain * X W + Bias, where Bias is optional. Rows is the number of rows, as an integer.
template <class Context, class T>
struct ProjectKernel : framework::OpKernel<T> {
  void Compute(const framework::ExecutionContext& ctx) const override {
    Tensor *out = ctx.Output<Tensor>("Out"), *rows = ctx.Output<Tensor>("Rows");
    const auto& device = ctx.template device_context<Context>();
    out->mutable_data<T>(ctx.GetPlace());
    const Tensor* bias = ctx.Input<Tensor>("Bias");
    if (bias) framework::TensorCopy(*bias, ctx.GetPlace(), out);
    math::GetBlas<Context, T>(ctx).MatMul(*ctx.Input<Tensor>("X"), false, *ctx.Input<Tensor>("W"),
                                          false, ctx.Attr<float>("gain"), out, bias != nullptr);
    rows->mutable_data<int>(ctx.GetPlace());
    math::SetConstant<Context, int>()(device, rows, out->dims()[0]);
  }
};

template <class Context, class T>
struct ProjectGradKernel : framework::OpKernel<T> {
  void Compute(const framework::ExecutionContext& ctx) const override {
    const Tensor& upstream = *ctx.Input<Tensor>(GradVarName("Out"));
    Tensor *dx = ctx.Output<Tensor>(GradVarName("X")), *dw = ctx.Output<Tensor>(GradVarName("W"));
    dx->mutable_data<T>(ctx.GetPlace()), dw->mutable_data<T>(ctx.GetPlace());
    const auto blas = math::GetBlas<Context, T>(ctx);
    blas.MatMul(upstream, false, *ctx.Input<Tensor>("W"), true, ctx.Attr<float>("gain"), dx, 0);
    blas.MatMul(*ctx.Input<Tensor>("X"), true, upstream, false, ctx.Attr<float>("gain"), dw, 0);
    if (Tensor* db = ctx.Output<Tensor>(GradVarName("Bias")))
      framework::TensorCopy(upstream, ctx.GetPlace(), db);
  }
};

struct Weigh {
  const float* x;
  float* y;
  float weight;
  HOSTDEVICE void operator()(size_t i) const { y[i] = weight * x[i]; }
};

// Multiplies the n-th sequence by n + 1, which is its own gradient.
template <class Context, bool kIsGradient>
struct WeighKernel : framework::OpKernel<float> {
  void Compute(const framework::ExecutionContext& ctx) const override {
    const auto offsets = ctx.Input<framework::LoDTensor>("X")->lod().back();
    const Tensor* x = ctx.Input<Tensor>(kIsGradient ? GradVarName("Out") : "X");
    Tensor* y = ctx.Output<Tensor>(kIsGradient ? GradVarName("X") : "Out");
    y->mutable_data<float>(x->dims(), ctx.GetPlace());
    for (size_t n = 0; n + 1 < offsets.size(); ++n) {
      const Tensor from = x->Slice(offsets[n], offsets[n + 1]),
                   to = y->Slice(offsets[n], offsets[n + 1]);
      platform::ForRange<Context>(ctx.template device_context<Context>(), from.numel())(
          Weigh{from.data<float>(), to.data<float>(), n + 1.f});
    }
  }
};

}  // namespace paddle::operators
