// Checks a call against its schema and hands it to the kernel.
#include <algorithm>

#include "core/checked_call.h"
#include "core/device.h"
#include "core/open_operator.h"
#include "core/staging.h"
#include "opregistry/registry.h"

namespace opregistry {
namespace {

const Port& port_at(const std::vector<Port>& ports, size_t index) {
  return ports[std::min(index, ports.size() - 1)];
}

bool is_omitted(const Port& port, const Attributes& attributes) {
  return !port.omitting_flag.empty() && attributes.get<bool>(port.omitting_flag);
}

// Puts the operator's name before the message of any error.
template <class Action>
auto naming_errors(const Operator& op, Action action) {
  try {
    return action();
  } catch (const Unsupported& error) {
    throw Unsupported(text(op.qualified_name(), ": ", error.what()));
  } catch (const Error& error) {
    throw Error(text(op.qualified_name(), ": ", error.what()));
  }
}

void run_kernel(const Kernel& kernel, Call& call) {
  const DeviceGuard guard(call);
  kernel(call);
  check_launches(call);
}

void run_again(CheckedCall& checked, Call& call) {
  call.attributes = std::move(checked.bound);
  call.dtype = checked.dtype;
  call.inputs.resize(std::max(call.inputs.size(), checked.op->schema.inputs.size()));
  call.outputs.resize(checked.outputs.size());
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (!checked.outputs[i]) continue;
    call.outputs[i] = Tensor::output(call.host, i);
    call.outputs[i].resize(*checked.outputs[i]);
  }
  run_kernel(*checked.kernel, call);
}

}  // namespace

DType Operator::check_dtypes(const std::vector<DType>& inputs, const Attributes& attributes) const {
  const DType first = inputs.empty() ? DType::Float32 : inputs[0];
  if (!schema.declared) return first;
  const std::vector<Port>& ports = schema.inputs;
  OPREGISTRY_CHECK(inputs.size() <= ports.size() || (!ports.empty() && ports.back().is_variadic),
                   "it takes at most ", ports.size(), " inputs, got ", inputs.size());
  const Port* leader = nullptr;
  DType common = first;
  for (size_t i = 0; i < std::max(inputs.size(), ports.size()); ++i) {
    const Port& port = port_at(ports, i);
    const DType dtype = i < inputs.size() ? inputs[i] : DType::Undefined;
    if (dtype == DType::Undefined) {
      OPREGISTRY_CHECK(port.is_optional, "input ", port.name, " is missing");
      continue;
    }
    OPREGISTRY_CHECK(!is_omitted(port, attributes), "input ", port.name, " was given although ",
                     port.omitting_flag, " is set");
    if (!port.dtypes.empty()) {
      OPREGISTRY_CHECK(std::count(port.dtypes.begin(), port.dtypes.end(), dtype), "input ",
                       port.name, " is ", dtype, " but must be one of ", port.dtypes);
    } else if (leader) {
      OPREGISTRY_CHECK(dtype == common, "input ", port.name, " is ", dtype, " but ", leader->name,
                       " is ", common);
    } else {
      leader = &port;
      common = dtype;
    }
  }
  return common;
}

TensorTypes Operator::output_types(DType dtype, Shapes inputs, const Attributes& attributes) const {
  inputs.resize(std::max(inputs.size(), schema.inputs.size()));
  Shapes shapes = schema.shape_function(inputs, attributes);
  TensorTypes types(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Port& port = schema.output_port(i, shapes.size());
    if (shapes[i]) types[i] = {port.dtypes.empty() ? dtype : port.dtypes[0], std::move(*shapes[i])};
  }
  return types;
}

TensorTypes Operator::infer(const TensorTypes& inputs, Attributes attributes) const {
  return naming_errors(*this, [&] {
    if (!schema.shape_function) return infer_open(*this, inputs, attributes);
    std::vector<DType> dtypes;
    Shapes shapes;
    for (const auto& input : inputs) {
      dtypes.push_back(input ? input->dtype : DType::Undefined);
      shapes.push_back(input ? std::optional(input->shape) : std::nullopt);
    }
    const Attributes bound = schema.bind(std::move(attributes));
    const DType dtype = check_dtypes(dtypes, bound);
    kernel_for(Device::CPU, dtype);
    return output_types(dtype, std::move(shapes), bound);
  });
}

void Operator::prepare_outputs(Call& call) const {
  Shapes shapes(call.inputs.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Tensor& input = call.inputs[i];
    if (input.present()) shapes[i].emplace(input.shape().begin(), input.shape().end());
  }
  const TensorTypes types = output_types(call.dtype, std::move(shapes), call.attributes);
  call.outputs.resize(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (!types[i]) continue;
    Shape shape;
    for (const Dim& size : types[i]->shape) shape.push_back(size.known() ? size.value() : 0);
    call.outputs[i] = Tensor::output(call.host, i);
    call.outputs[i].resize(std::move(shape));
  }
}

void Operator::run(Call& call) const {
  if (schema.computes_on_host && call.device == Device::CUDA && OPREGISTRY_WITH_CUDA) {
    return run_on_host(*this, call);
  }
  naming_errors(*this, [&] {
    const auto choose_kernel = [&]() -> const Kernel& {
      call.attributes = schema.bind(std::move(call.attributes));
      std::vector<DType> dtypes;
      dtypes.reserve(call.inputs.size());
      for (const Tensor& input : call.inputs) dtypes.push_back(input.dtype());
      call.dtype = check_dtypes(dtypes, call.attributes);
      call.inputs.resize(std::max(call.inputs.size(), schema.inputs.size()));
      return kernel_for(call.device, call.dtype);
    };
    if (!schema.shape_function) {
      const Kernel& kernel = choose_kernel();
      const DeviceGuard guard(call);
      return run_open(*this, kernel, call);
    }
    std::unique_ptr<CheckedCall> checked = take_checked_call(*this, call);
    if (checked) {
      run_again(*checked, call);
    } else {
      checked = std::make_unique<CheckedCall>(*this, call);
      checked->kernel = &choose_kernel();
      checked->dtype = call.dtype;
      prepare_outputs(call);
      for (const Tensor& output : call.outputs)
        checked->outputs.push_back(output.present() ? std::optional(output.shape()) : std::nullopt);
      run_kernel(*checked->kernel, call);
    }
    checked->bound = std::move(call.attributes);
    keep_checked_call(std::move(checked));
  });
}

}  // namespace opregistry
