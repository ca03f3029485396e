#include "kernels/common/elementwise.cuh"
#include "kernels/pointwise_loss/formulas.h"

namespace opregistry::kernels {

void kl_div_forward(const Cuda& cuda, const KlDiv& loss) { run_kl_div_forward(cuda, loss); }
void kl_div_backward(const Cuda& cuda, const KlDiv& loss) { run_kl_div_backward(cuda, loss); }

void binary_cross_entropy_forward(const Cuda& cuda, const BinaryCrossEntropy& loss) {
  run_cross_entropy_forward(cuda, loss);
}

void binary_cross_entropy_backward(const Cuda& cuda, const BinaryCrossEntropy& loss) {
  run_cross_entropy_backward(cuda, loss);
}

}  // namespace opregistry::kernels
