// Preprocessor helpers shared by every public header.
#pragma once

#define OPREGISTRY_API __attribute__((visibility("default")))

#ifdef __CUDACC__
#define OPREGISTRY_INLINE __host__ __device__ __forceinline__
#else
#define OPREGISTRY_INLINE inline __attribute__((always_inline))
#endif

#define OPREGISTRY_JOIN_EXPANDED(a, b) a##b
#define OPREGISTRY_JOIN(a, b) OPREGISTRY_JOIN_EXPANDED(a, b)
#define OPREGISTRY_UNIQUE(prefix) OPREGISTRY_JOIN(prefix, __COUNTER__)

// Evaluates an expression while its library loads.
#define OPREGISTRY_AT_LOAD(...) \
  [[maybe_unused]] static const bool OPREGISTRY_UNIQUE(opregistry_at_load_) = ((__VA_ARGS__), true)
