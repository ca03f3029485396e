// All that an MXNet operator's source includes: parsers, inference helpers and gradient makers.
#pragma once

#include <cmath>

#include "dmlc/parameter.h"
#include "mxnet/mshadow_op.h"
#include "mxnet/mxnet_op.h"
#include "mxnet/ndarray.h"
#include "mxnet/operator.h"
#include "opregistry/standard_library.h"

// Sources size their OpenMP loops by this. Those loops run on one thread.
namespace mxnet::engine {
struct OpenMP {
  static const OpenMP* Get() {
    static const OpenMP only;
    return &only;
  }
  int GetRecommendedOMPThreadCount(bool = true) const { return 1; }
};
}  // namespace mxnet::engine

#define Assign KERNEL_ASSIGN
#define ASSIGN_DISPATCH KERNEL_ASSIGN

namespace mxnet::op {

template <class Param>
void ParamParser(nnvm::NodeAttrs* attrs) {
  Param param;
  param.Init(attrs->dict);
  attrs->parsed = std::move(param);
}

inline bool shape_is_none(const TShape& shape) { return shape.ndim() == 0; }
inline bool type_is_none(int type) { return type == -1; }

inline bool shape_assign(TShape* to, const TShape& from) {
  if (to->empty()) *to = from;
  if (!from.empty() && to->size() != from.size()) return false;
  for (int axis = 0; axis < from.ndim(); ++axis) {
    if ((*to)[axis] <= 0) (*to)[axis] = from[axis];
    else if (from[axis] > 0 && from[axis] != (*to)[axis]) return false;
  }
  return true;
}

inline bool type_assign(int* to, int from) {
  if (*to == -1) *to = from;
  return from == -1 || *to == from;
}

#define SHAPE_ASSIGN_CHECK(shapes, index, shape)                                             \
  {                                                                                          \
    OPREGISTRY_CHECK(::mxnet::op::shape_assign(&(shapes).at(index), ::mxnet::TShape(shape)), \
                     "the shape ", (shapes)[index], " should be ", ::mxnet::TShape(shape));  \
  }
#define TYPE_ASSIGN_CHECK(types, index, type)                            \
  {                                                                      \
    OPREGISTRY_CHECK(::mxnet::op::type_assign(&(types).at(index), type), \
                     "its operands have different dtypes");              \
  }

#define UNIFORM_TYPE_CHECK(type, expected, name)                                                  \
  {                                                                                               \
    OPREGISTRY_CHECK((type) == (expected), "input ", name, " must have the dtype of the others"); \
  }

template <int kInputs, int kOutputs>
bool ElemwiseShape(const nnvm::NodeAttrs&, ShapeVector* inputs, ShapeVector* outputs) {
  for (ShapeVector* shapes : {inputs, outputs}) {
    for (size_t i = 0; i < shapes->size(); ++i) SHAPE_ASSIGN_CHECK(*shapes, i, inputs->at(0));
  }
  return true;
}

template <int kInputs, int kOutputs>
bool ElemwiseType(const nnvm::NodeAttrs&, std::vector<int>* inputs, std::vector<int>* outputs) {
  for (std::vector<int>* types : {inputs, outputs}) {
    for (size_t i = 0; i < types->size(); ++i) TYPE_ASSIGN_CHECK(*types, i, inputs->at(0));
  }
  return true;
}

template <bool kIsInteger = false, class Number, class xpu>
void Fill(Stream<xpu>* stream, const TBlob& blob, OpReqType req, Number value) {
  MSHADOW_TYPE_SWITCH(blob.type_flag_, T, {
    mxnet_op::Kernel<mxnet_op::fill, xpu>::Launch(stream, blob.Size(), blob.dptr<T>(), req,
                                                  T(value));
  });
}

using Entries = std::vector<nnvm::NodeEntry>;
using Dict = std::unordered_map<std::string, std::string>;

inline nnvm::ObjectPtr MakeNode(const char* op, const std::string& name,
                                const Entries* inputs = nullptr, const Dict* dict = nullptr,
                                const nnvm::ObjectPtr* /*forward*/ = nullptr) {
  const nnvm::ObjectPtr node = nnvm::Node::Create();
  node->attrs.op = nnvm::Op::Get(op), node->attrs.name = name;
  if (inputs) node->inputs = *inputs;
  if (dict) node->attrs.dict = *dict;
  return node;
}

inline nnvm::ObjectPtr MakeNode(const char* op, const std::string& name, const Entries& inputs,
                                const Dict* dict, const nnvm::ObjectPtr* forward) {
  return MakeNode(op, name, &inputs, dict, forward);
}

inline Entries MakeGradNode(const char* op, const nnvm::ObjectPtr& forward, const Entries& inputs,
                            const Dict& dict) {
  const nnvm::ObjectPtr node = MakeNode(op, op, &inputs, &dict);
  Entries outputs;
  for (uint32_t i = 0; i < node->num_outputs(); ++i) outputs.emplace_back(node, i);
  return forward->inputs.size() < outputs.size()
             ? Entries(outputs.begin(), outputs.begin() + forward->inputs.size())
             : outputs;
}

inline Entries MakeNonlossGradNode(const char* op, const nnvm::ObjectPtr& forward,
                                   Entries out_grads, const Entries& inputs, const Dict& dict) {
  out_grads.insert(out_grads.end(), inputs.begin(), inputs.end());
  return MakeGradNode(op, forward, out_grads, dict);
}

inline bool CheckGradAllZero(const Entries&) { return false; }

inline Entries MakeZeroGradNodes(const nnvm::ObjectPtr& forward, const Entries&) {
  return Entries(forward->inputs.size(), MakeNode("zeros_like", "zero"));
}

template <bool kInputs, bool kOutputs>
struct ElemwiseGrad {
  const char* op_name;

  Entries operator()(const nnvm::ObjectPtr& forward, const Entries& out_grads) const {
    Entries used = kInputs ? forward->inputs : Entries();
    for (uint32_t i = 0; kOutputs && i < forward->num_outputs(); ++i) used.emplace_back(forward, i);
    return MakeNonlossGradNode(op_name, forward, out_grads, used, forward->attrs.dict);
  }
};

using ElemwiseGradUseNone = ElemwiseGrad<false, false>;
using ElemwiseGradUseIn = ElemwiseGrad<true, false>;
using ElemwiseGradUseOut = ElemwiseGrad<false, true>;
using ElemwiseGradUseInOut = ElemwiseGrad<true, true>;

}  // namespace mxnet::op

#define ADD_FILELINE ""
