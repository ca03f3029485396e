// The checks and sizes that the adapters of the depthwise kernel share.
#pragma once

#include "kernels/depthwise/depthwise.h"
#include "opregistry/schema.h"

namespace opregistry {

class DepthwiseWindow {
 public:
  // An attribute with an entry for the rows and one for the columns, or with none for its least.
  struct Pair {
    const char* name;
    const Ints& values;
  };
  static Pair pair_in(const Attributes& attributes, const char* name) {
    return {name, std::get<Ints>(attributes.at(name))};
  }

  DepthwiseWindow(Pair kernel, Pair stride, Pair pad, Pair dilation) {
    for (int i = 0; i < 2; ++i) {
      axes_[i] = {
          0, 0, entry(kernel, i, 1), entry(stride, i, 1), entry(pad, i, 0), entry(dilation, i, 1)};
    }
  }

  Dims output_shape(const Dims& data, const Dim& filters) const {
    return {data[0], filters, output_size(data, 0), output_size(data, 1)};
  }

  // All but the bias, the activation and what is written.
  kernels::Depthwise describe(DType dtype, Layout layout, const int64_t* data_shape,
                              const int64_t* output_shape, const void* data,
                              const void* weight) const {
    const auto sized = [&](int index) {
      kernels::Depthwise::Axis axis = axes_[index];
      axis.in = data_shape[2 + index], axis.out = output_shape[2 + index];
      return axis;
    };
    const int channels = data_shape[1], multiplier = output_shape[1] / channels;
    return {dtype, layout, data_shape[0], channels, multiplier, sized(0), sized(1), data, weight};
  }

 private:
  // Beyond these the kernels' padded buffers and 32-bit coordinates would not do.
  static constexpr int64_t kMostReach = 512, kMostSize = 1 << 28;

  static int entry(Pair pair, int index, int64_t least) {
    const auto& [name, values] = pair;
    OPREGISTRY_CHECK(values.empty() || values.size() == 2, name, " must have 2 entries, got ",
                     values);
    const int64_t value = values.empty() ? least : values[index];
    OPREGISTRY_CHECK(value >= least, name, " must be at least ", least, ", got ", values);
    if (value > kMostReach)
      throw Unsupported(text("the kernel takes no ", name, " above ", kMostReach));
    return static_cast<int>(value);
  }

  Dim output_size(const Dims& data, int index) const {
    const kernels::Depthwise::Axis& axis = axes_[index];
    const int reach = (axis.kernel - 1) * axis.dilation + 1;
    if (reach > kMostReach || !may_reach(kMostSize - data[2 + index], 0))
      throw Unsupported("too large for the kernel");
    const Dim room = data[2 + index] + (2 * axis.pad - reach);
    OPREGISTRY_CHECK(may_reach(room, 0), "the kernel ", Ints{axes_[0].kernel, axes_[1].kernel},
                     " is larger than the padded data ", data);
    return room / axis.stride + 1;
  }

  kernels::Depthwise::Axis axes_[2];
};

}  // namespace opregistry
