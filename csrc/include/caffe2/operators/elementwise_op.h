// The base class of operators that map each element by a functor.
#pragma once

#include "caffe2/core/operator.h"
#include "caffe2/utils/math.h"

namespace caffe2 {

using NumericTypes = TensorTypes<int32_t, int64_t, float, double>;
using IntTypes = TensorTypes<int32_t, int64_t>;

template <class Functor>
struct WithDefaultConstructor : Functor {
  explicit WithDefaultConstructor(OperatorBase&) {}
};

template <class Types, class Context, class Functor>
class UnaryElementwiseWithArgsOp : public Operator<Context> {
 public:
  UnaryElementwiseWithArgsOp(const OperatorDef& def, Workspace* ws)
      : Operator<Context>(def, ws), functor_(*this) {}

  bool RunOnDevice() override { return DispatchHelper<Types>::call(this, this->Input(0)); }

  // Functors returned nothing until 2018.
  template <class T>
  bool DoRunWithType() {
    const TensorBase& x = this->Input(0);
    this->Output(0)->ResizeLike(x);
    const auto apply = [&] {
      return functor_(x.size(), x.data<T>(), this->Output(0)->template mutable_data<T>(),
                      &this->context_);
    };
    if constexpr (std::is_void_v<decltype(apply())>) return apply(), true;
    else return apply();
  }

 private:
  Functor functor_;
};

template <class Types, class Context, class Functor>
using UnaryElementwiseOp =
    UnaryElementwiseWithArgsOp<Types, Context, WithDefaultConstructor<Functor>>;

}  // namespace caffe2
