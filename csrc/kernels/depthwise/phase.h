// Splits the gradient of a strided convolution into convolutions at stride 1.
#pragma once

#include <vector>

#include "kernels/depthwise/depthwise.h"

namespace opregistry::kernels {
namespace {

inline int floor_div(int a, int b) { return (a >= 0 ? a : a - b + 1) / b; }

// The inputs at phase + stride * m gather from dy at m + offsets[k], through the filter's taps[k].
struct Phase {
  Phase(const Depthwise::Axis& axis, int phase) {
    for (int tap = axis.kernel - 1; tap >= 0; --tap) {
      const int distance = phase + axis.pad - tap * axis.dilation;
      if (distance % axis.stride) continue;
      taps.push_back(tap);
      offsets.push_back(distance / axis.stride);
    }
  }

  static int count(const Depthwise::Axis& axis) { return std::min(axis.stride, axis.in); }
  static int least_offset(const Depthwise::Axis& axis) {
    return floor_div(axis.pad - (axis.kernel - 1) * axis.dilation, axis.stride);
  }
  static int greatest_offset(const Depthwise::Axis& axis) {
    return (axis.pad + axis.stride - 1) / axis.stride;
  }

  static std::vector<Phase> all(const Depthwise::Axis& axis) {
    std::vector<Phase> phases;
    for (int phase = 0; phase < count(axis); ++phase) phases.emplace_back(axis, phase);
    return phases;
  }

  int spacing() const { return taps.size() > 1 ? offsets[1] - offsets[0] : 1; }
  int tap_step() const { return taps.size() > 1 ? taps[1] - taps[0] : 0; }

  std::vector<int> taps, offsets;
};

}  // namespace
}  // namespace opregistry::kernels
