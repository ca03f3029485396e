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

class OperatorBase {
 public:
  OperatorBase(const OperatorDef& def, Workspace* ws)
      : def_(def),
        inputs_(ws->call.inputs.begin(), ws->call.inputs.end()),
        outputs_(ws->call.outputs.begin(), ws->call.outputs.end()) {
    while (!inputs_.empty() && !inputs_.back().present()) inputs_.pop_back();
  }
  virtual ~OperatorBase() = default;

  virtual bool RunOnDevice() = 0;

  bool HasArgument(const string& name) const { return def_.arguments().find(name); }

  template <class T>
  T GetSingleArgument(const string& name, const T& default_value) const {
    return def_.arguments().get<T>(name, default_value);
  }

  template <class T>
  vector<T> GetRepeatedArgument(const string& name, const vector<T>& default_value = {}) const {
    return def_.arguments().get<vector<T>>(name, default_value);
  }

  int InputSize() const { return static_cast<int>(inputs_.size()); }
  int OutputSize() const { return static_cast<int>(outputs_.size()); }
  const OperatorDef& debug_def() const { return def_; }

  const Tensor& Input(int index) const {
    CAFFE_ENFORCE_LT(index, InputSize(), "An input is missing.");
    return inputs_[index];
  }

  Tensor* Output(int index) {
    CAFFE_ENFORCE_LT(index, OutputSize());
    return &outputs_[index];
  }

  Tensor* Output(int index, at::IntArrayRef sizes, at::TensorOptions options) {
    Tensor* output = Output(index);
    output->resize(sizes);
    output->allocate(options.dtype);
    return output;
  }

 private:
  const OperatorDef& def_;
  vector<Tensor> inputs_, outputs_;
};

template <class Context>
class Operator : public OperatorBase {
 public:
  Operator(const OperatorDef& def, Workspace* ws)
      : OperatorBase(def, ws), context_(ws->call.host) {}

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
  static bool call(Op* op, const Tensor& tensor) {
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
                          vector<string>(call.outputs.size()), call.attributes);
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

#define USE_SIMPLE_CTOR_DTOR(name) \
  name(const ::caffe2::OperatorDef& def, ::caffe2::Workspace* ws) : Operator<Context>(def, ws) {}

#define REGISTER_CPU_OPERATOR(name, ...) \
  OPREGISTRY_AT_LOAD(::caffe2::detail::register_class<__VA_ARGS__>(#name, ::caffe2::CPU))
#define REGISTER_CUDA_OPERATOR(name, ...) \
  OPREGISTRY_AT_LOAD(::caffe2::detail::register_class<__VA_ARGS__>(#name, ::caffe2::CUDA))
