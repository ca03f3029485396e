#include "custom_op.h"

#include "kernel.h"

namespace opregistry::ort {
namespace {

const Declaration& self(const CustomOp* op) { return *static_cast<const Declaration*>(op); }

Slot slot_of(const Port& port, DType dtype) {
  if (!port.dtypes.empty()) dtype = port.dtypes.size() == 1 ? port.dtypes[0] : DType::Undefined;
  return {dtype, port.is_variadic ? kVariadic : port.is_optional ? kOptional : kRequired};
}

std::vector<Slot> slots_of(const std::vector<Port>& ports, const std::vector<size_t>& order,
                           DType dtype) {
  std::vector<Slot> slots;
  for (size_t i = 0; i < (order.empty() ? ports.size() : order.size()); ++i) {
    slots.push_back(slot_of(ports[order.empty() ? i : order[i]], dtype));
  }
  return slots;
}

std::vector<Slot> input_slots(const Binding& binding, DType dtype) {
  if (!binding.op.schema.declared) return {{DType::Undefined, kVariadic}};
  std::vector<Slot> slots = slots_of(binding.op.schema.inputs, binding.inputs, dtype);
  if (binding.inputs.empty()) return slots;
  // Without its optional inputs the node's others move up, so a slot may have to take two types.
  std::vector<Slot> required;
  for (const Slot& slot : slots) {
    if (slot.characteristic == kRequired) required.push_back(slot);
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i].characteristic = i < required.size() ? kRequired : kOptional;
    if (i < required.size() && required[i].dtype != slots[i].dtype) slots[i].dtype = {};
  }
  return slots;
}

std::vector<Slot> output_slots(const Binding& binding, DType dtype) {
  if (!binding.op.schema.declared) return {{DType::Undefined, kVariadic}};
  std::vector<Slot> slots;
  for (DType fixed : binding.node.output_types) slots.push_back({fixed, kRequired});
  if (!slots.empty()) return slots;
  slots = slots_of(binding.op.schema.outputs, binding.outputs, dtype);
  for (size_t i = 0; i + 1 < slots.size(); ++i) {
    // onnxruntime admits a list only as the last output, so the ports after one join it. The
    // graph's value_info must then give their types.
    if (slots[i].characteristic == kVariadic) slots.resize(i + 1), slots[i].dtype = {};
  }
  // A node that reorders its outputs has no gaps either.
  for (size_t i = slots.size(); !binding.outputs.empty() && i-- > 1;) {
    if (slots[i].characteristic == kRequired) slots[i - 1].characteristic = kRequired;
  }
  return slots;
}

}  // namespace

Declaration::Declaration(const Binding& binding, Device device, DType dtype)
    : CustomOp{},
      binding(binding),
      device(device),
      inputs(input_slots(binding, dtype)),
      outputs(output_slots(binding, dtype)) {
  using Op = const CustomOp*;
  version = kApiVersion;
  name = [](Op op) { return self(op).binding.node.type.c_str(); };
  provider = [](Op op) {
    return self(op).device == Device::CUDA ? "CUDAExecutionProvider" : "CPUExecutionProvider";
  };
  input_count = [](Op op) { return self(op).inputs.size(); };
  output_count = [](Op op) { return self(op).outputs.size(); };
  input_type = [](Op op, size_t i) { return static_cast<int>(self(op).inputs[i].dtype); };
  output_type = [](Op op, size_t i) { return static_cast<int>(self(op).outputs[i].dtype); };
  input_characteristic = [](Op op, size_t i) -> int { return self(op).inputs[i].characteristic; };
  output_characteristic = [](Op op, size_t i) -> int { return self(op).outputs[i].characteristic; };
  input_memory_type = [](Op, size_t) { return kDefaultMemory; };
  variadic_input_least = variadic_output_least = [](Op) { return 1; };
  variadic_input_homogeneous = [](Op op) -> int { return self(op).binding.op.schema.declared; };
  variadic_output_homogeneous = [](Op op) -> int {
    return self(op).outputs.back().dtype != DType::Undefined;
  };
  create = [](Op op, const Api*, const KernelInfo* info, void** kernel) {
    return as_status([&] { *kernel = new NodeKernel(self(op).binding, self(op).device, info); });
  };
  compute = [](void* kernel, KernelContext* context) {
    return as_status([&] { static_cast<const NodeKernel*>(kernel)->compute(context); });
  };
  destroy = [](void* kernel) { delete static_cast<NodeKernel*>(kernel); };
}

}  // namespace opregistry::ort
