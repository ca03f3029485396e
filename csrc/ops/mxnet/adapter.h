// What MXNet adapters over tensor-taking kernels share.
#pragma once

#include "mxnet/op_attr_types.h"

namespace mxnet::op {

inline opregistry::Tensor tensor_of(const TBlob& blob) {
  return {blob.dptr_, blob.dtype, blob.shape_};
}

// An FGradient with one node, which takes the output's gradient and then the forward inputs, and
// gives a gradient for each of the first `count`.
inline nnvm::FGradient backward_through(std::string name, uint32_t count) {
  return [=](const nnvm::ObjectPtr& forward, const std::vector<nnvm::NodeEntry>& out_grads) {
    const nnvm::ObjectPtr node = nnvm::Node::Create();
    node->attrs.op = nnvm::Op::Get(name);
    node->attrs.dict = forward->attrs.dict;
    node->inputs = {out_grads[0]};
    node->inputs.insert(node->inputs.end(), forward->inputs.begin(), forward->inputs.end());
    std::vector<nnvm::NodeEntry> gradients;
    for (uint32_t i = 0; i < count; ++i) gradients.emplace_back(node, i);
    return gradients;
  };
}

}  // namespace mxnet::op
