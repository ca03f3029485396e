// Loading a library of operators. `opregistry build` and the CMake package include this first in
// every source of a plugin.
#pragma once

#include "opregistry/macros.h"

// Changes whenever a type in these headers changes its layout.
#define OPREGISTRY_ABI_SYMBOL opregistry_abi_2

extern "C" {

OPREGISTRY_API extern const char OPREGISTRY_ABI_SYMBOL;

// Returns null, or a message that lasts until this thread's next call. Call it before making the
// sessions that need the plugin, and while no operator runs.
OPREGISTRY_API const char* opregistry_load_plugin(const char* path, int replace);

// A plugin has a CUDA runtime of its own, which alone knows of a launch that failed.
OPREGISTRY_API void opregistry_watch_launches(const char* (*last_failure)());
}

#ifdef OPREGISTRY_PLUGIN
// The loader must find this before it runs any of the plugin's code.
__attribute__((used)) static const char* const opregistry_built_for = &OPREGISTRY_ABI_SYMBOL;

#ifdef __CUDACC__
inline const char* opregistry_last_launch_failure() {
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
OPREGISTRY_AT_LOAD(opregistry_watch_launches(opregistry_last_launch_failure));
#endif
#endif
