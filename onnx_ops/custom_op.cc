#include "custom_op.h"

#include "kernel.h"

namespace opregistry::ort {
namespace {

const Declaration& self(const CustomOp* op) { return *static_cast<const Declaration*>(op); }
const Schema& schema(const CustomOp* op) { return self(op).op.schema; }

// A port that takes several types is declared as "any"; the registry checks it on each call.
int element_type(const CustomOp* op, const Port& port) {
  if (port.dtypes.empty()) return static_cast<int>(self(op).dtype);
  return static_cast<int>(port.dtypes.size() == 1 ? port.dtypes[0] : DType::Undefined);
}

int characteristic(const Port& port) {
  return port.is_variadic ? kVariadic : port.is_optional ? kOptional : kRequired;
}

// onnxruntime admits a list only as the last output, so the ports after one join it. The graph's
// value_info must then give their types.
bool has_mixed_list(const Schema& schema, size_t index) {
  return schema.outputs[index].is_variadic && index + 1 < schema.outputs.size();
}

size_t declared_outputs(const Schema& schema) {
  for (size_t i = 0; i < schema.outputs.size(); ++i) {
    if (has_mixed_list(schema, i)) return i + 1;
  }
  return schema.outputs.size();
}

}  // namespace

Declaration::Declaration(const Operator& op, std::string node_type, Device device, DType dtype)
    : CustomOp{}, op(op), node_type(std::move(node_type)), device(device), dtype(dtype) {
  using Op = const CustomOp*;
  version = kApiVersion;
  name = [](Op op) { return self(op).node_type.c_str(); };
  provider = [](Op op) {
    return self(op).device == Device::CUDA ? "CUDAExecutionProvider" : "CPUExecutionProvider";
  };
  input_count = [](Op op) { return schema(op).inputs.size(); };
  output_count = [](Op op) { return declared_outputs(schema(op)); };
  input_type = [](Op op, size_t i) { return element_type(op, schema(op).inputs[i]); };
  output_type = [](Op op, size_t i) {
    return has_mixed_list(schema(op), i) ? 0 : element_type(op, schema(op).outputs[i]);
  };
  input_characteristic = [](Op op, size_t i) { return characteristic(schema(op).inputs[i]); };
  output_characteristic = [](Op op, size_t i) { return characteristic(schema(op).outputs[i]); };
  input_memory_type = [](Op, size_t) { return kDefaultMemory; };
  variadic_input_least = variadic_output_least = [](Op) { return 1; };
  variadic_input_homogeneous = [](Op) { return 1; };
  variadic_output_homogeneous = [](Op op) -> int {
    return declared_outputs(schema(op)) == schema(op).outputs.size();
  };
  create = [](Op op, const Api*, const KernelInfo* info, void** kernel) {
    return as_status([&] { *kernel = new NodeKernel(self(op).op, self(op).device, info); });
  };
  compute = [](void* kernel, KernelContext* context) {
    return as_status([&] { static_cast<const NodeKernel*>(kernel)->compute(context); });
  };
  destroy = [](void* kernel) { delete static_cast<NodeKernel*>(kernel); };
}

}  // namespace opregistry::ort
