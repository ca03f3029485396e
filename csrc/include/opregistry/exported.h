// The ONNX nodes that exporters wrote for core operators. The custom-op library registers these
// beside its own domains, so that such a file runs untouched.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "opregistry/registry.h"

namespace opregistry {

struct OPREGISTRY_API ExportedNode {
  std::string framework, name;  // the operator
  std::string domain, type;     // the node
  // Port names in the node's order. Empty: the operator's own order. A node with an input order
  // has either all its optional inputs, or none and no gaps in their places.
  std::vector<std::string> input_order = {}, output_order = {};
  // Pairs of the node's spelling and the operator's.
  std::vector<std::pair<std::string, std::string>> renamed = {};
  // Stands for a variadic output of mixed types, which onnxruntime cannot infer.
  std::vector<DType> output_types = {};

  ExportedNode& inputs(std::vector<std::string> ports) { return input_order = ports, *this; }
  ExportedNode& outputs(std::vector<std::string> ports) { return output_order = ports, *this; }
  ExportedNode& fixed_outputs(std::vector<DType> types) { return output_types = types, *this; }
  ExportedNode& attribute(std::string in_node, std::string in_operator) {
    return renamed.emplace_back(in_node, in_operator), *this;
  }
};

OPREGISTRY_API ExportedNode& declare_exported_node(ExportedNode node);

// The declared nodes, and those of exporters that kept an operator's name, ports and attributes.
OPREGISTRY_API std::vector<ExportedNode> exported_nodes();

// Only the custom-op library uses such an operator's kernel. Everything else keeps to its lowering,
// which has every device, dtype and gradient.
OPREGISTRY_API void declare_only_for_exported_files(const Operator& op);
OPREGISTRY_API bool is_only_for_exported_files(const Operator& op);

}  // namespace opregistry

#define OPREGISTRY_EXPORTED_AS(framework, name, domain, type)                               \
  [[maybe_unused]] static ::opregistry::ExportedNode& OPREGISTRY_UNIQUE(opregistry_node_) = \
      ::opregistry::declare_exported_node({#framework, #name, domain, type})

#define OPREGISTRY_ONLY_FOR_EXPORTED_FILES(framework, name)         \
  OPREGISTRY_AT_LOAD(::opregistry::declare_only_for_exported_files( \
      ::opregistry::register_operator(#framework, #name)))
