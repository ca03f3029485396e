// Reads and writes one element of a type that is only known at run time. Outside the inner loops
// this costs nothing, and it spares a copy of the kernel for each type.
#pragma once

#include "opregistry/dtype.h"

namespace opregistry::kernels {

template <class Real>
OPREGISTRY_INLINE Real load_as(DType dtype, const void* data, int64_t at) {
  if (dtype == DType::Float32) return static_cast<const float*>(data)[at];
  if (dtype == DType::Float64) return static_cast<Real>(static_cast<const double*>(data)[at]);
  if (dtype == DType::Float16) return float(static_cast<const Half*>(data)[at]);
  return float(static_cast<const BFloat16*>(data)[at]);
}

template <class Real>
OPREGISTRY_INLINE void store_as(DType dtype, void* data, int64_t at, Real value) {
  if (dtype == DType::Float32) static_cast<float*>(data)[at] = static_cast<float>(value);
  else if (dtype == DType::Float64) static_cast<double*>(data)[at] = value;
  else if (dtype == DType::Float16) static_cast<Half*>(data)[at] = static_cast<float>(value);
  else static_cast<BFloat16*>(data)[at] = static_cast<float>(value);
}

inline DType wide_dtype(DType dtype) { return dtype == DType::Float64 ? dtype : DType::Float32; }

// Calls `function` with a zero of the type that `dtype` accumulates in.
template <class Function>
void visit_wide(DType dtype, Function&& function) {
  if (dtype == DType::Float64) function(double{});
  else function(float{});
}

}  // namespace opregistry::kernels
