// A built-in operator states its attributes once, in the signature of its Python lowering.
#pragma once

#include <string_view>

#include "opregistry/registry.h"

namespace opregistry {

// The build generates this, for each operator that a macro below names: see
// tools/kernel_attributes.py.
std::vector<AttributeSpec> attributes_of_lowering(std::string_view qualified_name);

inline Schema& with_attributes_of(std::string_view qualified_name, Schema& schema) {
  schema.attributes = attributes_of_lowering(qualified_name);
  return schema;
}

}  // namespace opregistry

// OPREGISTRY_SCHEMA for an operator that has a lowering. Where the kernel does not cover a value of
// an attribute, its shape function throws Unsupported, and the lowering takes the call.
#define OPREGISTRY_LOWERED_SCHEMA(framework, name) OPREGISTRY_GRADIENT_SCHEMA(framework, name, name)

// For a gradient operator that has none, and takes the attributes of its forward operator.
#define OPREGISTRY_GRADIENT_SCHEMA(framework, name, forward)                            \
  [[maybe_unused]] static ::opregistry::Schema& OPREGISTRY_UNIQUE(opregistry_schema_) = \
      ::opregistry::with_attributes_of(#framework "::" #forward,                        \
                                       ::opregistry::declare_schema(#framework, #name))
