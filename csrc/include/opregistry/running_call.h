// The call that this thread is in. Legacy code makes tensors with no context at hand.
#pragma once

#include "opregistry/registry.h"

namespace opregistry {

OPREGISTRY_API Call& running_call();

// It lasts until the call ends. A CUDA call may ask for host memory too.
OPREGISTRY_API Tensor temporary_on(Device device);

// Between any of the running call's tensors and host memory. A copy to the host waits for it.
OPREGISTRY_API void copy_in_call(void* to, const void* from, size_t bytes, bool to_host);

}  // namespace opregistry
