// Attributes, sizes and lists on their way between Python and the core.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "opregistry/registry.h"

namespace opregistry::python {

namespace py = pybind11;

// Inputs or outputs, with None for one that is absent.
using Objects = std::vector<py::object>;

Objects to_objects(const py::tuple& items);
py::tuple to_tuple(const Objects& objects);
py::tuple to_tuple(const Shape& sizes);

// The values of a table whose keys are small numbers, each at its key.
Objects by_number(const py::dict& table);

inline bool is_true(const py::object& value) { return value.ptr() != Py_False && py::bool_(value); }
py::str interned(const char* name);
// It lasts as long as the key does.
std::string_view name_in(py::handle key);
// A class of opregistry.errors.
py::object error_type(const char* name);

// Takes over what a function of Python's C interface returned, or throws the error that it set.
inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// These two call a function. pybind11 would first convert or copy the arguments.
template <class... Handles>
py::object invoke(py::handle function, const Handles&... arguments) {
  PyObject* const stack[] = {arguments.ptr()..., nullptr};
  return checked(PyObject_Vectorcall(function.ptr(), stack, sizeof...(arguments), nullptr));
}
inline py::object call_with(py::handle function, py::handle arguments, py::handle keywords = {}) {
  return checked(PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr()));
}

std::optional<Attribute> to_attribute(py::handle value);
// None stands for the default. A sequence of strings is joined with commas.
Attributes to_attributes(const Operator& op, const py::dict& values);
py::dict to_python(const Attributes& attributes);

// Runs the shape function. An input is None or (dtype, sizes), and a size that is not an int is a
// symbol: any object that has +, -, * and //. `unknown()` makes a data-dependent size.
py::list infer(const Operator& op, const py::sequence& inputs, const py::dict& attributes,
               const py::object& unknown);

}  // namespace opregistry::python
