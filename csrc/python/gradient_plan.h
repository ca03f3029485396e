// All of an operator's gradient that is the same for like calls.
#pragma once

#include "python/convert.h"

namespace opregistry::python {

// Tensors are kept in numbered slots: the inputs, the outputs, the outputs' gradients, the inputs'
// gradients, and then the temporaries.
struct GradientPlan {
  static constexpr size_t kNoSlot = SIZE_MAX;

  struct Step {
    const Operator* op;
    GradientStep named;
    std::vector<size_t> inputs, outputs;
  };

  const Operator* op;
  Attributes attributes;
  std::vector<bool> wanted;  // for each input
  size_t output_count;

  std::vector<Step> steps = {};    // none: the gradient is the lowering's
  std::vector<size_t> saved = {};  // the inputs and outputs that are read
  std::vector<size_t> outputs_without_gradient = {};
  size_t slot_count = 0;

  size_t upstream_slot(size_t output) const { return wanted.size() + output_count + output; }
  size_t gradient_slot(size_t input) const { return upstream_slot(output_count) + input; }
};

// A capsule that owns the plan. It is made once for like calls.
py::capsule plan_for(const Operator& op, const Attributes& attributes,
                     const std::vector<bool>& wanted, size_t output_count);

// After an operator or its gradient has changed.
void forget_plans();

}  // namespace opregistry::python
