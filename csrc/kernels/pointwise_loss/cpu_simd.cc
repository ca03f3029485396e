#include "kernels/common/elementwise_cpu.h"
#include "kernels/pointwise_loss/formulas.h"

namespace opregistry::kernels {
namespace {

void refuse_improbable_input(const BinaryCrossEntropy& loss) {
  visit_float(loss.dtype, [&](auto zero) {
    const auto* input = static_cast<const decltype(zero)*>(loss.input);
    for (int64_t i = 0; i < loss.count; ++i) {
      const double value = input[i];
      OPREGISTRY_CHECK(value >= 0 && value <= 1, "input must lie in [0, 1], but element ", i,
                       " is ", value);
    }
  });
}

}  // namespace

void kl_div_forward(const SimdCpu& cpu, const KlDiv& loss) { run_kl_div_forward(cpu, loss); }

void kl_div_backward(const SimdCpu& cpu, const KlDiv& loss) { run_kl_div_backward(cpu, loss); }

void binary_cross_entropy_forward(const SimdCpu& cpu, const BinaryCrossEntropy& loss) {
  if (run_cross_entropy_forward(cpu, loss)) refuse_improbable_input(loss);
}

void binary_cross_entropy_backward(const SimdCpu& cpu, const BinaryCrossEntropy& loss) {
  if (run_cross_entropy_backward(cpu, loss)) refuse_improbable_input(loss);
}

}  // namespace opregistry::kernels
