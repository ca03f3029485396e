#pragma once

#include "paddle/phi/core/dense_tensor.h"

namespace phi {

template <class Where>
class BasicDeviceContext : public Where {
 public:
  using Where::Where;

  // A tensor that the kernel declared itself takes its memory from the call's scratch.
  template <class T>
  T* Alloc(DenseTensor* tensor) const {
    OPREGISTRY_CHECK(
        tensor->is_sized,
        "its kernel expects sized outputs. Give their types with opregistry.plugins.declare");
    if (!tensor->present()) {
      const DDim dims = tensor->dims();
      *tensor = DenseTensor(opregistry::Tensor::temporary(*this->host_));
      tensor->Resize(dims);
    }
    return tensor->allocate<T>();
  }
};

}  // namespace phi
