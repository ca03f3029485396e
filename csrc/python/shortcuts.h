// Whole calls with no Python on the way. They serve what is usual: dense arrays, or tensors that
// nothing watches. Any other call is handed back, for the general route.
#pragma once

#include "python/convert.h"

namespace opregistry::python {

// What calling `lookup(name)` gives, or NotImplemented.
py::object try_call(const Operator& op, const py::tuple& inputs, const py::dict& attributes);

// A function that does what `dispatcher` does, which is the operator's entry in torch.ops.
py::object in_front_of(const Operator& op, const py::object& dispatcher);

}  // namespace opregistry::python
