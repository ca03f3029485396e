#include "kernels/softmax_focal_loss/softmax_focal_loss.h"

#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "ops/lowerings.h"

namespace caffe2::softmax_focal_loss_adapter {
namespace {

using opregistry::Attributes;
using opregistry::Dims;
using opregistry::DType;
using opregistry::Port;
using opregistry::Shapes;

void common(opregistry::Schema& schema) {
  schema.input("scores")
      .input(Port("labels").of({DType::Int32, DType::Int64}))
      .input(Port("normalizer").of(opregistry::float_dtypes()))
      .for_dtypes(opregistry::float_dtypes());
}

// Caffe2 reads the labels flat, so only their number matters.
void check_operands(const Shapes& inputs, const Attributes& attributes) {
  const Dims& scores = *inputs[0];
  const int classes = attributes.get<int>("num_classes");
  OPREGISTRY_CHECK(classes > 0 && classes <= 1 << 24, "num_classes is out of range: ", classes);
  OPREGISTRY_CHECK(attributes.get<double>("scale") >= 0, "scale must not be negative");
  OPREGISTRY_CHECK(scores.size() == 4 && may_equal(scores[1] / classes * classes, scores[1]),
                   "scores must be (N, anchors * ", classes, ", H, W), got ", scores);
  const Dims labels = {scores[0], scores[1] / classes, scores[2], scores[3]};
  OPREGISTRY_CHECK(may_equal(element_count(*inputs[1]), element_count(labels)), "labels are ",
                   *inputs[1], " but must be ", labels);
  OPREGISTRY_CHECK(may_reach(element_count(*inputs[2]), 1), "the normalizer is empty");
}

Shapes forward_shapes(const Shapes& inputs, const Attributes& attributes) {
  check_operands(inputs, attributes);
  return {Dims{}, Dims{element_count(*inputs[0])}};
}

Shapes backward_shapes(const Shapes& inputs, const Attributes& attributes) {
  check_operands(inputs, attributes);
  OPREGISTRY_CHECK(may_equal(element_count(*inputs[3]), element_count(*inputs[0])), "scores are ",
                   *inputs[0], " but probabilities are ", *inputs[3]);
  OPREGISTRY_CHECK(may_equal(element_count(*inputs[4]), 1), "d_loss must have one element, got ",
                   *inputs[4]);
  return {inputs[0]};
}

opregistry::kernels::SoftmaxFocalLoss describe(OperatorBase& op, int input, int output) {
  const Tensor &scores = op.Input(0), &labels = op.Input(1), &normalizer = op.Input(2);
  const int classes = op.GetSingleArgument<int>("num_classes", 0);
  return {scores.dtype(),
          labels.dtype(),
          normalizer.dtype(),
          scores.dim(0) * (scores.dim(1) / classes),
          scores.dim(2) * scores.dim(3),
          classes,
          op.GetSingleArgument<double>("gamma", 0),
          op.GetSingleArgument<double>("alpha", 0),
          op.GetSingleArgument<double>("scale", 0),
          labels.raw(),
          normalizer.raw(),
          op.Input(input).raw(),
          op.Output(output)->allocate(scores.dtype())};
}

template <class Context>
class SoftmaxFocalLossOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(SoftmaxFocalLossOp)

  bool RunOnDevice() override {
    auto call = describe(*this, 0, 1);
    call.loss = Output(0)->allocate(call.dtype);
    opregistry::kernels::softmax_focal_loss_forward(context_, call);
    return true;
  }
};

template <class Context>
class SoftmaxFocalLossGradientOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(SoftmaxFocalLossGradientOp)

  bool RunOnDevice() override {
    auto call = describe(*this, 3, 0);
    call.loss_grad = Input(4).raw();
    opregistry::kernels::softmax_focal_loss_backward(context_, call);
    return true;
  }
};

class GetSoftmaxFocalLossGradient : public GradientMakerBase {
  using GradientMakerBase::GradientMakerBase;

  vector<OperatorDef> GetGradientDefs() override {
    return SingleGradientDef("SoftmaxFocalLossGradient", "", {I(0), I(1), I(2), O(1), GO(0)},
                             {GI(0)});
  }
};

OPERATOR_SCHEMA(SoftmaxFocalLoss).NumInputs(3).NumOutputs(2);
OPERATOR_SCHEMA(SoftmaxFocalLossGradient).NumInputs(5).NumOutputs(1);

OPREGISTRY_LOWERED_SCHEMA(caffe2, SoftmaxFocalLoss)
    .with(common)
    .output("loss")
    .output("probabilities")
    .shapes(forward_shapes);

OPREGISTRY_LOWERED_SCHEMA(caffe2, SoftmaxFocalLossGradient)
    .with(common)
    .input("probabilities")
    .input("d_loss")
    .output("d_scores")
    .shapes(backward_shapes);

REGISTER_GRADIENT(SoftmaxFocalLoss, GetSoftmaxFocalLossGradient);

REGISTER_CPU_OPERATOR(SoftmaxFocalLoss, SoftmaxFocalLossOp<CPUContext>);
REGISTER_CPU_OPERATOR(SoftmaxFocalLossGradient, SoftmaxFocalLossGradientOp<CPUContext>);

#if OPREGISTRY_WITH_CUDA
REGISTER_CUDA_OPERATOR(SoftmaxFocalLoss, SoftmaxFocalLossOp<CUDAContext>);
REGISTER_CUDA_OPERATOR(SoftmaxFocalLossGradient, SoftmaxFocalLossGradientOp<CUDAContext>);
#endif

}  // namespace
}  // namespace caffe2::softmax_focal_loss_adapter
