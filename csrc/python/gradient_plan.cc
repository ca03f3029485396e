#include "python/gradient_plan.h"

#include <unordered_map>

#include "core/checked_call.h"

namespace opregistry::python {
namespace {

constexpr size_t kMostPlansForOperator = 64;

// Never destroyed, as the interpreter may be gone by then.
auto& plans = *new std::unordered_map<const Operator*, std::vector<py::capsule>>;

std::vector<GradientStep> steps_of(const GradientPlan& plan) {
  const Operator& op = *plan.op;
  if (!op.gradient) return {};
  // A registered gradient may name an optional input that this call left out.
  const size_t fixed_ports = std::count_if(op.schema.inputs.begin(), op.schema.inputs.end(),
                                           [](const Port& port) { return !port.is_variadic; });
  std::vector<bool> wanted = plan.wanted;
  wanted.resize(std::max(wanted.size(), fixed_ports));
  return op.gradient({op.schema.bind(plan.attributes), wanted, plan.output_count});
}

void complete(GradientPlan& plan) {
  const size_t input_count = plan.wanted.size();
  std::vector<std::string> names;
  for (size_t i = 0; i < input_count; ++i) names.push_back(forward_input(i));
  for (size_t i = 0; i < plan.output_count; ++i) names.push_back(forward_output(i));
  for (size_t i = 0; i < plan.output_count; ++i) names.push_back(output_gradient(i));
  for (size_t i = 0; i < input_count; ++i) names.push_back(input_gradient(i));
  const auto slots_of = [&](const std::vector<std::string>& tensors) {
    std::vector<size_t> slots;
    for (const std::string& name : tensors) {
      const size_t slot = std::find(names.begin(), names.end(), name) - names.begin();
      if (slot == names.size()) names.push_back(name);
      slots.push_back(name.empty() ? GradientPlan::kNoSlot : slot);
    }
    return slots;
  };
  for (const GradientStep& step : steps_of(plan)) {
    const Operator* op = find_operator(plan.op->framework, step.op);
    OPREGISTRY_CHECK(op, "The core has no operator ", plan.op->framework, "::", step.op, ".");
    plan.steps.push_back({op, step, slots_of(step.inputs), slots_of(step.outputs)});
  }
  plan.slot_count = names.size();

  const auto is_read = [&](size_t slot) {
    if (plan.steps.empty()) return slot < input_count;
    return std::any_of(plan.steps.begin(), plan.steps.end(), [&](const GradientPlan::Step& step) {
      return std::count(step.inputs.begin(), step.inputs.end(), slot);
    });
  };
  for (size_t slot = 0; slot < plan.upstream_slot(0); ++slot) {
    if (is_read(slot)) plan.saved.push_back(slot);
  }
  for (size_t i = 0; i < plan.output_count; ++i) {
    if (!is_read(plan.upstream_slot(i))) plan.outputs_without_gradient.push_back(i);
  }
}

}  // namespace

py::capsule plan_for(const Operator& op, const Attributes& attributes,
                     const std::vector<bool>& wanted, size_t output_count) {
  for (const py::capsule& known : plans[&op]) {
    const GradientPlan& plan = *known.get_pointer<GradientPlan>();
    if (plan.output_count == output_count && are_identical(plan.attributes, attributes) &&
        plan.wanted == wanted)
      return known;
  }
  auto* plan = new GradientPlan{&op, attributes, wanted, output_count};
  const py::capsule owner(plan, [](void* each) { delete static_cast<GradientPlan*>(each); });
  complete(*plan);
  if (plans[&op].size() >= kMostPlansForOperator) plans[&op].clear();
  return plans[&op].emplace_back(owner);
}

void forget_plans() { plans.clear(); }

}  // namespace opregistry::python
