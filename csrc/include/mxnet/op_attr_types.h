// FCompute and what it receives.
#pragma once

#include <array>

#include "mxnet/tensor_blob.h"
#include "nnvm/op.h"

namespace mxnet {

enum OpReqType { kNullOp, kWriteTo, kWriteInplace, kAddTo };

struct ResourceRequest {
  enum Type { kTempSpace };
  ResourceRequest(Type) {}
};

struct Resource {
  template <class xpu, int kRank, class T>
  mshadow::Tensor<xpu, kRank, T> get_space_typed(mshadow::Shape<kRank> shape,
                                                 mshadow::Stream<xpu>* stream) const {
    return {stream->template scratch<T>(shape.Size()), shape, stream};
  }
  template <class xpu, int kRank>
  mshadow::Tensor<xpu, kRank, real_t> get_space(mshadow::Shape<kRank> shape,
                                                mshadow::Stream<xpu>* stream) const {
    return get_space_typed<xpu, kRank, real_t>(shape, stream);
  }
};

struct OpContext {
  bool need_grad = false;
  bool is_train = false;
  opregistry::Layout layout = opregistry::Layout::RowMajor;  // of image ports; not in MXNet
  opregistry::Executor* stream = nullptr;
  std::array<Resource, 1> requested = {};

  template <class xpu>
  mshadow::Stream<xpu>* get_stream() const {
    return static_cast<mshadow::Stream<xpu>*>(stream);
  }
};

using FCompute = std::function<void(
    const nnvm::NodeAttrs& attrs, const OpContext& ctx, const std::vector<TBlob>& inputs,
    const std::vector<OpReqType>& req, const std::vector<TBlob>& outputs)>;

using nnvm::FInferShape;
using nnvm::NodeAttrs;
using FResourceRequest = std::function<std::vector<ResourceRequest>(const NodeAttrs&)>;
using THasDeterministicOutput = bool;

// Reads the attribute `req`, which an operator declares to let its caller choose: "write", "add"
// or "null", once for all outputs or once for each, with commas between.
OPREGISTRY_API std::vector<OpReqType> requests(const opregistry::Attributes& attributes,
                                               size_t output_count);

}  // namespace mxnet
