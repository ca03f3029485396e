// opregistry._core: the registry as Python sees it. _core.pyi has the signatures.
#include "core/plugin.h"
#include "kernels/common/launcher.h"
#include "opregistry/exported.h"
#include "opregistry/node_state.h"
#include "python/arrays.h"
#include "python/autograd.h"
#include "python/gradient_plan.h"
#include "python/shortcuts.h"
#include "python/tensors.h"

namespace opregistry::python {
namespace {

void translate_errors(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Unsupported& error) {
    py::set_error(error_type("NoKernelError"), error.what());
  } catch (const Error& error) {
    py::set_error(error_type("Error"), error.what());
  }
}

std::vector<std::string> names_of(const std::vector<DType>& dtypes) {
  std::vector<std::string> names;
  for (DType dtype : dtypes) names.push_back(name_of(dtype));
  return names;
}

void bind_schema(py::module_& module) {
  py::class_<Port>(module, "Port")
      .def_readonly("name", &Port::name)
      .def_readonly("optional", &Port::is_optional)
      .def_readonly("variadic", &Port::is_variadic)
      .def_readonly("image", &Port::is_image)
      .def_readonly("omitted_by", &Port::omitting_flag)
      .def_property_readonly("dtypes", [](const Port& port) { return names_of(port.dtypes); });

  py::class_<AttributeSpec>(module, "AttributeSpec")
      .def_readonly("name", &AttributeSpec::name)
      .def_readonly("default", &AttributeSpec::fallback)
      .def_readonly("choices", &AttributeSpec::choices)
      .def_readonly("aliases", &AttributeSpec::aliases)
      .def_property_readonly("type", [](const AttributeSpec& spec) { return name_of(spec.type); });

  py::class_<Schema>(module, "Schema")
      .def_readonly("inputs", &Schema::inputs)
      .def_readonly("outputs", &Schema::outputs)
      .def_readonly("attributes", &Schema::attributes)
      .def_readonly("aliases", &Schema::aliases)
      .def_readonly("computes_on_host", &Schema::computes_on_host)
      .def_readonly("quirk", &Schema::doc)
      .def_readonly("onnx", &Schema::onnx_equivalent)
      .def_readonly("torch", &Schema::torch_equivalent)
      .def_property_readonly("prefers_half", [](const Schema& schema) {
        return schema.precision == MixedPrecision::Half;
      });
}

py::list gradient_steps(const Operator& op, const py::dict& attributes, std::vector<bool> wanted,
                        size_t output_count) {
  py::list steps;
  if (!op.gradient) return steps;
  const Attributes bound = op.schema.bind(to_attributes(op, attributes));
  for (const GradientStep& step : op.gradient({bound, std::move(wanted), output_count})) {
    steps.append(py::make_tuple(step.op, step.inputs, step.outputs, to_python(step.attributes)));
  }
  return steps;
}

py::dict bind_attributes(const Operator& op, const py::dict& attributes) {
  Attributes given = to_attributes(op, attributes);
  try {
    return to_python(op.schema.bind(std::move(given)));
  } catch (const Error& error) {
    throw Error(text(op.qualified_name(), ": ", error.what()));
  }
}

// `infer` takes and gives lists of (dtype, shape). The operator keeps it for good.
void declare(
    Operator& op, std::optional<std::vector<std::string>> attributes, const py::object& infer,
    std::optional<std::pair<std::string, std::array<std::vector<std::string>, 2>>> gradient) {
  forget_plans();
  if (attributes) op.legacy.attributes = *attributes, op.legacy.lists_all_attributes = true;
  if (gradient)
    op.gradient = single_step(gradient->first, gradient->second[0], gradient->second[1]);
  if (infer.is_none()) return;
  op.legacy.kernel_decides_types = false;
  op.legacy.infer = [function = infer.inc_ref()](const FixedTypes& inputs,
                                                 const Attributes& given) {
    const py::gil_scoped_acquire gil;
    py::list types;
    for (const FixedType& input : inputs)
      types.append(py::make_tuple(static_cast<int>(input.dtype), input.shape));
    Attributes own;
    for (const auto& [name, value] : given.entries()) {
      if (!is_reserved(name)) own.set(name, value);
    }
    FixedTypes outputs;
    for (const auto& [dtype, shape] :
         function(types, to_python(own)).cast<std::vector<std::pair<int, Shape>>>())
      outputs.push_back({DType(dtype), shape});
    return outputs;
  };
}

void bind_operator(py::module_& module) {
  py::class_<Operator, std::unique_ptr<Operator, py::nodelete>>(module, "Operator")
      .def_readonly("framework", &Operator::framework)
      .def_readonly("name", &Operator::name)
      .def_readonly("schema", &Operator::schema)
      .def("dtypes",
           [](const Operator& op, const std::string& device) {
             return names_of(op.dtypes(device == "cpu" ? Device::CPU : Device::CUDA));
           })
      .def_property_readonly("is_open", [](const Operator& op) { return !op.schema.declared; })
      .def_property_readonly("legacy_names",
                             [](const Operator& op) {
                               return py::make_tuple(op.legacy.inputs, op.legacy.outputs,
                                                     op.legacy.attributes);
                             })
      .def_property_readonly("lists_all_attributes",
                             [](const Operator& op) { return op.legacy.lists_all_attributes; })
      .def_property_readonly("legacy_defaults",
                             [](const Operator& op) { return to_python(op.legacy.defaults); })
      .def("declare", declare)
      .def("bind", bind_attributes)
      .def("infer", infer)
      .def("gradient_steps", gradient_steps)
      .def("run_on_arrays",
           [](const Operator& op, const py::list& inputs, const py::dict& attributes,
              py::handle empty, bool channels_last) {
             return run_on_arrays(op, to_objects(inputs), to_attributes(op, attributes), empty,
                                  channels_last ? Layout::ChannelsLast : Layout::RowMajor);
           })
      .def("run_on_tensors",
           [](const Operator& op, const Objects& inputs, const py::dict& attributes,
              const Objects& out) {
             return run_on_tensors(op, inputs, to_attributes(op, attributes), out);
           })
      .def("run_with_autograd",
           [](const Operator& op, const Objects& inputs, const py::dict& attributes) {
             return run_with_autograd(op, inputs, to_attributes(op, attributes));
           })
      .def("save",
           [](const Operator& op, py::handle ctx, const py::dict& attributes, const Objects& inputs,
              const Objects& outputs) {
             save(ctx, op, to_attributes(op, attributes), inputs, outputs);
           })
      .def("try_call", try_call)
      .def("in_front_of", in_front_of);
}

// Python leaves alone the kernels that only the custom-op library needs.
const Operator* find_visible_operator(const std::string& framework, const std::string& name) {
  const Operator* op = find_operator(framework, name);
  return op && !is_only_for_exported_files(*op) ? op : nullptr;
}

std::vector<const Operator*> visible_operators() {
  std::vector<const Operator*> operators;
  for (const Operator* op : all_operators()) {
    if (!is_only_for_exported_files(*op)) operators.push_back(op);
  }
  return operators;
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator(translate_errors);
  keep_forked_children_serial();
  bind_schema(module);
  bind_operator(module);
  module.def("find_operator", find_visible_operator, py::return_value_policy::reference);
  module.def("all_operators", visible_operators, py::return_value_policy::reference);
  module.def(
      "open_plugin", [](const std::string& path) { return open_plugin(path).operators; },
      py::return_value_policy::reference);
  module.def("register_plugin", [](const std::string& path) {
    register_plugin(open_plugin(path), true);
    forget_plans();
  });
  module.def("use_numpy", use_numpy);
  module.def("use_torch", use_torch);
  module.def("use_autograd", use_autograd);
  module.def("is_watched", is_watched);
  module.def("forward", forward);
  module.def("backward", backward);
  py::class_<NodeState, std::shared_ptr<NodeState>>(module, "NodeState")
      .def(py::init(&node_state_named))
      .def("clear", [](NodeState& state) {
        const py::gil_scoped_release release;
        const std::lock_guard lock(state.mutex);
        state.instances.clear();
      });
  module.def("cpu_isa", [] { return name_of(kernels::cpu_isa()); });
  module.attr("WITH_CUDA") = static_cast<bool>(OPREGISTRY_WITH_CUDA);
}

}  // namespace opregistry::python
