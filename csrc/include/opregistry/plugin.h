// Loading a library of operators. `opregistry build` and the CMake package include this first in
// every source of a plugin.
#pragma once

#include "opregistry/macros.h"

// Changes whenever a type in these headers changes its layout.
#define OPREGISTRY_ABI_SYMBOL opregistry_abi_1

extern "C" {

OPREGISTRY_API extern const char OPREGISTRY_ABI_SYMBOL;

// Returns null, or a message that lasts until this thread's next call. Call it before making the
// sessions that need the plugin, and while no operator runs.
OPREGISTRY_API const char* opregistry_load_plugin(const char* path, int replace);
}

#ifdef OPREGISTRY_PLUGIN
// The loader must find this before it runs any of the plugin's code.
__attribute__((used)) static const char* const opregistry_built_for = &OPREGISTRY_ABI_SYMBOL;
#endif
