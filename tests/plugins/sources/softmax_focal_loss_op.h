// The classes whose RunOnDevice Detectron's softmax_focal_loss_op.cu defines.
#pragma once

#include "caffe2/core/operator.h"
#include "caffe2/utils/math.h"

namespace caffe2 {

template <class Context>
struct FocalArguments : Operator<Context> {
  FocalArguments(const OperatorDef& def, Workspace* ws)
      : Operator<Context>(def, ws),
        OP_SINGLE_ARG(float, "scale", scale_, 1),
        OP_SINGLE_ARG(float, "gamma", gamma_, 1),
        OP_SINGLE_ARG(float, "alpha", alpha_, 0.25),
        OP_SINGLE_ARG(int, "num_classes", num_classes_, 81) {}

  float scale_, gamma_, alpha_;
  int num_classes_;
  Tensor losses_, buff_;
};

template <class T, class Context>
struct SoftmaxFocalLossOp final : FocalArguments<Context> {
  using FocalArguments<Context>::FocalArguments;
  bool RunOnDevice() override;
};

template <class T, class Context>
struct SoftmaxFocalLossGradientOp final : FocalArguments<Context> {
  using FocalArguments<Context>::FocalArguments;
  bool RunOnDevice() override;
};

class GetSoftmaxFocalLossGradient : public GradientMakerBase {
  using GradientMakerBase::GradientMakerBase;

  vector<OperatorDef> GetGradientDefs() override {
    return SingleGradientDef("SoftmaxFocalLossGradient", "", {I(0), I(1), I(2), O(1), GO(0)},
                             {GI(0)});
  }
};

OPERATOR_SCHEMA(SoftmaxFocalLoss).NumInputs(3).NumOutputs(2);
REGISTER_GRADIENT(SoftmaxFocalLoss, GetSoftmaxFocalLossGradient);

}  // namespace caffe2
