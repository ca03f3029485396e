#include "fluid_ops.h"

namespace paddle::operators {

struct ProjectOp : framework::OperatorWithKernel {
  using OperatorWithKernel::OperatorWithKernel;

  void InferShape(framework::InferShapeContext* ctx) const override {
    const auto x = ctx->GetInputDim("X"), w = ctx->GetInputDim("W");
    PADDLE_ENFORCE_EQ(x[1], w[0], platform::errors::InvalidArgument("X has %d columns.", x[1]));
    ctx->SetOutputDim("Out", {x[0], w[1]});
    ctx->SetOutputDim("Rows", {1});
  }
};

struct ProjectMaker : framework::OpProtoAndCheckerMaker {
  void Make() override {
    AddInput("X", "A matrix.");
    AddInput("Bias", "As large as Out.").AsDispensable();
    AddInput("W", "A matrix.");
    AddOutput("Out", "The product.");
    AddOutput("Rows", "How many rows it has.").AsIntermediate();
    AddAttr<float>("gain", "A factor.").SetDefault(2).GreaterThan(0);
    AddComment("A scaled matrix product.");
  }
};

struct ProjectGradOp : framework::OperatorWithKernel {
  using OperatorWithKernel::OperatorWithKernel;

  void InferShape(framework::InferShapeContext* ctx) const override {
    for (const char* slot : {"X", "W"}) ctx->ShareDim(slot, GradVarName(slot));
  }

 protected:
  framework::OpKernelType GetExpectedKernelType(
      const framework::ExecutionContext& ctx) const override {
    return {IndicateVarDataType(ctx, "X"), ctx.device_context()};
  }
};

struct WeighOp : framework::OperatorWithKernel {
  using OperatorWithKernel::OperatorWithKernel;
  void InferShape(framework::InferShapeContext* ctx) const override { ctx->ShareDim("X", "Out"); }
};

struct WeighMaker : framework::OpProtoAndCheckerMaker {
  void Make() override { AddInput("X", "Sequences."), AddOutput("Out", "Weighted sequences."); }
};

// In the spelling of Paddle 1.6.
struct WeighGradMaker : framework::SingleGradOpDescMaker {
  using SingleGradOpDescMaker::SingleGradOpDescMaker;

 protected:
  std::unique_ptr<framework::OpDesc> Apply() const override {
    auto op = std::make_unique<framework::OpDesc>();
    op->SetType("weigh_grad");
    op->SetInput("X", Input("X"));
    op->SetInput(GradVarName("Out"), OutputGrad("Out"));
    op->SetOutput(GradVarName("X"), InputGrad("X"));
    return op;
  }
};

}  // namespace paddle::operators

namespace ops = paddle::operators;
using CPU = paddle::platform::CPUDeviceContext;

REGISTER_OPERATOR(project, ops::ProjectOp, ops::ProjectMaker,
                  paddle::framework::DefaultGradOpMaker<paddle::framework::OpDesc, true>,
                  paddle::framework::DefaultGradOpMaker<paddle::imperative::OpBase, true>);
REGISTER_OPERATOR(project_grad, ops::ProjectGradOp);
REGISTER_OP_CPU_KERNEL(project, ops::ProjectKernel<CPU, float>, ops::ProjectKernel<CPU, double>);
REGISTER_OP_CPU_KERNEL(project_grad, ops::ProjectGradKernel<CPU, float>);

REGISTER_OPERATOR(weigh, ops::WeighOp, ops::WeighMaker, ops::WeighGradMaker);
REGISTER_OPERATOR(weigh_grad, ops::WeighOp);
REGISTER_OP_CPU_KERNEL(weigh, ops::WeighKernel<CPU, false>);
REGISTER_OP_CPU_KERNEL(weigh_grad, ops::WeighKernel<CPU, true>);
