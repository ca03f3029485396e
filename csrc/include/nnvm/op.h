// NNVM_REGISTER_OP. The attributes FCompute<cpu>, FCompute<gpu>, FGradient, and those that
// infer and name operands feed the registry.
#pragma once

#include <any>

#include "mxnet/tensor_blob.h"
#include "nnvm/node.h"
#include "opregistry/registry.h"

namespace nnvm {

using mxnet::TShape;
using mxnet::Tuple;
using dim_t = int64_t;

using FInferShape =
    std::function<bool(const NodeAttrs&, std::vector<TShape>*, std::vector<TShape>*)>;
using FInferType = std::function<bool(const NodeAttrs&, std::vector<int>*, std::vector<int>*)>;
using FListInputNames = std::function<std::vector<std::string>(const NodeAttrs&)>;
using FListOutputNames = FListInputNames;
using FNumVisibleOutputs = std::function<uint32_t(const NodeAttrs&)>;
using FInplaceOption = std::function<std::vector<std::pair<int, int>>(const NodeAttrs&)>;
using FInplaceIdentity = std::function<std::vector<bool>(const NodeAttrs&)>;
using FMutateInputs = std::function<std::vector<uint32_t>(const NodeAttrs&)>;
using FSetInputVarAttrOnCompose = std::function<void(const NodeAttrs&, NodePtr, int)>;
using TIsBackward = bool;

class OPREGISTRY_API Op {
 public:
  std::string name;
  std::function<void(NodeAttrs*)> attr_parser;
  uint32_t num_outputs = 1;
  std::function<uint32_t(const NodeAttrs&)> get_num_outputs, get_num_inputs;
  FInferShape infer_shape;
  FInferType infer_type;
  std::function<size_t(const NodeAttrs&)> count_resources;

  // Creates the entry on first use: an operator is often declared in a .cc and a .cu file.
  static Op& Register(const std::string& name);
  static const Op* Get(const std::string& name);

  Op& describe(const std::string& description);
  Op& add_alias(const std::string& alias);
  Op& set_num_outputs(uint32_t count);
  Op& set_attr_parser(std::function<void(NodeAttrs*)> parser);
  Op& set_num_outputs(std::function<uint32_t(const NodeAttrs&)> count);
  Op& set_num_inputs(uint32_t count);
  Op& set_num_inputs(std::function<uint32_t(const NodeAttrs&)> count);
  Op& add_argument(const std::string& name, const std::string& type,
                   const std::string& description);
  Op& add_arguments(const std::vector<std::string>& names);
  Op& set_key_var_num_args(const std::string&) { return *this; }
  Op& set_return_type(const std::string&) { return *this; }
  Op& set_support_level(uint32_t) { return *this; }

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
