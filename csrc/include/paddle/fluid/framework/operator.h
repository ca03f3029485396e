// Fluid's operators and kernels, and the contexts through which they see a call.
#pragma once

#include "paddle/fluid/framework/tensor.h"
#include "paddle/tensor_names.h"

namespace paddle::framework {

using AttributeMap = opregistry::Attributes;

inline std::string GradVarName(const std::string& name) { return name + "@GRAD"; }

template <class T>
T attribute_of(const AttributeMap& attributes, const std::string& name) {
  if constexpr (!std::is_same_v<T, std::vector<std::string>>) return attributes.get<T>(name);
  else if (opregistry::type_of(attributes.at(name)) != opregistry::AttributeType::String) return {};
  else return phi::words_of(attributes.get<std::string>(name));
}

struct AttrReader {
  template <class T>
  T Get(const std::string& name) const {
    return attribute_of<T>(attributes, name);
  }

  const AttributeMap& attributes;
};

// Every variable here holds a dense tensor.
class Variable : public Tensor {
 public:
  using Tensor::Tensor;

  template <class T>
  bool IsType() const {
    return std::is_same_v<T, Tensor>;
  }
  template <class T>
  const T& Get() const {
    return *this;
  }
  template <class T>
  T* GetMutable() {
    return this;
  }
};

// The tensors and attributes of one call. Not in Paddle.
struct Operands {
  using Slots = std::map<std::string, std::vector<Variable>>;

  static Variable* single(Slots& slots, const std::string& name) {
    PADDLE_ENFORCE_LE(slots[name].size(), 1, "%s holds several tensors.", name);
    return slots[name].empty() ? nullptr : &slots[name][0];
  }

  std::string type;
  Slots inputs, outputs;
  AttributeMap attributes;
};

class InferShapeContext {
 public:
  explicit InferShapeContext(Operands& operands) : operands_(operands) {}

  bool IsRuntime() const { return true; }
  AttrReader Attrs() const { return {operands_.attributes}; }
  bool HasInput(const std::string& name) const { return !operands_.inputs[name].empty(); }
  bool HasOutput(const std::string& name) const { return !operands_.outputs[name].empty(); }
  bool HasInputs(const std::string& name) const { return HasInput(name); }
  bool HasOutputs(const std::string& name) const { return HasOutput(name); }

  // Sources only count these names.
  std::vector<std::string> Inputs(const std::string& name) const {
    return std::vector(operands_.inputs[name].size(), name);
  }
  std::vector<std::string> Outputs(const std::string& name) const {
    return std::vector(operands_.outputs[name].size(), name);
  }

  DDim GetInputDim(const std::string& name) const {
    OPREGISTRY_CHECK(HasInput(name), "input ", name, " is missing");
    return operands_.inputs[name][0].dims();
  }
  std::vector<DDim> GetInputsDim(const std::string& name) const {
    std::vector<DDim> dims;
    for (const Tensor& input : operands_.inputs[name]) dims.push_back(input.dims());
    return dims;
  }

  void SetOutputDim(const std::string& name, const DDim& dims) { SetOutputsDim(name, {dims}); }
  void SetOutputsDim(const std::string& name, const std::vector<DDim>& dims) {
    std::vector<Variable>& outputs = operands_.outputs[name];
    for (size_t i = 0; i < std::min(dims.size(), outputs.size()); ++i) outputs[i].Resize(dims[i]);
  }
  void ShareDim(const std::string& input, const std::string& output, size_t i = 0, size_t j = 0) {
    if (HasOutput(output)) operands_.outputs[output].at(j).Resize(GetInputsDim(input).at(i));
  }

  // An output has no LoD here.
  void ShareLoD(const std::string&, const std::string&, size_t = 0, size_t = 0) const {}
  void SetLoDLevel(const std::string&, int, size_t = 0) const {}

 private:
  Operands& operands_;
};

class ExecutionContext {
 public:
  ExecutionContext(Operands& operands, platform::Place place)
      : operands_(operands), place_(place), gpu_(platform::CUDAPlace(place.device)) {}

  const std::string& Type() const { return operands_.type; }
  platform::Place GetPlace() const { return place_; }

  template <class T>
  T Attr(const std::string& name) const {
    return attribute_of<T>(operands_.attributes, name);
  }
  bool HasAttr(const std::string& name) const { return operands_.attributes.find(name); }

