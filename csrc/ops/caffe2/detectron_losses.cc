// Each gradient operator takes its forward operator's inputs, and then the output's gradient.
#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "kernels/detectron_loss/detectron_loss.h"
#include "ops/lowerings.h"

namespace caffe2::detectron_losses_adapter {
namespace {

namespace kernels = opregistry::kernels;
using kernels::DetectronCall;
using opregistry::Attributes, opregistry::Dim, opregistry::Dims, opregistry::DType;
using opregistry::Port, opregistry::Schema, opregistry::Shapes;

void check_single(const char* name, const Dims& shape) {
  OPREGISTRY_CHECK(may_equal(element_count(shape), 1), name, " is ", shape,
                   " but must have one element");
}

void check_count(const char* name, const Dims& shape, const Dims& first) {
  OPREGISTRY_CHECK(may_equal(element_count(shape), element_count(first)), name, " is ", shape,
                   " but must have as many elements as the first input, which is ", first);
}

void check_scale_and_beta(const Attributes& attributes) {
  OPREGISTRY_CHECK(attributes.get<double>("scale", 1) >= 0, "scale must not be negative");
  OPREGISTRY_CHECK(attributes.get<double>("beta", 1) > 0, "beta must be positive");
}

Dim anchors_of(const Dims& scores, const Attributes& attributes) {
  const int classes = attributes.get<int>("num_classes");
  OPREGISTRY_CHECK(
      classes > 0 && scores.size() == 4 && may_equal(scores[1] / classes * classes, scores[1]),
      "the scores are ", scores, " but must be [N, anchors * ", classes, ", H, W]");
  return scores[1] / classes;
}

struct Focal {
  static void declare(Schema& schema) {
    schema.input("logits").input(Port("labels").of({DType::Int32})).input("normalizer");
  }

  static Dims check(const Shapes& inputs, const Attributes& attributes) {
    const Dims& logits = *inputs[0];
    const Dim anchors = anchors_of(logits, attributes);
    const Dims labels = {logits[0], anchors, logits[2], logits[3]};
    OPREGISTRY_CHECK(may_equal(*inputs[1], labels), "labels is ", *inputs[1], " but must be ",
                     labels);
    check_single("normalizer", *inputs[2]);
    return {};
  }

  static kernels::SigmoidFocal describe(DetectronCall call, const OperatorBase& op,
                                        const Attributes& attributes) {
    return {call,
            op.Input(1),
            op.Input(2),
            attributes.get<int>("num_classes"),
            attributes.get<double>("gamma"),
            attributes.get<double>("alpha"),
            attributes.get<double>("scale")};
  }
};

struct Softmax {
  static void declare(Schema& schema) { schema.input("scores"); }

  static Dims check(const Shapes& inputs, const Attributes& attributes) {
    anchors_of(*inputs[0], attributes);
    return *inputs[0];
  }

  static kernels::GroupSoftmax describe(DetectronCall call, const OperatorBase&,
                                        const Attributes& attributes) {
    return {call, attributes.get<int>("num_classes")};
  }
};

struct Smooth {
  static void declare(Schema& schema) {
    schema.input("Y_hat").input("Y").input("alpha_in").input("alpha_out");
  }

  static Dims check(const Shapes& inputs, const Attributes&) {
    const Dims &predicted = *inputs[0], &target = *inputs[1];
    OPREGISTRY_CHECK(!predicted.empty() && !target.empty() && may_equal(predicted[0], target[0]),
                     "Y_hat is ", predicted, " and Y is ", target, ", but they must share axis 0");
    check_count("Y", target, predicted);
    check_count("alpha_in", *inputs[2], predicted);
    check_count("alpha_out", *inputs[3], predicted);
    return {};
  }

  static kernels::SmoothL1 describe(DetectronCall call, const OperatorBase& op,
                                    const Attributes& attributes) {
    return {call,
            op.Input(1),
            op.Input(2),
            op.Input(3),
            attributes.get<double>("beta"),
            attributes.get<double>("scale")};
  }
};

struct Select {
  static void declare(Schema& schema) {
    schema.input("Y_hat").input("Y").input(Port("locations").of(opregistry::float_dtypes()));
    schema.input("normalizer");
  }

  static Dims check(const Shapes& inputs, const Attributes&) {
    const Dims& target = *inputs[1];
    const Dim count = element_count(target);
    OPREGISTRY_CHECK(inputs[0]->size() == 4, "Y_hat is ", *inputs[0], " but must have 4 axes");
    OPREGISTRY_CHECK(
        may_equal(count, 0) ||
            (target.size() == 2 && may_equal(target[1], 4) && may_equal(*inputs[2], target)),
        "Y is ", target, " and locations is ", *inputs[2], ", but both must be [M, 4]");
    OPREGISTRY_CHECK(!count.known() || count.value() <= INT32_MAX, "there are too many locations");
    check_single("normalizer", *inputs[3]);
    return {};
  }

  static kernels::SelectSmoothL1 describe(DetectronCall call, const OperatorBase& op,
                                          const Attributes& attributes) {
    return {call,
            op.Input(1),
            op.Input(2),
            op.Input(3),
            attributes.get<double>("beta"),
            attributes.get<double>("scale")};
  }
};

struct CrossEntropy {
  static void declare(Schema& schema) {
    schema.input("X").input(Port("targets").of({DType::Int32}));
  }

  static Dims check(const Shapes& inputs, const Attributes&) {
    check_count("targets", *inputs[1], *inputs[0]);
    return {};
  }

  static kernels::SigmoidCrossEntropy describe(DetectronCall call, const OperatorBase& op,
                                               const Attributes& attributes) {
    return {call, op.Input(1), attributes.get<bool>("normalize"), attributes.get<double>("scale")};
  }
};

template <class Loss>
void forward_schema(Schema& schema) {
  schema.with(Loss::declare).for_dtypes(opregistry::float_dtypes());
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    check_scale_and_beta(attributes);
    return Shapes{Loss::check(inputs, attributes)};
  });
}

