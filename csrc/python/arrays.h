// Runs an operator on NumPy arrays.
#pragma once

#include "python/host.h"

namespace opregistry::python {

// `dtypes` has NumPy's dtype for each of the core's numbers.
void use_numpy(const py::dict& dtypes);

// Whether each input is None, or an aligned, row-major ndarray of one of those dtypes.
bool are_dense_arrays(const Objects& inputs);

// `empty(shape, dtype)` makes the outputs. Left out, it is numpy.empty.
Objects run_on_arrays(const Operator& op, const Objects& inputs, Attributes attributes,
                      py::handle empty = {}, Layout layout = Layout::RowMajor);

}  // namespace opregistry::python
