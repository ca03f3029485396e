#pragma once

#include "paddle/phi/core/device_context.h"

namespace phi {

class CPUContext : public BasicDeviceContext<opregistry::Cpu> {
 public:
  using BasicDeviceContext::BasicDeviceContext;
};

}  // namespace phi
