// fused_conv2d where it is depthwise and ends in nothing, ReLU, ReLU6 or hard swish. Every other
// form is left to the lowering, which also says what is wrong with a call.
#include "ops/depthwise_window.h"
#include "ops/lowerings.h"

namespace opregistry::fused_conv2d_adapter {
namespace {

using kernels::Activation;

Activation activation_of(const Attributes& attributes) {
  const auto name = attributes.get<std::string>("fuse_activation");
  const auto alpha = attributes.get<float>("fuse_alpha"), beta = attributes.get<float>("fuse_beta");
  if (name.empty()) return Activation::None;
  if (name == "relu" && alpha == 0) return Activation::Relu;
  if ((name == "relu6" || name == "clip") && alpha == 0 && beta == 6) return Activation::Relu6;
  if (name == "hard_swish" && alpha == 1.0f / 6 && beta == 0.5f) return Activation::HardSwish;
  throw Unsupported("the kernel ends only in ReLU, ReLU6 or hard swish");
}

DepthwiseWindow window_of(const Attributes& attributes, const Ints& kernel) {
  const auto pair = [&](const char* name) {
    const DepthwiseWindow::Pair found = DepthwiseWindow::pair_in(attributes, name);
    if (found.values.size() != 2) throw Unsupported(text("the kernel takes only two ", name));
    return found;
  };
  return {{"the filter's size", kernel}, pair("strides"), pair("paddings"), pair("dilations")};
}

Shapes shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims &input = *inputs[0], &filter = *inputs[1];
  const int64_t groups = attributes.get<int64_t>("groups");
  const auto is_known = [](const Dim& size) { return size.known(); };
  const bool is_depthwise = input.size() == 4 && filter.size() == 4 &&
                            std::all_of(filter.begin(), filter.end(), is_known) && groups > 1 &&
                            may_equal(input[1], groups) && filter[1].value() == 1 &&
                            filter[0].value() > 0 && filter[0].value() % groups == 0 &&
                            (!inputs[2] || may_equal(*inputs[2], {filter[0]}));
  if (!is_depthwise || attributes.get<std::string>("data_format") == "NHWC" ||
      attributes.get<std::string>("padding_algorithm") != "EXPLICIT" ||
      attributes.get<bool>("fuse_residual_connection")) {
    throw Unsupported(
        "the kernel takes only depthwise convolutions in NCHW order, with no residual");
  }
  activation_of(attributes);
  return {
      window_of(attributes, {filter[2].value(), filter[3].value()}).output_shape(input, filter[0])};
}

template <class Where>
void convolve(const Where& where, Call& call) {
  const Tensor &input = call.inputs[0], &filter = call.inputs[1];
  Tensor& output = call.outputs[0];
  kernels::Depthwise p = window_of(call.attributes, {filter.size(2), filter.size(3)})
                             .describe(call.dtype, call.layout, input.shape().data(),
                                       output.shape().data(), input.raw(), filter.raw());
  p.bias = call.inputs[2].raw();
  p.y = output.allocate(call.dtype);
  p.activation = activation_of(call.attributes);
  kernels::depthwise_forward(where, p);
}

OPREGISTRY_LOWERED_SCHEMA(paddle.fluid, fused_conv2d)
    .input(Port("Input").image())
    .input("Filter")
    .input(Port("Bias").optional())
    .input(Port("ResidualData").optional())
    .output(Port("Output").image())
    .for_dtypes(float_dtypes())
    .mixed_precision(MixedPrecision::Half)
    .shapes(shapes);

OPREGISTRY_KERNEL(paddle.fluid, fused_conv2d, convolve<Cpu>);
#if OPREGISTRY_WITH_CUDA
OPREGISTRY_KERNEL(paddle.fluid, fused_conv2d, convolve<Cuda>);
#endif

}  // namespace
}  // namespace opregistry::fused_conv2d_adapter
