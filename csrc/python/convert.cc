#include "python/convert.h"

#include <map>

namespace opregistry::python {
namespace {

// Nothing unless it is one of Python's own flags, numbers or strings.
std::optional<Attribute> from_builtin(py::handle value) {
  PyObject* object = value.ptr();
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyLong_Check(object)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    return overflow ? std::nullopt : std::optional<Attribute>(number);
  }
  if (!PyUnicode_Check(object)) return std::nullopt;
  Py_ssize_t size = 0;
  if (const char* letters = PyUnicode_AsUTF8AndSize(object, &size))
    return std::string(letters, size);
  PyErr_Clear();
  return std::nullopt;
}

bool is_list(py::handle value) { return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr()); }

// Python's own value for one of NumPy or torch.
py::object as_builtin(py::handle given) {
  const auto is_builtin = [](py::handle each) {
    PyObject* object = each.ptr();
    return PyLong_Check(object) || is_list(each) || PyUnicode_Check(object) ||
           PyFloat_Check(object);
  };
  py::object value = py::reinterpret_borrow<py::object>(given);
  // A long double has tolist too, and it gives a long double.
  for (const char* method : {"tolist", "__index__", "__float__"}) {
    if (is_builtin(value)) break;
    if (py::hasattr(value, method)) value = value.attr(method)();
  }
  return value;
}

std::optional<Attribute> from_sequence(const py::tuple& items) {
  Ints ints;
  Floats floats;  // all the numbers, once one of them is a float
  std::string words;
  size_t word_count = 0;
  ints.reserve(items.size());
  for (const py::handle item : items) {
    const auto element = from_builtin(as_builtin(item));
    if (!element) return std::nullopt;
    if (auto* word = std::get_if<std::string>(&*element)) {
      words += (word_count++ ? "," : "") + *word;
    } else if (auto* number = std::get_if<double>(&*element)) {
      if (floats.empty()) floats.assign(ints.begin(), ints.end());
      floats.push_back(*number);
    } else {
      auto* flag = std::get_if<bool>(&*element);
      ints.push_back(flag ? *flag : std::get<int64_t>(*element));
      if (!floats.empty()) floats.push_back(static_cast<double>(ints.back()));
    }
  }
  if (word_count)
    return word_count == items.size() ? std::optional<Attribute>(words) : std::nullopt;
  return floats.empty() ? Attribute(std::move(ints)) : Attribute(std::move(floats));
}

class Symbols {
 public:
  explicit Symbols(py::object unknown) : unknown_(std::move(unknown)) {}

  Dim to_dim(py::handle size) {
    if (PyLong_Check(size.ptr())) return size.cast<int64_t>();
    objects_.push_back(py::reinterpret_borrow<py::object>(size));
    return Dim::symbol(objects_.size() - 1);
  }

  py::object evaluate(const Dim& dim) {
    if (dim.known()) return py::int_(dim.value());
    const Dim::Expression& expression = *dim.expression();
    if (expression.kind == Dim::Kind::Symbol) return objects_.at(expression.left.value());
    if (expression.kind == Dim::Kind::DataDependent) {
      py::object& size = unknowns_[&expression];
      return size ? size : size = unknown_();
    }
    const py::object left = evaluate(expression.left), right = evaluate(expression.right);
    if (expression.kind == Dim::Kind::Add) return left + right;
    if (expression.kind == Dim::Kind::Subtract) return left - right;
    if (expression.kind == Dim::Kind::Multiply) return left * right;
    return py::module_::import("operator").attr("floordiv")(left, right);
  }

 private:
  py::object unknown_;
  std::vector<py::object> objects_;
  std::map<const Dim::Expression*, py::object> unknowns_;
};

}  // namespace

Objects to_objects(const py::tuple& items) {
  Objects objects;
  objects.reserve(items.size());
  for (py::handle item : items) objects.push_back(py::reinterpret_borrow<py::object>(item));
  return objects;
}

py::tuple to_tuple(const Objects& objects) {
  py::tuple items(objects.size());
  for (size_t i = 0; i < objects.size(); ++i)
    PyTuple_SET_ITEM(items.ptr(), i, objects[i].inc_ref().ptr());
  return items;
}

py::tuple to_tuple(const Shape& sizes) {
  py::tuple items(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i)
    PyTuple_SET_ITEM(items.ptr(), i, py::int_(sizes[i]).release().ptr());
  return items;
}

Objects by_number(const py::dict& table) {
  Objects values;
  for (const auto& [key, value] : table) {
    const auto number = key.cast<size_t>();
    values.resize(std::max(values.size(), number + 1));
    values[number] = py::reinterpret_borrow<py::object>(value);
  }
  return values;
}

py::str interned(const char* name) {
  return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(name));
}

std::string_view name_in(py::handle key) {
  Py_ssize_t size = 0;
  const char* letters = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
  if (!letters) throw py::error_already_set();
  return {letters, static_cast<size_t>(size)};
}

py::object error_type(const char* name) {
  return py::module_::import("opregistry.errors").attr(name);
}

std::optional<Attribute> to_attribute(py::handle given) {
  const py::object value = as_builtin(given);
  return is_list(value) ? from_sequence(value) : from_builtin(value);
}

Attributes to_attributes(const Operator& op, const py::dict& values) {
  Attributes attributes;
  for (const auto& [key, value] : values) {
    if (value.is_none()) continue;
    auto attribute = to_attribute(value);
    OPREGISTRY_CHECK(attribute, op.qualified_name(), ": attribute ", key.cast<std::string>(),
                     " cannot be ", py::repr(value).cast<std::string>());
    attributes.set(std::string(name_in(key)), std::move(*attribute));
  }
  return attributes;
}

py::dict to_python(const Attributes& attributes) {
  py::dict values;
  for (const auto& [name, value] : attributes.entries()) values[py::str(name)] = py::cast(value);
  return values;
}

py::list infer(const Operator& op, const py::sequence& inputs, const py::dict& attributes,
               const py::object& unknown) {
  Symbols symbols(unknown);
  TensorTypes types(inputs.size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (inputs[i].is_none()) continue;
    const py::tuple input = inputs[i];
    types[i] = {DType(input[0].cast<int>()), {}};
    for (py::handle size : input[1]) types[i]->shape.push_back(symbols.to_dim(size));
  }
  py::list outputs;
  for (const auto& type : op.infer(types, to_attributes(op, attributes))) {
    if (!type) {
      outputs.append(py::none());
      continue;
    }
    py::list sizes;
    for (const Dim& size : type->shape) sizes.append(symbols.evaluate(size));
    outputs.append(py::make_tuple(static_cast<int>(type->dtype), sizes));
  }
  return outputs;
}

}  // namespace opregistry::python
