// Operator<Context> and its registration. A node of a model keeps its instance and its outputs
// between runs, as in Caffe2. A direct call builds its own.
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

// The device that a tensor's type names, if it does.
template <class T>
constexpr std::optional<DeviceType> device_of() {
  if constexpr (std::is_same_v<T, TensorBase>) return std::nullopt;
  else return T::kDevice;
}

class OperatorBase : public ArgumentHelper {
 public:
  OperatorBase(const OperatorDef& def, Workspace* ws) : ArgumentHelper(def) {
    take_tensors(ws->call);
  }
  virtual ~OperatorBase() = default;

  virtual bool RunOnDevice() = 0;

  int InputSize() const { return static_cast<int>(inputs_.size()); }
  int OutputSize() const { return static_cast<int>(outputs_.size()); }

  // A CUDA operator may want an input or an output on the CPU.
  template <class T = TensorBase>
  const T& Input(int index, std::optional<DeviceType> device = device_of<T>()) const {
    CAFFE_ENFORCE(index >= 0 && index < InputSize(), "Input ", index, " is missing.");
    for (int output = 0; output < OutputSize(); ++output) {
      if (IsInputOutputAlias(index, output)) return static_cast<const T&>(outputs_[output]);
    }
    if (device == CPU && inputs_[index].GetDeviceType() == CUDA) {
      const auto [copy, is_new] = on_host_.try_emplace(index, CPU);
      if (is_new) copy->second.CopyFrom(inputs_[index]);
      return static_cast<const T&>(copy->second);
    }
    return static_cast<const T&>(inputs_[index]);
  }

  template <class T = TensorBase>
  T* Output(int index, std::optional<DeviceType> device = device_of<T>()) {
    CAFFE_ENFORCE(index >= 0 && index < OutputSize(), "Output ", index, " is missing.");
    TensorBase& output = outputs_[index];
    if (device == CPU && output.GetDeviceType() == CUDA) output = TensorBase(output, CPU);
    return static_cast<T*>(&output);
  }

  TensorBase* Output(int index, at::IntArrayRef sizes, at::TensorOptions options) {
    TensorBase* output = Output(index, options.place);
    output->Resize(sizes);
    output->raw_mutable_data(options.type);
    return output;
  }

  TensorBase* OutputTensor(int index, at::IntArrayRef sizes, at::TensorOptions options) {
    return Output(index, sizes, options);
  }

  template <class... Ignored>
  TensorBase* OutputTensorCopyFrom(int index, at::TensorOptions options, const TensorBase& source,
                                   Ignored...) {
    TensorBase* output = Output(index, options.place);
    return output->CopyFrom(source), output;
  }

  TensorBase* OutputTensorAlias(int index, const TensorBase& source) {
    return Output(index)->CopyFrom(source), Output(index);
  }

  bool InputIsTensorType(int index, DeviceType device) const {
    return Input(index).GetDeviceType() == device;
  }

  bool IsInputOutputAlias(int input, int output) const {
    return size_t(output) < overwritten_.size() && overwritten_[output] == input;
  }

  // Not in Caffe2. Readies an instance that has run before for another call.
  virtual void resume(opregistry::Call& call) { take_tensors(call); }

 private:
  void take_tensors(opregistry::Call& call) {
    inputs_.clear(), on_host_.clear();
    inputs_.reserve(call.inputs.size()), outputs_.reserve(call.outputs.size());
    for (const opregistry::Tensor& input : call.inputs) inputs_.emplace_back(input, call.device);
    while (!inputs_.empty() && !inputs_.back().present()) inputs_.pop_back();
    if (call.state) {
      outputs_.resize(call.outputs.size(), TensorBase(call.device));
      for (TensorBase& output : outputs_) output.forget_shared_data();
    } else {
      for (const opregistry::Tensor& each : call.outputs) outputs_.emplace_back(each, call.device);
    }
#ifdef OPREGISTRY_PLUGIN
    start_in_place_outputs(call.attributes);
#endif
  }

  // A graph says which outputs are in place. A direct call does not, so one that the schema merely
  // allows in place starts as its input, but is another tensor.
  void start_in_place_outputs(const opregistry::Attributes& attributes) {
    const opregistry::Operator* op = opregistry::find_operator("caffe2", type());
    if (!op || op->schema.declared) return;
    const auto partner = [&](const auto& rule, int output) {
      if (rule && output < InputSize() && rule(output, output)) return output;
      for (int input = 0; rule && input < InputSize(); ++input) {
        if (rule(input, output)) return input;
      }
      return -1;
    };
    const bool is_told = attributes.find(opregistry::kInPlace);
    overwritten_ = attributes.get<vector<int>>(opregistry::kInPlace, {});
    overwritten_.resize(OutputSize(), -1);
    for (int i = 0; i < OutputSize(); ++i) {
      if (overwritten_[i] < 0) overwritten_[i] = partner(op->legacy.must_be_in_place, i);
      int source = overwritten_[i];
      if (source < 0 && !is_told) source = partner(op->legacy.may_be_in_place, i);
      if (source >= 0) outputs_[i].CopyFrom(inputs_.at(source));
    }
  }

  vector<TensorBase> inputs_, outputs_;
  mutable std::map<int, TensorBase> on_host_;
  vector<int> overwritten_;  // for each output, an input or -1
};

