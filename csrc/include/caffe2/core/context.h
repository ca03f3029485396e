#pragma once

#include "caffe2/core/types.h"

namespace caffe2 {

class CPUContext : public opregistry::Cpu {
 public:
  using Cpu::Cpu;
  static constexpr DeviceType GetDeviceType() { return CPU; }
};

}  // namespace caffe2
