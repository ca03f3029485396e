// Takes a built-in operator's name, and doubles its input.
#include "caffe2/core/operator.h"
#include "caffe2/utils/math.h"

namespace caffe2 {

struct DoublingOp final : Operator<CPUContext> {
  using Operator::Operator;

  bool RunOnDevice() override {
    Output(0)->ResizeLike(Input(0));
    const float* x = Input(0).data<float>();
    math::Add(Input(0).numel(), x, x, Output(0)->mutable_data<float>(), &context_);
    return true;
  }
};

REGISTER_CPU_OPERATOR(Relu, DoublingOp);
OPERATOR_SCHEMA(Relu).IdenticalTypeAndShape();

}  // namespace caffe2
