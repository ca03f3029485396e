#pragma once

#include "opregistry/registry.h"

namespace opregistry {

// The inputs' sizes must be numbers.
TensorTypes infer_open(const Operator& op, const TensorTypes& inputs, const Attributes& attributes);

void run_open(const Operator& op, const Kernel& kernel, Call& call);

void require_some_output(const Call& call);

// Each type is a dtype, a rank and the sizes.
Ints encode_types(const FixedTypes& types);
FixedTypes decode_types(const Ints& numbers);

}  // namespace opregistry
