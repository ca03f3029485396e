// One node of a session: its attributes, and the call that runs it.
#pragma once

#include <memory>

#include "binding.h"
#include "ort_abi.h"

namespace opregistry::ort {

class NodeKernel {
 public:
  NodeKernel(const Binding& binding, Device device, const KernelInfo* info);

  // Concurrent runs of a session are safe: only a plugin has state, and that has a lock.
  void compute(KernelContext* context) const;

 private:
  const Binding& binding_;
  Device device_;
  Attributes attributes_;
  // Kept for an open operator, which may ask for any attribute while it runs.
  std::shared_ptr<KernelInfo> info_;
  std::shared_ptr<NodeState> state_;
};

}  // namespace opregistry::ort
