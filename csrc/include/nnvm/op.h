// NNVM_REGISTER_OP. The attributes FCompute<cpu>, FCompute<gpu> and FGradient feed the registry.
#pragma once

#include <any>

#include "nnvm/node.h"
#include "opregistry/registry.h"

namespace nnvm {

class OPREGISTRY_API Op {
 public:
  std::string name;
  std::function<void(NodeAttrs*)> attr_parser;

  // Creates the entry on first use: an operator is often declared in a .cc and a .cu file.
  static Op& Register(const std::string& name);
  static const Op* Get(const std::string& name) { return &Register(name); }

  Op& describe(const std::string& description);
  Op& add_alias(const std::string& alias);
  Op& set_num_outputs(uint32_t count);
  Op& set_attr_parser(std::function<void(NodeAttrs*)> parser);

  // OPREGISTRY_SCHEMA says these, with types.
  Op& set_num_inputs(uint32_t) { return *this; }
  Op& set_num_inputs(std::function<uint32_t(const NodeAttrs&)>) { return *this; }
  Op& add_argument(const std::string&, const std::string&, const std::string&) { return *this; }

  template <class T>
  Op& set_attr(const std::string& key, const T& value, int /*priority*/ = 10) {
    return store(key, value);
  }

 private:
  Op& store(const std::string& key, std::any value);
};

}  // namespace nnvm

#define NNVM_REGISTER_OP(name) \
  [[maybe_unused]] static ::nnvm::Op& OPREGISTRY_UNIQUE(nnvm_op_) = ::nnvm::Op::Register(#name)
