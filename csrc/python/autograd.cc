#include "python/autograd.h"

#include "python/gradient_plan.h"
#include "python/tensors.h"

namespace opregistry::python {
namespace {

struct Autograd {
  py::object internals, apply, encoded_types, step, through_lowering, without_derivative;
  py::object is_grad_enabled = py::module_::import("torch").attr("is_grad_enabled");
  Objects watchers = to_objects(internals.attr("WATCHERS"));
  py::object has_function_mode = internals.attr("has_function_mode");
  py::object has_profiler = internals.attr("has_profiler");
  py::object is_autocast_on = internals.attr("is_autocast_on");
  py::object dual_level = internals.attr("dual_level");
  py::str requires_grad = interned("requires_grad");
  // Of a context. Its methods, such as save_for_backward, only set these.
  py::str to_save = interned("to_save"), saved_tensors = interned("saved_tensors");
  py::str materialize_grads = interned("materialize_grads");
  py::str non_differentiable = interned("non_differentiable"), plan = interned("plan");
};
// Never destroyed, as the interpreter may be gone by then.
const Autograd* autograd = nullptr;

// What `forward` is to run. Function.apply takes only the tensors.
struct Request {
  Request(const Operator& op, const Objects& inputs, const Attributes& attributes, bool is_recorded)
      : op(op),
        inputs(inputs),
        attributes(attributes),
        is_recorded(is_recorded),
        outer(std::exchange(current, this)) {}
  ~Request() { current = outer; }

  const Operator& op;
  const Objects& inputs;
  const Attributes& attributes;
  bool is_recorded;
  const Request* outer;
  static inline thread_local const Request* current = nullptr;
};

bool requires_grad(py::handle input) {
  return !input.is_none() &&
         is_true(checked(PyObject_GetAttr(input.ptr(), autograd->requires_grad.ptr())));
}

bool is_on(py::handle state) { return is_true(invoke(state)); }

bool has_watcher_or_subclass(const Objects& inputs) {
  return !autograd || !have_plain_types(inputs) ||
         std::any_of(autograd->watchers.begin(), autograd->watchers.end(), is_on);
}

void run_step(py::handle ctx, const GradientPlan::Step& step, Objects& slots) {
  Objects inputs;
  inputs.reserve(step.inputs.size());
  for (size_t slot : step.inputs) inputs.push_back(slot < slots.size() ? slots[slot] : py::none());
  const Attributes& attributes = step.named.attributes;
  const Objects outputs = step.op->schema.declared && !is_watched(inputs)
                              ? run_with_autograd(*step.op, inputs, attributes)
                              : to_objects(autograd->step(ctx, step.op, inputs, step.named.outputs,
                                                          to_python(attributes)));
  for (size_t i = 0; i < std::min(outputs.size(), step.outputs.size()); ++i) {
    if (step.outputs[i] < slots.size()) slots[step.outputs[i]] = outputs[i];
  }
}

}  // namespace

void use_autograd(const py::object& internals, const py::object& apply,
                  const py::object& encoded_types, const py::object& step,
                  const py::object& through_lowering, const py::object& without_derivative) {
  autograd =
      new Autograd{internals, apply, encoded_types, step, through_lowering, without_derivative};
}

bool is_watched(const Objects& inputs) {
  return has_watcher_or_subclass(inputs) || !have_memory(inputs);
}

bool is_plain_call(const Objects& inputs) {
  return !has_watcher_or_subclass(inputs) && !is_on(autograd->is_autocast_on);
}

bool has_function_mode_or_profiler() {
  return is_on(autograd->has_function_mode) || is_on(autograd->has_profiler);
}

Objects run_with_autograd(const Operator& op, const Objects& inputs, Attributes attributes) {
  const bool is_recorded =
      std::any_of(inputs.begin(), inputs.end(), requires_grad) && is_on(autograd->is_grad_enabled);
  // In forward mode the Function refuses a tangent, which a bare run would drop.
  if (!is_recorded && invoke(autograd->dual_level).cast<int>() < 0)
    return run_on_tensors(op, inputs, std::move(attributes));
  const Request request(op, inputs, attributes, is_recorded);
  return to_objects(call_with(autograd->apply, to_tuple(inputs)));
}

py::tuple forward(py::handle ctx, const py::args&) {
  if (!Request::current) throw py::type_error("only the core may apply this Function");
  const Request& request = *Request::current;
  const Objects outputs = run_on_tensors(request.op, request.inputs, request.attributes);
  if (request.is_recorded) save(ctx, request.op, request.attributes, request.inputs, outputs);
  return to_tuple(outputs);
}

void save(py::handle ctx, const Operator& op, const Attributes& attributes, const Objects& inputs,
          const Objects& outputs) {
  std::vector<bool> wanted(inputs.size());
  std::transform(inputs.begin(), inputs.end(), wanted.begin(), requires_grad);
  const py::capsule owner = plan_for(op, attributes, wanted, outputs.size());
  const GradientPlan& plan = *owner.get_pointer<GradientPlan>();
  py::tuple saved(plan.saved.size());
  for (size_t i = 0; i < plan.saved.size(); ++i) {
    const size_t slot = plan.saved[i];
    saved[i] = slot < inputs.size() ? inputs[slot] : outputs[slot - inputs.size()];
  }
  ctx.attr(autograd->to_save) = saved;
  ctx.attr(autograd->plan) = owner;
  if (!op.schema.declared) ctx.attr("input_types") = autograd->encoded_types(inputs);
  if (plan.steps.empty()) {
    ctx.attr(autograd->materialize_grads) = false;
  } else if (outputs.size() > 1) {
    Objects unread;
    for (size_t index : plan.outputs_without_gradient) {
      if (!outputs[index].is_none()) unread.push_back(outputs[index]);
    }
    ctx.attr(autograd->non_differentiable) = to_tuple(unread);
    ctx.attr(autograd->materialize_grads) =
        outputs.size() - plan.outputs_without_gradient.size() > 1;
  }
}

py::tuple backward(py::handle ctx, const py::args& upstream) {
  const py::capsule owner = ctx.attr(autograd->plan);
  const GradientPlan& plan = *owner.get_pointer<GradientPlan>();
  Objects gradients(plan.wanted.size(), py::none());
  if (std::all_of(upstream.begin(), upstream.end(), [](py::handle each) { return each.is_none(); }))
    return to_tuple(gradients);
  const py::tuple saved = ctx.attr(autograd->saved_tensors);
  if (plan.steps.empty()) {
    return autograd->through_lowering(plan.op, to_python(plan.attributes), plan.wanted, saved,
                                      upstream);
  }
  Objects slots(plan.slot_count, py::none());
  for (size_t i = 0; i < plan.saved.size(); ++i) slots[plan.saved[i]] = saved[i];
  // A second derivative would take these for constants, though they depend on the inputs.
  for (size_t index : plan.outputs_without_gradient) {
    py::object& output = slots[plan.wanted.size() + index];
    if (!output.is_none() && is_on(autograd->is_grad_enabled))
      output = autograd->without_derivative(plan.op, output, saved);
  }
  for (size_t i = 0; i < std::min(upstream.size(), plan.output_count); ++i)
    slots[plan.upstream_slot(i)] = upstream[i];
  for (const GradientPlan::Step& step : plan.steps) run_step(ctx, step, slots);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (plan.wanted[i]) gradients[i] = slots[plan.gradient_slot(i)];
  }
  return to_tuple(gradients);
}

}  // namespace opregistry::python
