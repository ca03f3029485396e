// Learns the types of a plugin's outputs by running its kernel on made-up numbers.
#pragma once

#include "opregistry/registry.h"

namespace opregistry {

// Tries inputs of zeros, then of ones. Throws what the kernel threw.
FixedTypes trial_types(const Operator& op, const Kernel& kernel, Device device,
                       const FixedTypes& inputs, const Attributes& attributes);

}  // namespace opregistry
