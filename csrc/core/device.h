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

// Between any two of the host and the call's device, in the order of the call's stream. Host memory
// may be freed as soon as a copy from it returns, but a copy to it needs `wait_for_stream`.
void copy_bytes(const Call& call, void* to, const void* from, size_t bytes);

void wait_for_stream(const Call& call);

// Throws if a kernel of this call could not be launched.
void check_launches(const Call& call);

}  // namespace opregistry
