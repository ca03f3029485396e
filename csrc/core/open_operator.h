#pragma once

#include "opregistry/registry.h"

namespace opregistry {

// The inputs' sizes must be numbers.
TensorTypes infer_open(const Operator& op, const TensorTypes& inputs, const Attributes& attributes);

void run_open(const Operator& op, const Kernel& kernel, Call& call);

}  // namespace opregistry
