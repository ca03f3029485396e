// Operators that rely on how Caffe2 ran them.
#include "caffe2/core/operator.h"
#include "caffe2/utils/math.h"

namespace caffe2 {

#define OPERATOR(Name, members, ...)               \
  struct Name##Op final : Operator<CPUContext> {   \
    using Operator::Operator;                      \
    bool RunOnDevice() override {                  \
      [[maybe_unused]] const Tensor& x = Input(0); \
      [[maybe_unused]] Tensor* y = Output(0);      \
      __VA_ARGS__;                                 \
      return true;                                 \
    }                                              \
    members;                                       \
  };                                               \
  REGISTER_CPU_OPERATOR(Name, Name##Op)

// Multiplies by the number of its run. The pause shows a second thread that gets in.
OPERATOR(CountRuns, int runs_ = 0, {
  const int before = runs_;
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  runs_ = before + 1;
  y->ResizeLike(x);
  math::Scale(x.numel(), runs_, x.data<float>(), y->mutable_data<float>(), &context_);
});
OPERATOR_SCHEMA(CountRuns).NumInputs(1).NumOutputs(1).IdenticalTypeAndShape();

// Gives the input of the run before, from a member tensor.
OPERATOR(Delay, Tensor last_{CPU}, {
  y->CopyFrom(last_.numel() ? last_ : x);
  last_.CopyFrom(x);
});

// Keeps its total in its output.
OPERATOR(Accumulate2, bool fresh_ = true, {
  y->ResizeLike(x);
  float* total = y->mutable_data<float>();
  if (std::exchange(fresh_, false)) math::Set(x.numel(), 0, total, &context_);
  math::Add(x.numel(), x.data<float>(), total, total, &context_);
});

// Shows the memory of a member, which a direct call destroys.
OPERATOR(ShowMember, Tensor kept_{CPU}, {
  kept_.CopyFrom(x);
  y->ResizeLike(x);
  y->ShareData(kept_);
});

OPERATOR(RaiseFirst, , {
  y->ResizeLike(x);
  y->mutable_data<float>()[0] += IsInputOutputAlias(0, 0) && &x == y ? 10 : 1;
});
OPERATOR_SCHEMA(RaiseFirst).NumInputs(1, 2).AllowInplace({{0, 0}}).IdenticalTypeAndShape();

// Its schema says a vector, which Caffe2 never checked.
OPERATOR(SumToScalar, , {
  y->Resize(vector<int64_t>());
  math::Sum(x.numel(), x.data<float>(), y->mutable_data<float>(), &context_);
});
OPERATOR_SCHEMA(SumToScalar).IdenticalTypeAndShapeOfInputDim(0, 0);

OPERATOR(TypeNumbers, , {
  const auto wanted = TensorProto::DataType(GetSingleArgument<int>("dtype", TensorProto::FLOAT));
  y->Resize(3);
  int* numbers = y->mutable_data<int>();
  numbers[0] = TypeMetaToDataType(x.dtype());
  numbers[1] = wanted == TensorProto_DataType_INT32;
  numbers[2] = DataTypeToTypeMeta(wanted).itemsize();
});

// It takes only five columns, and crashes on zeros.
OPERATOR(Picky, , {
  CAFFE_ENFORCE_EQ(x.dim(1), 5);
  if (x.data<float>()[0] == 0) std::abort();
  y->CopyFrom(x);
});

// Its rank depends on the data.
OPERATOR(Moody, , {
  y->CopyFrom(x);
  if (x.data<float>()[0] < 0) y->Reshape({x.numel()});
});

OPERATOR(DoesNothing, , {});
OPERATOR(OnlyAllocates, , y->ResizeLike(x), y->mutable_data<float>());
OPERATOR_SCHEMA(OnlyAllocates).IdenticalTypeAndShape();

}  // namespace caffe2
