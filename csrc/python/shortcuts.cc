#include "python/shortcuts.h"

#include "python/arrays.h"
#include "python/autograd.h"

namespace opregistry::python {
namespace {

// A plugin may have taken the name since the operator was looked up.
bool is_current(const Operator& op) {
  return registry_version() == 0 || find_operator(op.framework, op.name) == &op;
}

// A null object where the kernel does not apply. Out of a Function that comes as a Python error.
template <class Action>
py::object unless_unsupported(Action action) {
  try {
    return action();
  } catch (const Unsupported&) {
  } catch (const py::error_already_set& error) {
    if (!error.matches(error_type("NoKernelError"))) throw;
  }
  return {};
}

// The core converts more freely than torch's schemas do. Only what both accept is taken here.
bool add_attribute(Attributes& attributes, const AttributeSpec& spec, py::handle value) {
  PyObject* object = value.ptr();
  const bool is_list = PyTuple_CheckExact(object) || PyList_CheckExact(object);
  const bool is_single = PyLong_Check(object) || PyFloat_Check(object) || PyUnicode_Check(object);
  if (!(spec.type >= AttributeType::Ints ? is_list : is_single)) return false;
  std::optional<Attribute> attribute = to_attribute(value);
  if (!attribute || attributes.find(spec.name)) return false;
  const AttributeType type = type_of(*attribute);
  const bool is_widened = (type == AttributeType::Int && spec.type == AttributeType::Float) ||
                          (type == AttributeType::Ints && spec.type == AttributeType::Floats);
  if (type != spec.type && !is_widened) return false;
  attributes.set(spec.name, std::move(*attribute));
  return true;
}

// Torch has the inputs and then the attributes, each by position or by name.
std::optional<Attributes> attributes_among(const Schema& schema, const py::tuple& arguments,
                                           const py::dict& keywords) {
  const std::vector<AttributeSpec>& specs = schema.attributes;
  if (arguments.size() > schema.inputs.size() + specs.size()) return std::nullopt;
  Attributes attributes;
  for (size_t i = schema.inputs.size(); i < arguments.size(); ++i) {
    if (!add_attribute(attributes, specs[i - schema.inputs.size()], arguments[i]))
      return std::nullopt;
  }
  for (const auto& [key, value] : keywords) {
    const auto spec = std::find_if(specs.begin(), specs.end(),
                                   [name = name_in(key)](auto& each) { return each.name == name; });
    if (spec == specs.end() || !add_attribute(attributes, *spec, value)) return std::nullopt;
  }
  return attributes;
}

// A null object if the dispatcher must take the call.
py::object try_torch_op(const Operator& op, const py::tuple& arguments, const py::dict& keywords) {
  const Schema& schema = op.schema;
  Objects inputs;
  inputs.reserve(schema.inputs.size());
  for (const Port& port : schema.inputs) {
    const size_t index = inputs.size();
    inputs.push_back(index < arguments.size() ? py::object(arguments[index]) : py::none());
    if (!port.is_optional && inputs.back().is_none()) return {};
  }
  if (!is_plain_call(inputs) || has_function_mode_or_profiler()) return {};
  std::optional<Attributes> attributes = attributes_among(schema, arguments, keywords);
  if (!attributes) return {};
  return unless_unsupported([&]() -> py::object {
    Objects outputs = run_with_autograd(op, inputs, std::move(*attributes));
    outputs.resize(schema.outputs.size(), py::none());
    return outputs.size() == 1 ? outputs[0] : to_tuple(outputs);
  });
}

// A null object if the general route must take the call.
py::object try_direct(const Operator& op, const Objects& inputs, const py::dict& attributes) {
  static const py::handle out = interned("out").release(), req = interned("req").release();
  if (inputs.empty() || inputs[0].is_none() || !is_current(op)) return {};
  if (!attributes.empty() && (PyDict_Contains(attributes.ptr(), out.ptr()) ||
                              PyDict_Contains(attributes.ptr(), req.ptr())))
    return {};
  const bool on_arrays = are_dense_arrays(inputs);
  if (!on_arrays && !is_plain_call(inputs)) return {};
  return unless_unsupported([&]() -> py::object {
    Objects outputs = on_arrays ? run_on_arrays(op, inputs, to_attributes(op, attributes))
                                : run_with_autograd(op, inputs, to_attributes(op, attributes));
    while (outputs.size() > 1 && outputs.back().is_none()) outputs.pop_back();
    return outputs.size() == 1 ? outputs[0] : to_tuple(outputs);
  });
}

}  // namespace

py::object try_call(const Operator& op, const py::tuple& inputs, const py::dict& attributes) {
  const py::object result = try_direct(op, to_objects(inputs), attributes);
  return result ? result : py::reinterpret_borrow<py::object>(Py_NotImplemented);
}

py::object in_front_of(const Operator& op, const py::object& dispatcher) {
  const auto is_list = [](const Port& port) { return port.is_variadic; };
  for (const auto* ports : {&op.schema.inputs, &op.schema.outputs}) {
    if (std::any_of(ports->begin(), ports->end(), is_list)) return dispatcher;
  }
  return py::cpp_function(
      [&op, dispatcher](const py::args& arguments, const py::kwargs& keywords) {
        const py::object result = try_torch_op(op, arguments, keywords);
        return result ? result : call_with(dispatcher, arguments, keywords);
      },
      py::name(op.name.c_str()));
}

}  // namespace opregistry::python
