// A core operator in torch's autograd: what a call saves, and the steps that give its gradients.
#pragma once

#include "python/host.h"

namespace opregistry::python {

// internals: the module of that name, which has torch's private functions.
// apply(*inputs): of the autograd.Function whose methods are `forward` and `backward` below.
// encoded_types(inputs): what `step` finds in ctx.input_types, for an operator with no schema.
// step(ctx, op, inputs, output names, attributes): runs a step that is watched or has no schema.
// through_lowering(op, attributes, wanted, inputs, upstream): for an operator with no steps.
// without_derivative(op, output, saved): that output, as a tensor that refuses a gradient.
void use_autograd(const py::object& internals, const py::object& apply,
                  const py::object& encoded_types, const py::object& step,
                  const py::object& through_lowering, const py::object& without_derivative);

// Tracers, transforms and tensor subclasses see only what passes through torch's dispatcher.
bool is_watched(const Objects& inputs);

// For a shortcut: nothing watches, and autocast is off. A tensor with no memory shows later, as
// Unsupported or NoKernelError.
bool is_plain_call(const Objects& inputs);

// These see a call of torch.ops, and leave a direct one alone.
bool has_function_mode_or_profiler();

// Runs a call that is not watched, and records it if a gradient may be asked for.
Objects run_with_autograd(const Operator& op, const Objects& inputs, Attributes attributes);

py::tuple forward(py::handle ctx, const py::args& inputs);

// Keeps in `ctx` what `backward` will need, and no more.
void save(py::handle ctx, const Operator& op, const Attributes& attributes, const Objects& inputs,
          const Objects& outputs);

// One gradient for each input, or None.
py::tuple backward(py::handle ctx, const py::args& upstream);

}  // namespace opregistry::python
