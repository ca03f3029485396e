// REGISTER_OPERATOR and the kernels' macros, which may stand in different files.
#pragma once

#include "paddle/fluid/framework/makers.h"

namespace paddle::framework {
namespace detail {

// All that the plugin has registered under one name.
class Registration {
 public:
  static Registration& named(const std::string& name) {
    static auto* all = new std::map<std::string, Registration>;
    Registration& found = (*all)[name];
    found.declared_.entry = &opregistry::register_operator("paddle", name);
    return found;
  }

  // Any other class only told Paddle how to save memory.
  template <class Part>
  void add() {
    opregistry::LegacyFacts& legacy = entry().legacy;
    if constexpr (std::is_base_of_v<OperatorWithKernel, Part>) {
      make_ = [this](const AttributeMap& attributes) {
        return std::unique_ptr<OperatorWithKernel>(new Part(entry().name, {}, {}, attributes));
      };
      legacy.kernel_decides_types = true;
      legacy.infer = [this](const auto& inputs, const auto& given) { return infer(inputs, given); };
    } else if constexpr (std::is_base_of_v<OpProtoAndCheckerMaker, Part>) {
      Part maker;
      maker.declare_into(declared_);
      legacy.lists_all_attributes = true, legacy.output_count = legacy.outputs.size();
    } else if constexpr (std::is_base_of_v<GradOpDescMakerBase, Part>) {
      entry().gradient = [this](const opregistry::GradientRequest& request) {
        const ForwardCall forward{
            entry(), {entry().legacy, request}, completed(request.attributes)};
        const Part maker(forward);
        std::vector<opregistry::GradientStep> steps;
        for (const auto& each : static_cast<const GradOpDescMakerBase&>(maker)())
          steps.push_back(step_of(*each, request.attributes));
        return steps;
      };
    }
  }

  template <class... Kernels>
  void add_kernels(opregistry::Device device) {
    (kernels_.emplace(std::pair(device, opregistry::dtype_of<typename Kernels::ELEMENT_TYPE>()),
                      &compute<Kernels>),
     ...);
    if (entry().dtypes(device).empty())
      entry().add_kernel(device, {}, [this](opregistry::Call& call) { run(call); });
  }

 private:
  // The slot of each of a call's tensors.
  struct Layout {
    Names inputs, outputs;
  };

  template <class Kernel>
  static void compute(const ExecutionContext& context) {
    Kernel kernel;
    static_cast<OpKernel<typename Kernel::ELEMENT_TYPE>&>(kernel).Compute(context);
  }

  opregistry::Operator& entry() const { return *declared_.entry; }

  AttributeMap completed(const AttributeMap& given) const {
    AttributeMap attributes = entry().legacy.defaults;
    for (const auto& [name, value] : given.entries()) {
      if (!opregistry::is_reserved(name)) attributes.set(name, value);
    }
    for (const auto& check : declared_.checks) check(attributes);
    return attributes;
  }

  // A gradient operator has no maker, so its call names the slots: the inputs', then the outputs'.
  static opregistry::GradientStep step_of(const OpDesc& desc, const AttributeMap& forward) {
    opregistry::GradientStep step{desc.type, {}, {}, desc.attributes};
    Names slots;
    for (auto [map, names] :
         {std::pair(&desc.inputs, &step.inputs), {&desc.outputs, &step.outputs}}) {
      for (const auto& [slot, tensors] : *map) {
        names->insert(names->end(), tensors.begin(), tensors.end());
        slots.insert(slots.end(), tensors.size(), slot);
      }
    }
    step.attributes.set(opregistry::kSlots, to_attribute(slots));
    for (const auto& [name, value] : forward.entries()) {
      if (name.rfind(opregistry::kLodPrefix, 0) == 0) step.attributes.set(name, value);
    }
    return step;
  }

  Layout layout_of(size_t inputs, size_t outputs, const AttributeMap& given) const {
    if (given.find(opregistry::kSlots)) {
      const Names slots = phi::words_of(given.get<std::string>(opregistry::kSlots));
      OPREGISTRY_CHECK(inputs + outputs <= slots.size(), "it got more tensors than slots");
      return {{slots.begin(), slots.begin() + inputs}, {slots.end() - outputs, slots.end()}};
    }
    const auto spread = [](const Names& ports, size_t count, const opregistry::Attribute* given) {
      const std::vector<size_t> lengths = opregistry::port_lengths(ports, count, given);
      Names slots;
      for (size_t i = 0; i < ports.size(); ++i)
        slots.insert(slots.end(), lengths[i], phi::bare_name(ports[i]));
      return slots;
    };
    return {spread(entry().legacy.inputs, inputs, given.find(opregistry::kListLengths)),
            spread(entry().legacy.outputs, outputs, nullptr)};
  }

  Operands operands_of(const Layout& layout, const std::vector<opregistry::Tensor>& inputs,
                       platform::Place place, const AttributeMap& given) const {
    OPREGISTRY_CHECK(make_, "its kernels are registered, but REGISTER_OPERATOR is in another file");
    Operands operands{entry().name, {}, {}, completed(given)};
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string& slot = layout.inputs[i];
      if (!inputs[i].present()) continue;
      Variable& input = operands.inputs[slot].emplace_back(inputs[i], place, slot);
      if (given.find(opregistry::kLodPrefix + slot))
        input.set_lod(lod_of(given.get<opregistry::Ints>(opregistry::kLodPrefix + slot), input));
    }
    for (const std::string& port : entry().legacy.inputs) {
      OPREGISTRY_CHECK(port.find('?') != port.npos || operands.inputs.count(phi::bare_name(port)),
                       "input ", phi::bare_name(port), " is missing");
    }
    for (const std::string& slot : layout.outputs) {
      // An optional input that was left out has no gradient.
      const std::string input = phi::bare_name(slot);
      const bool is_absent = !operands.inputs.count(input) && slot != input &&
                             std::count(layout.inputs.begin(), layout.inputs.end(), input);
      if (!is_absent) operands.outputs[slot].emplace_back();
    }
    return operands;
  }

