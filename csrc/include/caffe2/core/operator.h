// Operator<Context> and its registration. Each call builds its own instance, so none is ever
// shared between threads or streams.
#pragma once

#include "caffe2/core/context.h"
#include "caffe2/core/operator_def.h"
#include "caffe2/core/operator_gradient.h"
#include "caffe2/core/operator_schema.h"
#include "caffe2/core/tensor.h"

namespace caffe2 {

// Operators only pass the workspace on to their base class. Here it carries the call.
class Workspace {
 public:
  explicit Workspace(opregistry::Call& call) : call(call) {}
  opregistry::Call& call;
};

class OperatorBase : public ArgumentHelper {
 public:
  OperatorBase(const OperatorDef& def, Workspace* ws)
      : ArgumentHelper(def),
        inputs_(ws->call.inputs.begin(), ws->call.inputs.end()),
        outputs_(ws->call.outputs.begin(), ws->call.outputs.end()) {
    while (!inputs_.empty() && !inputs_.back().present()) inputs_.pop_back();
  }
  virtual ~OperatorBase() = default;

  virtual bool RunOnDevice() = 0;

  int InputSize() const { return static_cast<int>(inputs_.size()); }
  int OutputSize() const { return static_cast<int>(outputs_.size()); }

  // The second argument was the tensor's device.
  template <class T = TensorBase, class... Ignored>
  const T& Input(int index, Ignored...) const {
    CAFFE_ENFORCE_LT(index, InputSize(), "An input is missing.");
    return static_cast<const T&>(inputs_[index]);
  }

  template <class T = TensorBase>
  T* Output(int index) {
    CAFFE_ENFORCE_LT(index, OutputSize());
    return static_cast<T*>(&outputs_[index]);
  }

  TensorBase* Output(int index, at::IntArrayRef sizes, at::TensorOptions options) {
    TensorBase* output = Output(index);
    output->resize(sizes);
    output->allocate(options.type);
    return output;
  }

  bool IsInputOutputAlias(int, int) const { return false; }

 private:
  vector<TensorBase> inputs_, outputs_;
};

template <class Context>
class Operator : public OperatorBase {
 public:
  Operator(const OperatorDef& def, Workspace* ws)
      : OperatorBase(def, ws), context_(ws->call.host) {}

  const TensorOn<Context>& Input(int index) const {
    return OperatorBase::Input<TensorOn<Context>>(index);
  }
  TensorOn<Context>* Output(int index) { return OperatorBase::Output<TensorOn<Context>>(index); }
  TensorBase* Output(int index, at::IntArrayRef sizes, at::TensorOptions options) {
    return OperatorBase::Output(index, sizes, options);
  }

 protected:
  Context context_;
};

template <class... Types>
struct TensorTypes {};

template <class Types>
struct DispatchHelper;

template <class... Types>
struct DispatchHelper<TensorTypes<Types...>> {
  template <class Op>
  static bool call(Op* op, const TensorBase& tensor) {
    bool result = false;
    const bool matched =
        ((tensor.IsType<Types>() && (result = op->template DoRunWithType<Types>(), true)) || ...);
    OPREGISTRY_CHECK(matched, "there is no kernel for ", tensor.dtype());
    return result;
  }
};

namespace detail {

template <class Op>
void register_class(const char* name, DeviceType device) {
  const auto kernel = [name](opregistry::Call& call) {
    const OperatorDef def(name, vector<string>(call.inputs.size()),
                          vector<string>(call.outputs.size()), call.attributes,
                          call.more_attributes);
    Workspace workspace(call);
    Op concrete(def, &workspace);
    OperatorBase& op = concrete;
    OPREGISTRY_CHECK(op.RunOnDevice(), "RunOnDevice returned false");
    for (int i = 0; i < op.OutputSize(); ++i) call.outputs[i] = std::move(*op.Output(i));
  };
  opregistry::register_operator("caffe2", name)
      .add_kernel(device, opregistry::DType::Undefined, kernel);
}

}  // namespace detail
}  // namespace caffe2

#define USE_OPERATOR_BASE_FUNCTIONS                  \
  using ::caffe2::OperatorBase::GetRepeatedArgument; \
  using ::caffe2::OperatorBase::GetSingleArgument;   \
  using ::caffe2::OperatorBase::HasArgument;         \
  using ::caffe2::OperatorBase::InputSize;           \
  using ::caffe2::OperatorBase::OutputSize

#define USE_OPERATOR_FUNCTIONS(context)        \
  USE_OPERATOR_BASE_FUNCTIONS;                 \
  using ::caffe2::Operator<context>::context_; \
  using ::caffe2::Operator<context>::Input;    \
  using ::caffe2::Operator<context>::Output

#define USE_OPERATOR_CONTEXT_FUNCTIONS USE_OPERATOR_FUNCTIONS(Context)

#define USE_DISPATCH_HELPER \
  template <class>          \
  friend struct ::caffe2::DispatchHelper

#define USE_SIMPLE_CTOR_DTOR(name) \
  name(const ::caffe2::OperatorDef& def, ::caffe2::Workspace* ws) : Operator<Context>(def, ws) {}

#define OP_SINGLE_ARG(type, name, variable, fallback) \
  variable(OperatorBase::GetSingleArgument<type>(name, (fallback)))
#define INPUT_TAGS(...) enum InputTags { __VA_ARGS__ }
#define OUTPUT_TAGS(...) enum OutputTags { __VA_ARGS__ }

#define REGISTER_CPU_GRADIENT_OPERATOR REGISTER_CPU_OPERATOR
#define REGISTER_CPU_OPERATOR(name, ...) \
  OPREGISTRY_AT_LOAD(::caffe2::detail::register_class<__VA_ARGS__>(#name, ::caffe2::CPU))
#define REGISTER_CUDA_OPERATOR(name, ...) \
  OPREGISTRY_AT_LOAD(::caffe2::detail::register_class<__VA_ARGS__>(#name, ::caffe2::CUDA))
