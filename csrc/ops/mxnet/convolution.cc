// Convolution where it is 2-D and depthwise. Every other form is left to the lowering.
#include "mxnet/op_attr_types.h"
#include "ops/depthwise_window.h"
#include "ops/lowerings.h"

namespace mxnet::convolution_adapter {
namespace {

using namespace opregistry;
using kernels::Depthwise;

void common(Schema& schema) {
  schema.input(Port("data").image())
      .input("weight")
      .input(Port("bias").omitted_by("no_bias"))
      .for_dtypes(float_dtypes())
      .mixed_precision(MixedPrecision::Half);
}

DepthwiseWindow window_of(const Attributes& attributes) {
  const auto pair = [&](const char* name) { return DepthwiseWindow::pair_in(attributes, name); };
  return {pair("kernel"), pair("stride"), pair("pad"), pair("dilate")};
}

bool is_known(const Dim& size, int64_t value) { return size.known() && size.value() == value; }

// The shapes of data, weight and bias start at `first`.
Dims output_shape(const Shapes& inputs, size_t first, const Attributes& attributes) {
  const Dims &data = *inputs[first], &weight = *inputs[first + 1];
  const Ints& kernel = std::get<Ints>(attributes.at("kernel"));
  const std::string layout = attributes.get<std::string>("layout");
  const int filters = attributes.get<int>("num_filter"), groups = attributes.get<int>("num_group");
  const bool planar = kernel.size() == 2 && data.size() == 4 && weight.size() == 4 &&
                      (layout.empty() || layout == "NCHW");
  if (!planar || !(is_known(weight[1], 1) || is_known(data[1], groups)) ||
      (groups == 1 && filters > 1)) {
    throw Unsupported("the kernel takes only 2-D depthwise convolutions in NCHW order");
  }
  OPREGISTRY_CHECK(groups > 0 && filters > 0 && filters % groups == 0, "num_group, which is ",
                   groups, ", must divide num_filter, which is ", filters);
  OPREGISTRY_CHECK(
      may_equal(data[1], groups) && may_equal(weight, {filters, 1, kernel[0], kernel[1]}),
      "weight ", weight, " and data ", data, " do not fit ", filters, " filters of ", kernel,
      " in ", groups, " groups");
  const std::optional<Dims>& bias = inputs[first + 2];
  OPREGISTRY_CHECK(!bias || may_equal(*bias, {filters}), "bias is ", *bias, " but num_filter is ",
                   filters);
  return window_of(attributes).output_shape(data, filters);
}

Shapes forward_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims shape = output_shape(inputs, 0, attributes);
  OPREGISTRY_CHECK(inputs[2] || attributes.get<bool>("no_bias"),
                   "input bias is missing, and no_bias is not set");
  return {shape};
}

Shapes backward_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims shape = output_shape(inputs, 1, attributes);
  OPREGISTRY_CHECK(may_equal(*inputs[0], shape), "out_grad is ", *inputs[0], " but the output is ",
                   shape);
  Shapes shapes = {inputs[1], inputs[2]};
  if (!attributes.get<bool>("no_bias")) shapes.push_back(Dims{shape[1]});
  const std::vector<OpReqType> req = requests(attributes, shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (req[i] == kNullOp) shapes[i].reset();
  }
  return shapes;
}

Depthwise describe(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const TBlob& data,
                   const TBlob& weight, const TBlob& output) {
  return window_of(*attrs.typed)
      .describe(data.dtype, ctx.layout, data.shape_.data(), output.shape_.data(), data.dptr_,
                weight.dptr_);
}

template <class xpu>
void ConvolutionCompute(const nnvm::NodeAttrs& attrs, const OpContext& ctx,
                        const std::vector<TBlob>& inputs, const std::vector<OpReqType>&,
                        const std::vector<TBlob>& outputs) {
  Depthwise p = describe(attrs, ctx, inputs[0], inputs[1], outputs[0]);
  p.bias = inputs.size() > 2 ? inputs[2].dptr_ : nullptr;
  p.y = outputs[0].dptr_;
  kernels::depthwise_forward(*ctx.get_stream<xpu>(), p);
}

template <class xpu>
void ConvolutionGradCompute(const nnvm::NodeAttrs& attrs, const OpContext& ctx,
                            const std::vector<TBlob>& inputs, const std::vector<OpReqType>& req,
                            const std::vector<TBlob>& outputs) {
  Depthwise p = describe(attrs, ctx, inputs[1], inputs[2], inputs[0]);
  p.dy = inputs[0].dptr_;
  Depthwise::Gradient* gradients[] = {&p.dx, &p.dw, &p.db};
  for (size_t i = 0; i < outputs.size(); ++i) *gradients[i] = {outputs[i].dptr_, req[i] == kAddTo};
  kernels::depthwise_backward(*ctx.get_stream<xpu>(), p);
}

std::vector<nnvm::NodeEntry> ConvolutionGrad(const nnvm::ObjectPtr& forward,
                                             const std::vector<nnvm::NodeEntry>& out_grads) {
  const nnvm::ObjectPtr node = nnvm::Node::Create();
  node->attrs.op = nnvm::Op::Get("_backward_Convolution");
  node->attrs.dict = forward->attrs.dict;
  node->inputs = {out_grads[0], forward->inputs[0], forward->inputs[1]};
  std::vector<nnvm::NodeEntry> gradients = {{node, 0}, {node, 1}};
  if (!forward->attrs.typed->get<bool>("no_bias")) gradients.emplace_back(node, 2);
  return gradients;
}

OPREGISTRY_LOWERED_SCHEMA(mxnet, Convolution)
    .with(common)
    .output(Port("output").image())
    .shapes(forward_shapes);

OPREGISTRY_LOWERED_SCHEMA(mxnet, _backward_Convolution)
    .input(Port("out_grad").image())
    .with(common)
    .output(Port("data_grad").optional().image())
    .output(Port("weight_grad").optional())
    .output(Port("bias_grad").omitted_by("no_bias"))
    .shapes(backward_shapes);

NNVM_REGISTER_OP(Convolution)
    .set_attr<FCompute>("FCompute<cpu>", ConvolutionCompute<cpu>)
    .set_attr<nnvm::FGradient>("FGradient", ConvolutionGrad);
NNVM_REGISTER_OP(_backward_Convolution)
    .set_attr<FCompute>("FCompute<cpu>", ConvolutionGradCompute<cpu>);

#if OPREGISTRY_WITH_CUDA
NNVM_REGISTER_OP(Convolution).set_attr<FCompute>("FCompute<gpu>", ConvolutionCompute<gpu>);
NNVM_REGISTER_OP(_backward_Convolution)
    .set_attr<FCompute>("FCompute<gpu>", ConvolutionGradCompute<gpu>);
#endif

}  // namespace
}  // namespace mxnet::convolution_adapter
