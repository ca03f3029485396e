// The little that dispatch needs from the CUDA runtime.
#pragma once

#include "opregistry/registry.h"

namespace opregistry {

// Makes the call's CUDA device current for the guard's lifetime.
class DeviceGuard {
 public:
  explicit DeviceGuard(const Call& call);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int previous_ = -1;
};

void copy_on_device(const Call& call, void* to, const void* from, size_t bytes);

// Throws if a kernel of this call could not be launched.
void check_launches(const Call& call);

}  // namespace opregistry
