// Corners of the headers that the examples leave out.
#include "caffe2/core/operator.h"
#include "caffe2/utils/math.h"
#include "paddle/phi/core/kernel_registry.h"

namespace caffe2 {

// In the spelling of 2017, with a member tensor, two dtypes and a second output that is optional.
class PositivesOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    return DispatchHelper<TensorTypes<float, int>>::call(this, Input(0));
  }

  template <class T>
  bool DoRunWithType() {
    if (HasArgument("fail")) throw std::runtime_error("asked to fail");
    kept_.ResizeLike(Input(0));
    const T* x = Input(0).data<T>();
    T* kept = kept_.mutable_data<T>();
    const int count =
        std::copy_if(x, x + Input(0).size(), kept, [](T value) { return value > 0; }) - kept;
    Output(0)->Resize(count);
    context_.Copy<T, CPUContext, CPUContext>(count, kept, Output(0)->mutable_data<T>());
    if (OutputSize() == 1) return true;
    Output(1)->Resize(vector<TIndex>());
    math::Sum<T, CPUContext>(count, kept, Output(1)->mutable_data<T>(), &context_);
    return true;
  }

 private:
  Tensor<CPUContext> kept_;
};

REGISTER_CPU_OPERATOR(Positives, PositivesOp);
OPERATOR_SCHEMA(Positives).NumInputs(1).NumOutputs(1, 2);

}  // namespace caffe2

namespace phi {

template <typename T, typename Context>
void AffineKernel(const Context& dev_ctx, const DenseTensor& x, float scale, float shift,
                  DenseTensor* out) {
  PADDLE_ENFORCE_NE(scale, 0,
                    errors::InvalidArgument("scale is %f for a tensor of %s", scale, x.dims()));
  T* y = dev_ctx.template Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) y[i] = x.data<T>()[i] * scale + shift;
}

}  // namespace phi

PD_REGISTER_KERNEL(my_affine, CPU, ALL_LAYOUT, phi::AffineKernel, float, double) {}
