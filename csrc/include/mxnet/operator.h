// Operator and OperatorProperty, MXNet's first way to write an operator.
#pragma once

#include <map>

#include "dmlc/parameter.h"
#include "mxnet/op_attr_types.h"

namespace mxnet {

class OPREGISTRY_API Operator {
 public:
  using ExecType = mxnet::ExecType;
  static constexpr ExecType kSync = ExecType::kSync, kAsync = ExecType::kAsync;

  virtual ~Operator() = default;

  virtual void Forward(const OpContext& ctx, const std::vector<TBlob>& in_data,
                       const std::vector<OpReqType>& req, const std::vector<TBlob>& out_data,
                       const std::vector<TBlob>& aux_states) = 0;

  virtual void Backward(const OpContext&, const std::vector<TBlob>& /*out_grad*/,
                        const std::vector<TBlob>& /*in_data*/,
                        const std::vector<TBlob>& /*out_data*/, const std::vector<OpReqType>&,
                        const std::vector<TBlob>& /*in_grad*/,
                        const std::vector<TBlob>& /*aux_states*/) {
    throw opregistry::Error("its source has no Backward");
  }

  virtual ExecType exec_type() const { return kSync; }
};

class OPREGISTRY_API OperatorProperty {
 public:
  virtual ~OperatorProperty() = default;

  virtual void Init(const std::vector<std::pair<std::string, std::string>>& kwargs) = 0;
  virtual std::map<std::string, std::string> GetParams() const = 0;
  virtual OperatorProperty* Copy() const = 0;
  virtual std::string TypeString() const = 0;

  virtual std::vector<std::string> ListArguments() const { return {"data"}; }
  virtual std::vector<std::string> ListOutputs() const { return {"output"}; }
  virtual std::vector<std::string> ListAuxiliaryStates() const { return {}; }
  virtual int NumOutputs() const { return static_cast<int>(ListOutputs().size()); }
  virtual int NumVisibleOutputs() const { return NumOutputs(); }

  virtual bool InferShape(ShapeVector* in_shape, ShapeVector* out_shape,
                          ShapeVector* aux_shape) const = 0;

  virtual bool InferType(std::vector<int>* in_type, std::vector<int>* out_type,
                         std::vector<int>* aux_type) const {
    in_type->assign(in_type->size(), mshadow::kFloat32);
    out_type->assign(ListOutputs().size(), mshadow::kFloat32);
    aux_type->assign(ListAuxiliaryStates().size(), mshadow::kFloat32);
    return true;
  }

  virtual Operator* CreateOperator(Context ctx) const = 0;
  virtual Operator* CreateOperatorEx(Context ctx, ShapeVector* /*in_shape*/,
                                     std::vector<int>* /*in_type*/) const {
    return CreateOperator(ctx);
  }

  virtual std::vector<ResourceRequest> ForwardResource(const ShapeVector&) const { return {}; }
  virtual std::vector<ResourceRequest> BackwardResource(const ShapeVector&) const { return {}; }

  // The rest only saved memory. Here Backward gets every tensor, and nothing is in place.
  using Indices = std::vector<int>;
  virtual Indices DeclareBackwardDependency(const Indices&, const Indices&, const Indices&) const {
    return {};
  }
  virtual std::vector<std::pair<int, void*>> ForwardInplaceOption(const Indices&,
                                                                  const std::vector<void*>&) const {
    return {};
  }
  virtual std::vector<std::pair<int, void*>> BackwardInplaceOption(
      const Indices&, const Indices&, const Indices&, const std::vector<void*>&) const {
    return {};
  }
  virtual ExecType exec_type() const { return ExecType::kSync; }
};

// Registers the operator, and "_backward_" and its name as its gradient.
OPREGISTRY_API nnvm::Op& register_property(const std::string& name, OperatorProperty* (*make)(),
                                           bool has_cuda);

}  // namespace mxnet

#if MXNET_USE_CUDA
#define OPREGISTRY_MXNET_HAS_CUDA true
#define DO_BIND_DISPATCH(Method, ...)                                                     \
  if (ctx.dev_mask() == ::mxnet::cpu::kDevMask) return Method<::mxnet::cpu>(__VA_ARGS__); \
  else return Method<::mxnet::gpu>(__VA_ARGS__);
#else
#define OPREGISTRY_MXNET_HAS_CUDA false
#define DO_BIND_DISPATCH(Method, ...) return Method<::mxnet::cpu>(__VA_ARGS__);
#endif

#define MXNET_REGISTER_OP_PROPERTY(name, Property)                            \
  [[maybe_unused]] static ::nnvm::Op& OPREGISTRY_UNIQUE(mxnet_property_) =    \
      ::mxnet::register_property(                                             \
          #name, []() -> ::mxnet::OperatorProperty* { return new Property; }, \
          OPREGISTRY_MXNET_HAS_CUDA)
