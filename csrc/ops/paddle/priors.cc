// prior_box and box_coder.
#include "kernels/box_coding/coders.h"
#include "kernels/common/ports.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi::priors_adapter {
namespace {

using namespace opregistry;
using namespace opregistry::kernels;
using Numbers = std::vector<float>;

// 1 comes first, and a ratio that is there already is skipped along with its inverse.
Numbers expanded_ratios(const Numbers& given, bool flip) {
  Numbers ratios = {1};
  for (float ratio : given) {
    const auto repeats = [&](float known) { return std::abs(ratio - known) < 1e-6f; };
    if (std::any_of(ratios.begin(), ratios.end(), repeats)) continue;
    ratios.push_back(ratio);
    if (flip) ratios.push_back(1 / ratio);
  }
  return ratios;
}

Shapes prior_shapes(const Shapes& inputs, const Attributes& attributes) {
  expect_shape("input", *inputs[0], {kAny, kAny, kAny, kAny}, "NCHW");
  expect_shape("image", *inputs[1], {kAny, kAny, kAny, kAny}, "NCHW");
  const size_t small = attributes.get<Numbers>("min_sizes").size(),
               large = attributes.get<Numbers>("max_sizes").size();
  OPREGISTRY_CHECK(large == 0 || large == small, "max_sizes must be empty or as long as min_sizes");
  OPREGISTRY_CHECK(attributes.get<Numbers>("variances").size() == 4,
                   "variances must have 4 entries");
  const Numbers ratios =
      expanded_ratios(attributes.get<Numbers>("aspect_ratios"), attributes.get<bool>("flip"));
  const Dims shape = {(*inputs[0])[2], (*inputs[0])[3], int64_t(ratios.size() * small + large), 4};
  return {shape, shape};
}

template <typename T, typename Context>
void PriorBoxKernel(const Context& dev_ctx, const DenseTensor& input, const DenseTensor& image,
                    const Numbers& min_sizes, const Numbers& max_sizes,
                    const Numbers& aspect_ratios, const Numbers& variances, bool flip, bool clip,
                    float step_w, float step_h, float offset, bool min_max_aspect_ratios_order,
                    DenseTensor* out, DenseTensor* var) {
  PriorSizes sizes;
  for (size_t i = 0; i < min_sizes.size(); ++i) {
    const size_t first = sizes.size();
    for (float ratio : expanded_ratios(aspect_ratios, flip)) {
      sizes.push_back({min_sizes[i] * std::sqrt(ratio), min_sizes[i] / std::sqrt(ratio)});
    }
    if (max_sizes.empty()) continue;
    const float side = std::sqrt(min_sizes[i] * max_sizes[i]);
    sizes.insert(min_max_aspect_ratios_order ? sizes.begin() + first + 1 : sizes.end(),
                 {side, side});
  }
  make_priors(dev_ctx,
              {input.dtype(), dev_ctx.template Alloc<T>(out), dev_ctx.template Alloc<T>(var),
               input.size(2), input.size(3), image.size(2), image.size(3), step_w, step_h, offset,
               clip, read_four(variances.data())},
              sizes);
}

Shapes coder_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims &priors = *inputs[0], &targets = *inputs[2];
  expect_shape("prior_box", priors, {kAny, 4}, "[priors, 4]");
  if (inputs[1]) expect_shape("prior_box_var", *inputs[1], priors, "like prior_box");
  const size_t variances = attributes.get<Numbers>("variance").size();
  OPREGISTRY_CHECK(variances == 0 || (variances == 4 && !inputs[1]),
                   "variance must be empty, or have 4 entries in place of prior_box_var");
  if (attributes.get<std::string>("code_type") == "encode_center_size") {
    expect_shape("target_box", targets, {kAny, 4}, "[boxes, 4] to encode");
    return {Dims{targets[0], priors[0], 4}};
  }
  const int64_t axis = attributes.get<int64_t>("axis");
  OPREGISTRY_CHECK(axis == 0 || axis == 1, "axis must be 0 or 1, got ", axis);
  expect_shape("target_box", targets, axis ? Dims{priors[0], kAny, 4} : Dims{kAny, priors[0], 4},
               axis ? "[priors, any, 4] to decode" : "[any, priors, 4] to decode");
  return {targets};
}

template <typename T, typename Context>
void BoxCoderKernel(const Context& dev_ctx, const DenseTensor& prior_box,
                    const optional<DenseTensor>& prior_box_var, const DenseTensor& target_box,
                    const std::string& code_type, bool box_normalized, int axis,
                    const Numbers& variance, DenseTensor* output_box) {
  const bool encodes = code_type == "encode_center_size";
  code_boxes(
      dev_ctx,
      {prior_box.dtype(), prior_box.raw(), target_box.raw(),
       prior_box_var ? prior_box_var->raw() : nullptr, dev_ctx.template Alloc<T>(output_box),
       output_box->size(0), output_box->size(1), encodes, !box_normalized, !encodes && axis == 1,
       variance.empty() ? std::array<float, 4>{1, 1, 1, 1} : read_four(variance.data())});
}

OPREGISTRY_LOWERED_SCHEMA(paddle, prior_box)
    .input("input")
    .input(Port("image").of(all_dtypes()))
    .output("out")
    .output("var")
    .shapes(prior_shapes);

OPREGISTRY_LOWERED_SCHEMA(paddle, box_coder)
    .input("prior_box")
    .input(Port("prior_box_var").optional())
    .input("target_box")
    .output("output_box")
    .shapes(coder_shapes);

OPREGISTRY_EXPORTED_AS(paddle, prior_box, "Paddle", "prior_box").inputs({"image", "input"});
OPREGISTRY_EXPORTED_AS(paddle, box_coder, "Paddle", "box_coder")
    .inputs({"prior_box", "prior_box_var", "target_box"});

PD_REGISTER_KERNEL(prior_box, CPU, ALL_LAYOUT, PriorBoxKernel, float, double) {}
PD_REGISTER_KERNEL(box_coder, CPU, ALL_LAYOUT, BoxCoderKernel, float, double) {}

#if OPREGISTRY_WITH_CUDA
PD_REGISTER_KERNEL(prior_box, GPU, ALL_LAYOUT, PriorBoxKernel, float, double) {}
PD_REGISTER_KERNEL(box_coder, GPU, ALL_LAYOUT, BoxCoderKernel, float, double) {}
#endif

}  // namespace
}  // namespace phi::priors_adapter
