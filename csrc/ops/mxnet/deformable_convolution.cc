#include "kernels/deformable_conv/deformable_conv.h"
#include "ops/lowerings.h"
#include "ops/mxnet/adapter.h"

namespace mxnet::op::deformable_convolution_adapter {
namespace {

using namespace opregistry;
using kernels::DeformableRule;

template <bool kModulated>
DeformableRule rule_of(const Attributes& attributes) {
  const auto pair = [&](const char* name, int fallback) {
    return kernels::axis_pair(name, attributes.get<std::vector<int>>(name), fallback);
  };
  return {pair("stride", 1),
          pair("pad", 0),
          pair("dilate", 1),
          attributes.get<int>("num_group"),
          attributes.get<int>("num_deformable_group"),
          kModulated ? DeformableRule::Zeros : DeformableRule::Clamped};
}

// The operands in MXNet's order, from `first` on. The list may end before the bias.
template <bool kModulated, class Each>
kernels::DeformableOperands<Each> operands(std::vector<Each> list, size_t first) {
  list.resize(first + 5);
  if (!kModulated) list.insert(list.begin() + first + 2, Each{});
  return {list[first], list[first + 1], list[first + 2], list[first + 3], list[first + 4]};
}

template <bool kModulated>
Dims output_shape(const Shapes& inputs, const Attributes& attributes, bool is_backward) {
  const auto shapes = operands<kModulated>(inputs, is_backward);
  const Dims out = kernels::deformable_shape(rule_of<kModulated>(attributes), shapes,
                                             is_backward ? inputs[0] : std::nullopt);
  const Ints kernel = attributes.get<Ints>("kernel");
  const int64_t filters = attributes.get<int64_t>("num_filter");
  const Dims& weight = *shapes.weight;
  OPREGISTRY_CHECK(
      kernel.size() == 2 && may_equal(weight, {filters, weight[1], kernel[0], kernel[1]}),
      "the weight is ", weight, ", which is not ", filters, " filters of ", kernel);
  OPREGISTRY_CHECK(shapes.bias || attributes.get<bool>("no_bias"),
                   "input bias is missing, and no_bias is not set");
  return out;
}

template <bool kModulated>
void common_schema(Schema& schema) {
  schema.input("data").input("offset");
  if (kModulated) schema.input("mask");
  schema.input("weight").input(Port("bias").omitted_by("no_bias")).for_dtypes(float_dtypes());
}

template <bool kModulated>
void forward_schema(Schema& schema) {
  schema.with(common_schema<kModulated>).output("output");
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    return Shapes{output_shape<kModulated>(inputs, attributes, false)};
  });
}

template <bool kModulated>
void backward_schema(Schema& schema) {
  schema.input("out_grad").with(common_schema<kModulated>).attribute("req", "write");
  for (size_t i = 1; i < schema.inputs.size(); ++i) {
    schema.output(Port((schema.inputs[i].name + "_grad").c_str()).optional());
  }
  schema.with(kernels::describe_deformable_gradient);
  schema.shapes([](const Shapes& inputs, const Attributes& attributes) {
    output_shape<kModulated>(inputs, attributes, true);
    Shapes shapes(inputs.begin() + 1, inputs.end());
    const auto req = requests(attributes, shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      if (req[i] == kAddTo) throw Unsupported("the kernel does not add to its outputs");
      if (req[i] == kNullOp) shapes[i].reset();
    }
    return shapes;
  });
}

template <bool kModulated>
kernels::DeformableCall describe(const nnvm::NodeAttrs& attrs, const std::vector<TBlob>& inputs,
                                 size_t first) {
  std::vector<Tensor> tensors;
  for (const TBlob& blob : inputs) tensors.push_back(tensor_of(blob));
  return {rule_of<kModulated>(*attrs.typed), operands<kModulated>(std::move(tensors), first)};
}

template <class xpu, bool kModulated>
void Forward(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const std::vector<TBlob>& inputs,
             const std::vector<OpReqType>&, const std::vector<TBlob>& outputs) {
  kernels::deformable_conv(*ctx.get_stream<xpu>(), describe<kModulated>(attrs, inputs, 0),
                           outputs[0].dptr_);
}

template <class xpu, bool kModulated>
void Backward(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const std::vector<TBlob>& inputs,
              const std::vector<OpReqType>&, const std::vector<TBlob>& outputs) {
  std::vector<void*> gradients;
  for (const TBlob& blob : outputs) gradients.push_back(blob.dptr_);
  kernels::deformable_conv_backward(*ctx.get_stream<xpu>(), describe<kModulated>(attrs, inputs, 1),
                                    inputs[0].dptr_, operands<kModulated>(gradients, 0));
}

OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_DeformableConvolution).with(forward_schema<false>);

OPREGISTRY_LOWERED_SCHEMA(mxnet, _contrib_ModulatedDeformableConvolution)
    .with(forward_schema<true>);

OPREGISTRY_GRADIENT_SCHEMA(mxnet, _backward__contrib_DeformableConvolution,
                           _contrib_DeformableConvolution)
    .with(backward_schema<false>);
OPREGISTRY_GRADIENT_SCHEMA(mxnet, _backward__contrib_ModulatedDeformableConvolution,
                           _contrib_ModulatedDeformableConvolution)
    .with(backward_schema<true>);

#define REGISTER_CONVOLUTION(xpu, name, modulated)                                     \
  NNVM_REGISTER_OP(name)                                                               \
      .set_attr<FCompute>("FCompute<" #xpu ">", Forward<xpu, modulated>)               \
      .set_attr<nnvm::FGradient>("FGradient",                                          \
                                 backward_through("_backward_" #name, 4 + modulated)); \
  NNVM_REGISTER_OP(_backward_##name)                                                   \
      .set_attr<FCompute>("FCompute<" #xpu ">", Backward<xpu, modulated>)

REGISTER_CONVOLUTION(cpu, _contrib_DeformableConvolution, false);
REGISTER_CONVOLUTION(cpu, _contrib_ModulatedDeformableConvolution, true);

#if OPREGISTRY_WITH_CUDA
REGISTER_CONVOLUTION(gpu, _contrib_DeformableConvolution, false);
REGISTER_CONVOLUTION(gpu, _contrib_ModulatedDeformableConvolution, true);
#endif
#undef REGISTER_CONVOLUTION

}  // namespace
}  // namespace mxnet::op::deformable_convolution_adapter
