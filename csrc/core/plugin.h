// A plugin's operators wait apart until they are known not to clash with any others.
#pragma once

#include <map>

#include "opregistry/registry.h"

namespace opregistry {

using OperatorTable = std::map<std::pair<std::string, std::string>, Operator>;

struct Plugin {
  OperatorTable waiting;
  std::vector<const Operator*> operators;
  // An exception cannot leave the loader, so the first waits here.
  std::string failure;
};

// The plugin whose initialisers this thread is running, or null.
Plugin* loading_plugin();

// Loads the library, once, and registers nothing yet.
OPREGISTRY_API Plugin& open_plugin(const std::string& path);

// All of its operators, or none.
OPREGISTRY_API void register_plugin(Plugin& plugin, bool replace);

}  // namespace opregistry
