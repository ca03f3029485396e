// What checking a call found out. A tiny kernel takes less time than the checks, and programs
// repeat their calls, so the findings are kept for the next call of the same signature.
#pragma once

#include <memory>

#include "opregistry/registry.h"

namespace opregistry {

struct CheckedCall {
  CheckedCall(const Operator& op, const Call& call);

  // The signature.
  const Operator* op;
  Device device;
  FixedTypes inputs;
  Attributes given;

  Attributes bound;
  DType dtype = DType::Undefined;
  const Kernel* kernel = nullptr;
  std::vector<std::optional<Shape>> outputs;  // a size that depends on the data is 0
};

// The caller has it to itself until it hands it back, so threads and nested calls need no lock.
// Null if there is none for this signature.
std::unique_ptr<CheckedCall> take_checked_call(const Operator& op, const Call& call);
void keep_checked_call(std::unique_ptr<CheckedCall> checked);

// Unlike ==, this tells 0.0 from -0.0, and finds a NaN like itself.
OPREGISTRY_API bool are_identical(const Attributes& a, const Attributes& b);

}  // namespace opregistry
