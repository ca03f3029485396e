// Runs an operator on torch tensors. Nothing of libtorch is linked: DLPack lends the memory, and
// the rest goes through torch's Python functions. It knows nothing of autograd or tracing.
#pragma once

#include "python/host.h"

namespace opregistry::python {

// internals: the module of that name, which has torch's private functions.
// exchange: the capsule of DLPack's exchange table.
// dtypes: torch's dtype for each of the core's numbers.
// refuse(op, inputs): raises the reason why the kernel cannot take these tensors.
// multiply(dtype, add, a, b, out): None, or does a batched matrix product. Each operand is
// (scratch tensor, sizes, strides, offset), in elements.
void use_torch(const py::object& internals, const py::capsule& exchange, const py::dict& dtypes,
               const py::object& refuse, const py::object& multiply);

// Whether each input is None, or a Tensor or Parameter, and no subclass.
bool have_plain_types(const Objects& inputs);
// Of such inputs: whether none lacks strided memory of its own, as a meta or a sparse tensor does,
// or one that is only marked as all zeros.
bool have_memory(const Objects& inputs);

// A tensor in `out` must have its output's type and layout.
Objects run_on_tensors(const Operator& op, const Objects& inputs, Attributes attributes,
                       const Objects& out = {});

}  // namespace opregistry::python
