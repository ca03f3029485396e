// FCompute and what it receives.
#pragma once

#include "mxnet/tensor_blob.h"
#include "nnvm/op.h"
#include "opregistry/running_call.h"

namespace mxnet {

enum OpReqType { kNullOp, kWriteTo, kWriteInplace, kAddTo };

enum class ExecType { kSync, kAsync, kLocal, kCrossDeviceCopy };

struct Context {
  enum DeviceType { kCPU = 1, kGPU = 2, kCPUPinned = 3 };

  static Context CPU(int id = 0) { return {kCPU, id}; }
  static Context GPU(int id = 0) { return {kGPU, id}; }
  DeviceType dev_mask() const { return dev_type == kGPU ? kGPU : kCPU; }
  int real_dev_id() const { return dev_id; }

  DeviceType dev_type = kCPU;
  int dev_id = 0;
};

struct RunContext {
  Context ctx;
  opregistry::Executor* stream = nullptr;

  const Context& get_ctx() const { return ctx; }

  template <class xpu>
  mshadow::Stream<xpu>* get_stream() const {
#ifdef MSHADOW_TENSOR_H_  // mshadow's own header, which a user may give with -I
    static thread_local mshadow::Stream<xpu> default_stream;
    return &default_stream;
#else
    return static_cast<mshadow::Stream<xpu>*>(stream);
#endif
  }
};

struct ResourceRequest {
  enum Type { kRandom, kTempSpace, kParallelRandom };
  ResourceRequest(Type type) : type(type) {}

  Type type;
};

// As in MXNet, each request for space gives the same memory again, if that is large enough.
class Resource {
 public:
  template <class xpu, int kRank, class T>
  mshadow::Tensor<xpu, kRank, T> get_space_typed(mshadow::Shape<kRank> shape,
                                                 mshadow::Stream<xpu>* stream) const {
    return {static_cast<T*>(space(xpu::kDevCPU, TShape(shape).Size() * sizeof(T))), shape, stream};
  }
  template <class xpu, int kRank>
  mshadow::Tensor<xpu, kRank, real_t> get_space(mshadow::Shape<kRank> shape,
                                                mshadow::Stream<xpu>* stream) const {
    return get_space_typed<xpu, kRank, real_t>(shape, stream);
  }
  template <int kRank, class T>
  mshadow::Tensor<cpu, kRank, T> get_host_space_typed(mshadow::Shape<kRank> shape) const {
    return get_space_typed<cpu, kRank, T>(shape, nullptr);
  }
  template <int kRank>
  mshadow::Tensor<cpu, kRank, real_t> get_host_space(mshadow::Shape<kRank> shape) const {
    return get_host_space_typed<kRank, real_t>(shape);
  }

#ifdef OPREGISTRY_PLUGIN
  template <class xpu, class T>
  mshadow::Random<xpu, T>* get_random(mshadow::Stream<xpu>*) const {
    static thread_local mshadow::Random<xpu, T> generator(std::random_device{}());
    return gave_random_numbers = true, &generator;
  }
#endif

  mutable bool gave_random_numbers = false;  // not in MXNet

 private:
  void* space(bool on_host, size_t bytes) const {
    auto& [data, size] = blocks_[on_host];
    const auto device = on_host ? opregistry::Device::CPU : opregistry::Device::CUDA;
    if (!data || bytes > size) data = opregistry::workspace_on(device, size = bytes);
    return data;
  }

  mutable std::pair<void*, size_t> blocks_[2] = {};
};

struct OpContext {
  bool need_grad = false;
  bool is_train = false;
  opregistry::Layout layout = opregistry::Layout::RowMajor;  // of image ports; not in MXNet
  RunContext run_ctx = {};
  std::vector<Resource> requested = {};

  template <class xpu>
  mshadow::Stream<xpu>* get_stream() const {
    return run_ctx.get_stream<xpu>();
  }
};

using FCompute = std::function<void(
    const nnvm::NodeAttrs& attrs, const OpContext& ctx, const std::vector<TBlob>& inputs,
    const std::vector<OpReqType>& req, const std::vector<TBlob>& outputs)>;

using nnvm::FInferShape;
using nnvm::NodeAttrs;
using FResourceRequest = std::function<std::vector<ResourceRequest>(const NodeAttrs&)>;
using FExecType = std::function<ExecType(const NodeAttrs&)>;
using THasDeterministicOutput = bool;

// Reads the attribute `req`, which an operator declares to let its caller choose: "write", "add"
// or "null", once for all outputs or once for each, with commas between.
OPREGISTRY_API std::vector<OpReqType> requests(const opregistry::Attributes& attributes,
                                               size_t output_count);

}  // namespace mxnet
