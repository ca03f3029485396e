// Runs an operator on memory that Python owns.
#pragma once

#include "python/convert.h"

namespace opregistry::python {

// A buffer is a dense NumPy array, or any object with data_ptr().
// inputs: None or (buffer, dtype, shape) for each input.
// allocate(dtype, shape, index): gives a buffer for that output, or for scratch if index is -1.
// given: the outputs for which `allocate` returns a tensor of the caller's.
// device: -1 for the CPU, else a CUDA device's number. threads: 0 takes OpenMP's default.
// multiply(dtype, add, a, b, out): None, or does a batched matrix product. Each operand is
// (scratch buffer, sizes, strides, offset), in elements.
// Returns the output buffers, with None for an output that was not produced.
py::list run(const Operator& op, const py::list& inputs, const py::dict& attributes,
             const py::object& allocate, const py::tuple& given, bool channels_last, int device,
             uintptr_t stream, int threads, const py::object& multiply);

// OpenMP's threads do not survive a fork, and waiting for them would hang the child.
void keep_forked_children_serial();

}  // namespace opregistry::python
