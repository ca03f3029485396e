// Describes one kind of node, for one device and dtype, to onnxruntime.
#pragma once

#include <vector>

#include "binding.h"
#include "ort_abi.h"

namespace opregistry::ort {

struct Slot {
  DType dtype;  // Undefined: any, which the registry checks on each call
  Characteristic characteristic;
};

struct Declaration : CustomOp {
  Declaration(const Binding& binding, Device device, DType dtype);

  const Binding& binding;
  Device device;
  std::vector<Slot> inputs, outputs;
};

}  // namespace opregistry::ort
