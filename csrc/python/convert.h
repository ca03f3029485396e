// Attributes and sizes on their way between Python and the core.
#pragma once

#include <pybind11/pybind11.h>

#include "opregistry/registry.h"

namespace opregistry::python {

namespace py = pybind11;

// None stands for the default. A sequence of strings is joined with commas.
Attributes to_attributes(const Operator& op, const py::dict& values);
py::dict to_python(const Attributes& attributes);

// Runs the shape function. An input is None or (dtype, sizes), and a size that is not an int is a
// symbol: any object that has +, -, * and //. `unknown()` makes a data-dependent size.
py::list infer(const Operator& op, const py::sequence& inputs, const py::dict& attributes,
               const py::object& unknown);

}  // namespace opregistry::python
