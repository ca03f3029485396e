// Describes one registry operator, for one device and dtype, to onnxruntime.
#pragma once

#include <string>

#include "opregistry/registry.h"
#include "ort_abi.h"

namespace opregistry::ort {

struct Declaration : CustomOp {
  Declaration(const Operator& op, std::string node_type, Device device, DType dtype);

  const Operator& op;
  std::string node_type;
  Device device;
  DType dtype;
};

}  // namespace opregistry::ort