template <class Context>
class Operator : public OperatorBase {
 public:
  Operator(const OperatorDef& def, Workspace* ws)
      : OperatorBase(def, ws), context_(ws->call.host) {}

  const TensorOn<Context>& Input(int index, DeviceType device = Context::kDevice) const {
    return OperatorBase::Input<TensorOn<Context>>(index, device);
  }
  template <class T>
  const T& Input(int index, DeviceType device) const {
    return OperatorBase::Input<T>(index, device);
  }
  TensorOn<Context>* Output(int index, DeviceType device = Context::kDevice) {
    return OperatorBase::Output<TensorOn<Context>>(index, device);
  }
  TensorBase* Output(int index, at::IntArrayRef sizes, at::TensorOptions options) {
    return OperatorBase::Output(index, sizes, options);
  }
  const Context* getContext() const { return &context_; }

  void resume(opregistry::Call& call) override {
    OperatorBase::resume(call);
    context_.move_to(call.host);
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
    return call(op, tensor.meta());
  }

  template <class Op>
  static bool call(Op* op, TypeMeta meta) {
    bool result = false;
    const bool matched =
        ((meta.Match<Types>() && (result = op->template DoRunWithType<Types>(), true)) || ...);
    OPREGISTRY_CHECK(matched, "there is no kernel for ", meta);
    return result;
  }
};

template <int...>
struct SkipIndices {};

// Stands for the CPU's operator of the same name. At first it took that class as an argument.
template <class... Ignored>
struct GPUFallbackOp {
  GPUFallbackOp(const OperatorDef&, Workspace*) {}
};
template <class Skipped>
using GPUFallbackOpEx = GPUFallbackOp<Skipped>;

namespace detail {

inline OperatorDef definition_of(const char* name, const opregistry::Call& call) {
  return {name, vector<string>(call.inputs.size()), vector<string>(call.outputs.size()),
          call.attributes, call.more_attributes};
}

template <class Op>
struct Instance {
  Instance(const char* name, opregistry::Call& call)
      : def(definition_of(name, call)), workspace(call), op(def, &workspace) {}

  OperatorDef def;
  Workspace workspace;
  Op op;
};

inline void run(OperatorBase& op, opregistry::Call& call) {
  OPREGISTRY_CHECK(op.RunOnDevice(), "RunOnDevice returned false");
  for (int i = 0; i < op.OutputSize(); ++i) {
    const TensorBase& output = *op.Output(i);
    // Memory of a tensor's own goes with the instance.
    if (!call.state && output.owns_memory())
      call.outputs[i] = opregistry::copy_on(call.device, output);
    else call.outputs[i] = output;
  }
}

template <class Op>
void register_class(const char* name, DeviceType device, Op* /*null*/) {
  opregistry::Operator& entry = opregistry::register_operator("caffe2", name);
  entry.legacy.kernel_decides_types = true;
  entry.add_kernel(device, opregistry::DType::Undefined, [name](opregistry::Call& call) {
#ifdef OPREGISTRY_PLUGIN
    static const char key = 0;
    if (std::shared_ptr<void>* kept = opregistry::kept_instance(&key)) {
      if (auto* instance = static_cast<Instance<Op>*>(kept->get())) {
        instance->def = definition_of(name, call);
        static_cast<OperatorBase&>(instance->op).resume(call);
      } else {
        *kept = std::make_shared<Instance<Op>>(name, call);
      }
      return run(static_cast<Instance<Op>*>(kept->get())->op, call);
    }
#endif
    Instance<Op> instance(name, call);
    run(instance.op, call);
  });
}

template <class... Ignored>
void register_class(const char* name, DeviceType, GPUFallbackOp<Ignored...>* /*null*/) {
  opregistry::register_operator("caffe2", name).schema.on_host();
}

}  // namespace detail
}  // namespace caffe2

#define USE_OPERATOR_BASE_FUNCTIONS                      \
  using ::caffe2::OperatorBase::GetRepeatedArgument;     \
  using ::caffe2::OperatorBase::GetSingleArgument;       \
  using ::caffe2::OperatorBase::HasArgument;             \
  using ::caffe2::OperatorBase::HasSingleArgumentOfType; \
  using ::caffe2::OperatorBase::IsInputOutputAlias;      \
  using ::caffe2::OperatorBase::InputSize;               \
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
// `new` finds the arguments of a class template that is named without any.
#define OPREGISTRY_CAFFE2_OPERATOR(name, device, ...)                        \
  OPREGISTRY_AT_LOAD(::caffe2::detail::register_class(                       \
      #name, device,                                                         \
      decltype(new __VA_ARGS__(std::declval<const ::caffe2::OperatorDef&>(), \
                               std::declval<::caffe2::Workspace*>())){}))
#define REGISTER_CPU_OPERATOR(name, ...) \
  OPREGISTRY_CAFFE2_OPERATOR(name, ::caffe2::CPU, __VA_ARGS__)
#define REGISTER_CUDA_OPERATOR(name, ...) \
  OPREGISTRY_CAFFE2_OPERATOR(name, ::caffe2::CUDA, __VA_ARGS__)
#define CAFFE2_MODULE(...) static_assert(true)
