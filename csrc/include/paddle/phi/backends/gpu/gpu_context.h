#pragma once

#include "paddle/phi/core/device_context.h"

namespace phi {

class GPUContext : public BasicDeviceContext<opregistry::Cuda> {
 public:
  using BasicDeviceContext::BasicDeviceContext;
};

}  // namespace phi