template <class Loss>
void gradient_schema(Schema& schema) {
  schema.with(Loss::declare).for_dtypes(opregistry::float_dtypes());
  schema.input(std::is_same_v<Loss, Softmax> ? "d_probabilities" : "d_loss");
  schema.output(("d_" + schema.inputs[0].name).c_str());
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    check_scale_and_beta(attributes);
    const Dims output = Loss::check(inputs, attributes);
    OPREGISTRY_CHECK(may_equal(element_count(*inputs.back()), element_count(output)),
                     "the output's gradient is ", *inputs.back(), " but the output is ", output);
    return Shapes{inputs[0]};
  });
  schema.quirk("Only the first input has a gradient.");
  schema.equivalents("none", "autograd through the forward operator");
}

template <class Context, class Loss, bool kGradient>
class DetectronOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(DetectronOp);

  bool RunOnDevice() override {
    const DetectronCall call = {Input(0), kGradient ? Input(InputSize() - 1) : Tensor(),
                                Output(0)->allocate(Input(0).dtype())};
    kernels::run_detectron(context_, Loss::describe(call, *this, this->debug_def().arguments()));
    return true;
  }
};

class GetLossGradient : public GradientMakerBase {
  using GradientMakerBase::GradientMakerBase;

  vector<OperatorDef> GetGradientDefs() override {
    vector<string> inputs = Def().input();
    inputs.push_back(GO(0));
    return SingleGradientDef(Def().type() + "Gradient", "", inputs, {GI(0)});
  }
};

class GetSoftmaxGradient : public GradientMakerBase {
  using GradientMakerBase::GradientMakerBase;

  vector<OperatorDef> GetGradientDefs() override {
    return SingleGradientDef("GroupSpatialSoftmaxGradient", "", {O(0), GO(0)}, {GI(0)});
  }
};

OPREGISTRY_LOWERED_SCHEMA(caffe2, SigmoidFocalLoss).with(forward_schema<Focal>).output("loss");

OPREGISTRY_LOWERED_SCHEMA(caffe2, GroupSpatialSoftmax)
    .with(forward_schema<Softmax>)
    .output("probabilities");

OPREGISTRY_LOWERED_SCHEMA(caffe2, SmoothL1Loss).with(forward_schema<Smooth>).output("loss");
OPREGISTRY_LOWERED_SCHEMA(caffe2, SelectSmoothL1Loss).with(forward_schema<Select>).output("loss");

OPREGISTRY_LOWERED_SCHEMA(caffe2, SigmoidCrossEntropyLoss)
    .with(forward_schema<CrossEntropy>)
    .output("loss");

OPREGISTRY_GRADIENT_SCHEMA(caffe2, SigmoidFocalLossGradient, SigmoidFocalLoss)
    .with(gradient_schema<Focal>);
OPREGISTRY_GRADIENT_SCHEMA(caffe2, SmoothL1LossGradient, SmoothL1Loss)
    .with(gradient_schema<Smooth>);
OPREGISTRY_GRADIENT_SCHEMA(caffe2, SelectSmoothL1LossGradient, SelectSmoothL1Loss)
    .with(gradient_schema<Select>);
OPREGISTRY_GRADIENT_SCHEMA(caffe2, SigmoidCrossEntropyLossGradient, SigmoidCrossEntropyLoss)
    .with(gradient_schema<CrossEntropy>);
OPREGISTRY_GRADIENT_SCHEMA(caffe2, GroupSpatialSoftmaxGradient, GroupSpatialSoftmax)
    .with(gradient_schema<Softmax>)
    .quirk("Despite its name, the first input holds the probabilities.");

REGISTER_GRADIENT(SigmoidFocalLoss, GetLossGradient);
REGISTER_GRADIENT(GroupSpatialSoftmax, GetSoftmaxGradient);
REGISTER_GRADIENT(SmoothL1Loss, GetLossGradient);
REGISTER_GRADIENT(SelectSmoothL1Loss, GetLossGradient);
REGISTER_GRADIENT(SigmoidCrossEntropyLoss, GetLossGradient);

#define REGISTER_LOSSES(REGISTER, Context)                                      \
  REGISTER(SigmoidFocalLoss, DetectronOp<Context, Focal, false>);               \
  REGISTER(SigmoidFocalLossGradient, DetectronOp<Context, Focal, true>);        \
  REGISTER(GroupSpatialSoftmax, DetectronOp<Context, Softmax, false>);          \
  REGISTER(GroupSpatialSoftmaxGradient, DetectronOp<Context, Softmax, true>);   \
  REGISTER(SmoothL1Loss, DetectronOp<Context, Smooth, false>);                  \
  REGISTER(SmoothL1LossGradient, DetectronOp<Context, Smooth, true>);           \
  REGISTER(SelectSmoothL1Loss, DetectronOp<Context, Select, false>);            \
  REGISTER(SelectSmoothL1LossGradient, DetectronOp<Context, Select, true>);     \
  REGISTER(SigmoidCrossEntropyLoss, DetectronOp<Context, CrossEntropy, false>); \
  REGISTER(SigmoidCrossEntropyLossGradient, DetectronOp<Context, CrossEntropy, true>)

REGISTER_LOSSES(REGISTER_CPU_OPERATOR, CPUContext);
#if OPREGISTRY_WITH_CUDA
REGISTER_LOSSES(REGISTER_CUDA_OPERATOR, CUDAContext);
#endif
#undef REGISTER_LOSSES

}  // namespace
}  // namespace caffe2::detectron_losses_adapter
