#pragma once

#include "kernels/common/math.h"
#include "opregistry/host.h"

namespace opregistry::kernels {

// A slice of scratch for each worker, on cache lines of its own.
template <class Item>
class ScratchSlices {
 public:
  ScratchSlices(const Cpu& cpu, int64_t slices, int64_t size)
      : size_(round_up(size, kLine / sizeof(Item))) {
    char* bytes = cpu.scratch<char>(slices * size_ * sizeof(Item) + kLine);
    data_ = reinterpret_cast<Item*>(bytes + -reinterpret_cast<uintptr_t>(bytes) % kLine);
  }

  Item* operator[](int64_t slice) const { return data_ + slice * size_; }

 private:
  static constexpr int64_t kLine = 64;
  int64_t size_;
  Item* data_;
};

}  // namespace opregistry::kernels
