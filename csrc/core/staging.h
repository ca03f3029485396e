// Lets a CPU kernel serve a call on CUDA tensors.
#pragma once

#include "opregistry/registry.h"

namespace opregistry {

// Copies the inputs to the host, runs the operator there, and copies its outputs back.
void run_on_host(const Operator& op, Call& call);

}  // namespace opregistry
