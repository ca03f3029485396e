// For reduce_group. Each gives the second operand if either is NaN.
#pragma once

namespace opregistry::kernels {

struct Least {
  template <class V>
  __device__ V operator()(V a, V b) const {
    return a < b ? a : b;
  }
};

struct Greatest {
  template <class V>
  __device__ V operator()(V a, V b) const {
    return a > b ? a : b;
  }
};

}  // namespace opregistry::kernels
