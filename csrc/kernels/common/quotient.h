// Division for kernels that do one for each element.
#pragma once

#include "kernels/common/math.h"

namespace opregistry::kernels::math {

// Within two units in the last place on a GPU, where an exact division of floats is slow.
template <class V>
OPREGISTRY_INLINE V quotient(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<V, float>) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a / b;
}

}  // namespace opregistry::kernels::math
