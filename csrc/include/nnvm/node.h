// The graph nodes that an FGradient function builds.
#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "opregistry/attributes.h"

namespace nnvm {

class Op;
struct Node;
using ObjectPtr = std::shared_ptr<Node>;
using NodePtr = ObjectPtr;

struct NodeAttrs {
  const Op* op = nullptr;
  std::string name;
  std::unordered_map<std::string, std::string> dict;
  std::any parsed;
  // The same attributes with their types, which spares a parser. Not in NNVM.
  const opregistry::Attributes* typed = nullptr;
};

template <class T>
const T& get(const std::any& value) {
  return std::any_cast<const T&>(value);
}

struct NodeEntry {
  NodeEntry(ObjectPtr node = nullptr, size_t index = 0, size_t version = 0)
      : node(std::move(node)), index(index), version(version) {}

  ObjectPtr node;
  uint32_t index, version;
};

struct Node {
  NodeAttrs attrs;
  std::vector<NodeEntry> inputs;
  std::vector<ObjectPtr> control_deps;

  const Op* op() const { return attrs.op; }
  bool is_variable() const { return !attrs.op; }
  OPREGISTRY_API uint32_t num_outputs() const;
  static ObjectPtr Create() { return std::make_shared<Node>(); }
};

using FGradient = std::function<std::vector<NodeEntry>(const ObjectPtr& node,
                                                       const std::vector<NodeEntry>& out_grads)>;

}  // namespace nnvm
