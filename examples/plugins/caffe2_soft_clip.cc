// Y = limit * tanh(X / limit), written as a Caffe2 operator.
#include "caffe2/core/operator.h"
#include "caffe2/utils/math.h"

namespace caffe2 {

template <class Context>
class SoftClipOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;

  SoftClipOp(const OperatorDef& def, Workspace* ws)
      : Operator<Context>(def, ws), limit_(this->template GetSingleArgument<float>("limit", 1)) {
    CAFFE_ENFORCE_GT(limit_, 0);
  }

  bool RunOnDevice() override {
    const auto& X = Input(0);
    float* y = Output(0, X.sizes(), at::dtype<float>())->template mutable_data<float>();
    math::Scale<float, float, Context>(X.numel(), 1 / limit_, X.template data<float>(), y,
                                       &context_);
    math::Tanh<float, Context>(X.numel(), y, y, &context_);
    math::Scale<float, float, Context>(X.numel(), limit_, y, y, &context_);
    return true;
  }

 private:
  float limit_;
};

class SoftClipGradientOp final : public Operator<CPUContext> {
 public:
  SoftClipGradientOp(const OperatorDef& def, Workspace* ws)
      : Operator<CPUContext>(def, ws), OP_SINGLE_ARG(float, "limit", limit_, 1) {}

  bool RunOnDevice() override {
    const float *y = Input(0).data<float>(), *dy = Input(1).data<float>();
    Output(0)->ResizeLike(Input(0));
    float* dx = Output(0)->mutable_data<float>();
    for (int64_t i = 0; i < Input(0).numel(); ++i)
      dx[i] = dy[i] * (1 - y[i] * y[i] / (limit_ * limit_));
    return true;
  }

 private:
  float limit_;
};

class GetSoftClipGradient : public GradientMakerBase {
  using GradientMakerBase::GradientMakerBase;

  vector<OperatorDef> GetGradientDefs() override {
    return SingleGradientDef("SoftClipGradient", "", vector<string>{O(0), GO(0)},
                             vector<string>{GI(0)});
  }
};

REGISTER_CPU_OPERATOR(SoftClip, SoftClipOp<CPUContext>);
REGISTER_CPU_OPERATOR(SoftClipGradient, SoftClipGradientOp);
REGISTER_GRADIENT(SoftClip, GetSoftClipGradient);

OPERATOR_SCHEMA(SoftClip)
    .NumInputs(1)
    .NumOutputs(1)
    .IdenticalTypeAndShape()
    .SetDoc("Bends X smoothly towards the limit.")
    .Input(0, "X", "")
    .Output(0, "Y", "");
OPERATOR_SCHEMA(SoftClipGradient).NumInputs(2).NumOutputs(1);

}  // namespace caffe2
