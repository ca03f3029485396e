#include "kernels/pointwise_loss/pointwise_loss.h"
#include "ops/lowerings.h"

namespace opregistry::thnn_bce_criterion_adapter {
namespace {

void common(Schema& schema) { schema.for_dtypes(float_dtypes()); }

bool may_match_count(const Dims& a, const Dims& b) {
  return may_equal(element_count(a), element_count(b));
}

bool may_broadcast(const Dims& from, const Dims& to) {
  const auto fits = [](const Dim& a, const Dim& b) { return may_equal(a, 1) || may_equal(a, b); };
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
}

// THNN compares element counts, never shapes.
void check_operands(const Dims& input, const Dims& target, const std::optional<Dims>& weights) {
  OPREGISTRY_CHECK(may_match_count(input, target), "input is ", input, " but target is ", target);
  OPREGISTRY_CHECK(!weights || may_match_count(*weights, target) || may_broadcast(*weights, target),
                   "weights ", *weights, " do not broadcast to the target's ", target);
}

Shapes update_output_shapes(const Shapes& inputs, const Attributes& attributes) {
  check_operands(*inputs[0], *inputs[1], inputs[2]);
  return {attributes.get<bool>("reduce") ? Dims{1} : *inputs[0]};
}

Shapes function_shapes(const Shapes& inputs, const Attributes& attributes) {
  check_operands(*inputs[0], *inputs[1], std::nullopt);
  OPREGISTRY_CHECK(!inputs[2] || may_broadcast(*inputs[2], *inputs[1]), "weight ", *inputs[2],
                   " does not broadcast to the target's ", *inputs[1]);
  return {attributes.get<bool>("reduce") ? Dims{} : *inputs[0]};
}

Shapes update_grad_input_shapes(const Shapes& inputs, const Attributes& attributes) {
  check_operands(*inputs[0], *inputs[1], inputs[3]);
  const Dims loss = attributes.get<bool>("reduce") ? Dims{1} : *inputs[0];
  OPREGISTRY_CHECK(may_match_count(*inputs[2], loss), "gradOutput is ", *inputs[2],
                   " but the loss is ", loss);
  return {inputs[0]};
}

kernels::BinaryCrossEntropy describe(Call& call, const Tensor& weights) {
  const Tensor &input = call.inputs[0], &target = call.inputs[1];
  const bool reduce = call.attributes.get<bool>("reduce");
  const bool average = reduce && call.attributes.get<bool>("size_average");
  return {{call.dtype,
           input.count(),
           input.raw(),
           target.raw(),
           call.outputs[0].allocate(call.dtype),
           reduce,
           average ? 1.0 / input.count() : 1.0,
           {}},
          kernels::Operand(weights, target.shape())};
}

template <class Where>
void update_output(const Where& where, Call& call) {
  kernels::binary_cross_entropy_forward(where, describe(call, call.inputs[2]));
}

template <class Where>
void update_grad_input(const Where& where, Call& call) {
  auto loss = describe(call, call.inputs[3]);
  loss.out_grad = kernels::Operand(call.inputs[2], call.inputs[0].shape());
  kernels::binary_cross_entropy_backward(where, loss);
}

GradientMaker gradient() {
  return single_step("BCECriterion_updateGradInput", {"in:0", "in:1", "gout:0", "in:2"}, {"gin:0"});
}

OPREGISTRY_LOWERED_SCHEMA(thnn, binary_cross_entropy)
    .alias("BCECriterion")
    .input("input")
    .input("target")
    .input(Port("weight").optional())
    .output("output")
    .with(common)
    .shapes(function_shapes);

OPREGISTRY_LOWERED_SCHEMA(thnn, BCECriterion_updateOutput)
    .input("input")
    .input("target")
    .input(Port("weights").optional())
    .output("output")
    .with(common)
    .shapes(update_output_shapes);

OPREGISTRY_LOWERED_SCHEMA(thnn, BCECriterion_updateGradInput)
    .input("input")
    .input("target")
    .input("gradOutput")
    .input(Port("weights").optional())
    .output("gradInput")
    .with(common)
    .shapes(update_grad_input_shapes);

OPREGISTRY_GRADIENT(thnn, binary_cross_entropy, gradient());
OPREGISTRY_GRADIENT(thnn, BCECriterion_updateOutput, gradient());

OPREGISTRY_KERNEL(thnn, binary_cross_entropy, update_output<Cpu>);
OPREGISTRY_KERNEL(thnn, BCECriterion_updateOutput, update_output<Cpu>);
OPREGISTRY_KERNEL(thnn, BCECriterion_updateGradInput, update_grad_input<Cpu>);

#if OPREGISTRY_WITH_CUDA
OPREGISTRY_KERNEL(thnn, binary_cross_entropy, update_output<Cuda>);
OPREGISTRY_KERNEL(thnn, BCECriterion_updateOutput, update_output<Cuda>);
OPREGISTRY_KERNEL(thnn, BCECriterion_updateGradInput, update_grad_input<Cuda>);
#endif

}  // namespace
}  // namespace opregistry::thnn_bce_criterion_adapter