  const Variable* InputVar(const std::string& name) const {
    return Operands::single(operands_.inputs, name);
  }
  Variable* OutputVar(const std::string& name) const {
    return Operands::single(operands_.outputs, name);
  }
  size_t InputSize(const std::string& name) const { return operands_.inputs[name].size(); }
  size_t OutputSize(const std::string& name) const { return operands_.outputs[name].size(); }
  bool HasInput(const std::string& name) const { return InputSize(name); }
  bool HasOutput(const std::string& name) const { return OutputSize(name); }

  template <class T>
  const T* Input(const std::string& name) const {
    return InputVar(name);
  }
  template <class T>
  T* Output(const std::string& name) const {
    return OutputVar(name);
  }
  template <class T>
  std::vector<const T*> MultiInput(const std::string& name) const {
    return addresses<const T>(operands_.inputs[name]);
  }
  template <class T>
  std::vector<T*> MultiOutput(const std::string& name) const {
    return addresses<T>(operands_.outputs[name]);
  }

  template <class Context = platform::DeviceContext>
  const Context& device_context() const {
    const platform::DeviceContext* context = &cpu_;
    if (is_gpu_place(place_)) context = &gpu_;
    return static_cast<const Context&>(*context);
  }
  const platform::CUDADeviceContext& cuda_device_context() const {
    PADDLE_ENFORCE(is_gpu_place(place_), "It needs CUDA tensors.");
    return gpu_;
  }

  template <class T, class Context>
  Tensor AllocateTmpTensor(const DDim& dims, const Context& context) const {
    Tensor tensor;
    return tensor.mutable_data<T>(dims, context.GetPlace()), tensor;
  }

  const Operands& operands() const { return operands_; }  // not in Paddle

 private:
  template <class T>
  static std::vector<T*> addresses(std::vector<Variable>& variables) {
    std::vector<T*> pointers;
    for (Variable& each : variables) pointers.push_back(&each);
    return pointers;
  }

  Operands& operands_;
  platform::Place place_;
  platform::CPUDeviceContext cpu_;
  platform::CUDADeviceContext gpu_;
};

enum class DataLayout { kNHWC, kNCHW, kAnyLayout };
enum class LibraryType { kPlain };

struct OpKernelType {
  template <class... Ignored>
  OpKernelType(proto::VarType::Type type, platform::Place place, Ignored...)
      : data_type_(type), place_(place) {}
  template <class... Ignored>
  OpKernelType(proto::VarType::Type type, const platform::DeviceContext& context, Ignored...)
      : OpKernelType(type, context.GetPlace()) {}

  proto::VarType::Type data_type_;
  platform::Place place_;
};

inline proto::VarType::Type GetDataTypeOfVar(const Variable* variable) { return variable->type(); }

template <class T>
class OpKernel {
 public:
  using ELEMENT_TYPE = T;
  virtual ~OpKernel() = default;
  virtual void Compute(const ExecutionContext& context) const = 0;
};

using VariableNameMap = std::map<std::string, std::vector<std::string>>;

class OperatorWithKernel {
 public:
  OperatorWithKernel(const std::string& type, const VariableNameMap&, const VariableNameMap&,
                     const AttributeMap& attributes)
      : type_(type), attributes_(attributes) {}
  virtual ~OperatorWithKernel() = default;

  const std::string& Type() const { return type_; }
  template <class T>
  T Attr(const std::string& name) const {
    return attribute_of<T>(attributes_, name);
  }

  virtual void InferShape(InferShapeContext* context) const = 0;

  virtual OpKernelType GetExpectedKernelType(const ExecutionContext& context) const {
    std::set<proto::VarType::Type> types;
    for (const auto& [name, inputs] : context.operands().inputs) {
      for (const Tensor& input : inputs) types.insert(input.type());
    }
    OPREGISTRY_CHECK(types.size() == 1, "its inputs must have one dtype");
    return {*types.begin(), context.GetPlace()};
  }

  proto::VarType::Type IndicateVarDataType(const ExecutionContext& context,
                                           const std::string& name) const {
    OPREGISTRY_CHECK(context.HasInput(name), "input ", name, " is missing");
    return context.MultiInput<Tensor>(name)[0]->type();
  }

 private:
  std::string type_;
  AttributeMap attributes_;
};

}  // namespace paddle::framework

#define OP_INOUT_CHECK(condition, kind, name, type) \
  OPREGISTRY_CHECK(condition, kind, " ", name, " is missing")