  static LoD lod_of(const opregistry::Ints& lengths, const Tensor& input) {
    if (lengths.empty()) return {};
    Vector<size_t> offsets{0};
    for (int64_t length : lengths) {
      OPREGISTRY_CHECK(length >= 0, "a sequence cannot have the length ", length);
      offsets.push_back(offsets.back() + length);
    }
    OPREGISTRY_CHECK(int64_t(offsets.back()) == input.dims()[0], "the lengths ", lengths,
                     " do not add up to the ", input.dims()[0], " rows of their tensor");
    return {offsets};
  }

  static std::vector<const Tensor*> outputs_of(const Layout& layout, Operands& operands) {
    std::vector<const Tensor*> outputs;
    std::map<std::string, size_t> taken;
    for (const std::string& slot : layout.outputs) {
      const std::vector<Variable>& list = operands.outputs[slot];
      outputs.push_back(list.empty() ? nullptr : &list[taken[slot]++]);
    }
    return outputs;
  }

  // Only the kernel knows the dtypes.
  opregistry::FixedTypes infer(const opregistry::FixedTypes& types,
                               const AttributeMap& given) const {
    std::vector<opregistry::Tensor> inputs(types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      if (types[i].dtype != opregistry::DType::Undefined)
        inputs[i] = {nullptr, types[i].dtype, types[i].shape};
    }
    const Layout layout = layout_of(inputs.size(), entry().output_count(given), given);
    Operands operands = operands_of(layout, inputs, {}, given);
    InferShapeContext shapes(operands);
    make_(operands.attributes)->InferShape(&shapes);
    opregistry::FixedTypes outputs;
    for (const Tensor* each : outputs_of(layout, operands))
      outputs.push_back({{}, each ? each->dims().sizes() : opregistry::Shape()});
    return outputs;
  }

  void run(opregistry::Call& call) const {
    const Layout layout = layout_of(call.inputs.size(), call.outputs.size(), call.attributes);
    platform::Place place{call.device, std::max(call.device_index, 0)};
    Operands operands = operands_of(layout, call.inputs, place, call.attributes);
    const auto op = make_(operands.attributes);
    InferShapeContext shapes(operands);
    op->InferShape(&shapes);
    const OpKernelType wanted = op->GetExpectedKernelType(ExecutionContext(operands, place));
    if (is_gpu_place(place) && is_cpu_place(wanted.place_)) {
      place = wanted.place_;
      for (auto& [slot, inputs] : operands.inputs) {
        for (Tensor& input : inputs) TensorCopySync(input, place, &input);
      }
    }
    const auto kernel = kernels_.find({place.kind, to_core(wanted.data_type_)});
    OPREGISTRY_CHECK(kernel != kernels_.end(), "there is no ", place, " kernel for ",
                     to_core(wanted.data_type_));
    kernel->second(ExecutionContext(operands, place));
    call.outputs.clear();
    for (const Tensor* output : outputs_of(layout, operands)) {
      call.outputs.emplace_back();
      if (!output || !output->IsInitialized()) continue;
      call.outputs.back() = {output->data<void>(), to_core(output->type()), output->dims().sizes()};
    }
  }

  Declarations declared_;
  std::function<std::unique_ptr<OperatorWithKernel>(const AttributeMap&)> make_;
  std::map<std::pair<opregistry::Device, opregistry::DType>, void (*)(const ExecutionContext&)>
      kernels_;
};

template <class... Parts>
void register_parts(const char* name) {
  (Registration::named(name).add<Parts>(), ...);
}

}  // namespace detail

template <class T>
struct EmptyGradOpMaker {};

}  // namespace paddle::framework

#define REGISTER_OPERATOR(name, ...) \
  OPREGISTRY_AT_LOAD(::paddle::framework::detail::register_parts<__VA_ARGS__>(#name));
#define REGISTER_OP_WITHOUT_GRADIENT REGISTER_OPERATOR

#define OPREGISTRY_FLUID_KERNELS(name, device, ...)                                     \
  OPREGISTRY_AT_LOAD(                                                                   \
      ::paddle::framework::detail::Registration::named(#name).add_kernels<__VA_ARGS__>( \
          ::opregistry::Device::device));
#define REGISTER_OP_CPU_KERNEL(name, ...) OPREGISTRY_FLUID_KERNELS(name, CPU, __VA_ARGS__)
#define REGISTER_OP_CUDA_KERNEL(name, ...) OPREGISTRY_FLUID_KERNELS(name, CUDA, __VA_ARGS__)

#define DECLARE_NO_NEED_BUFFER_VARS_INFERENCE(Name, ...) \
  struct Name {}
#define DECLARE_NO_NEED_BUFFER_VARS_INFERER DECLARE_NO_NEED_BUFFER_VARS_INFERENCE
#define DECLARE_INPLACE_OP_INFERER DECLARE_NO_NEED_BUFFER_VARS_INFERENCE
