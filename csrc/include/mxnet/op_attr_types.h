// FCompute and what it receives.
#pragma once

#include "mxnet/tensor_blob.h"
#include "nnvm/op.h"

namespace mxnet {

enum OpReqType { kNullOp, kWriteTo, kWriteInplace, kAddTo };

struct OpContext {
  bool need_grad = false;
  bool is_train = false;
  opregistry::Layout layout = opregistry::Layout::RowMajor;  // of image ports; not in MXNet
  opregistry::Executor* stream = nullptr;

  template <class xpu>
  mshadow::Stream<xpu>* get_stream() const {
    return static_cast<mshadow::Stream<xpu>*>(stream);
  }
};

using FCompute = std::function<void(
    const nnvm::NodeAttrs& attrs, const OpContext& ctx, const std::vector<TBlob>& inputs,
    const std::vector<OpReqType>& req, const std::vector<TBlob>& outputs)>;

// Reads the attribute `req`, which an operator declares to let its caller choose: "write", "add"
// or "null", once for all outputs or once for each, with commas between.
OPREGISTRY_API std::vector<OpReqType> requests(const opregistry::Attributes& attributes,
                                               size_t output_count);

}  // namespace mxnet
