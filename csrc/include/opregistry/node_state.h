// What a plugin's operator keeps between the runs of one node of one model.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "opregistry/macros.h"

namespace opregistry {

struct NodeState {
  // Legacy operators change their members freely, so a node runs in one thread at a time.
  std::mutex mutex;
  // The instances of the node's operator and of its gradient's.
  std::map<const void*, std::shared_ptr<void>> instances;
  // Where the latest call delivered its first output. It is only compared.
  const void* last_output = nullptr;
};

// One state for each name, which lasts while anybody holds it.
OPREGISTRY_API std::shared_ptr<NodeState> node_state_named(const std::string& name);

}  // namespace opregistry
