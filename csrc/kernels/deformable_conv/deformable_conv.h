// Deformable convolution, with and without a mask, on NCHW images.
#pragma once

#include <array>

#include "opregistry/schema.h"
#include "opregistry/tensor.h"

namespace opregistry::kernels {

struct DeformableRule {
  // A sample within one pixel of the image fades to zero. With Clamped it is zero before the first
  // pixel, and repeats the last one.
  enum Border { Zeros, Clamped };
  using Pair = std::array<int, 2>;

  Pair stride, pad, dilation;
  int groups, offset_groups;
  Border border = Zeros;
};

// An attribute for the two axes. One entry stands for both, and none for `fallback`.
DeformableRule::Pair axis_pair(const char* name, const std::vector<int>& values, int fallback);

template <class Each>
struct DeformableOperands {
  Each image, offset, mask, weight, bias;  // mask and bias may be absent
};

using DeformableShapes = DeformableOperands<std::optional<Dims>>;

// Checks the rule and the shapes, and gives the output's. `out_grad`, if given, must have it.
Dims deformable_shape(const DeformableRule& rule, const DeformableShapes& shapes,
                      const std::optional<Dims>& out_grad = std::nullopt);

// What `lookup` says of an operator that computes the gradients.
void describe_deformable_gradient(Schema& schema);

struct DeformableCall {
  DeformableRule rule;
  DeformableOperands<Tensor> in;
};

// Each is null unless it is wanted.
using DeformableGradients = DeformableOperands<void*>;

void deformable_conv(const Cpu& cpu, const DeformableCall& call, void* out);
void deformable_conv(const Cuda& cuda, const DeformableCall& call, void* out);

// On CUDA the image's gradient is summed with atomics.
void deformable_conv_backward(const Cpu& cpu, const DeformableCall& call, const void* out_grad,
                              const DeformableGradients& gradients);
void deformable_conv_backward(const Cuda& cuda, const DeformableCall& call, const void* out_grad,
                              const DeformableGradients& gradients);

}  // namespace opregistry::kernels
