// Scratch for a kernel that needs many small pieces.
#pragma once

#include "kernels/common/math.h"
#include "opregistry/host.h"

namespace opregistry::kernels {

// A Cpu or a Cuda that asks its host for large blocks, as each request is a call into the frontend.
template <class Where>
class Arena : public Where {
 public:
  explicit Arena(const Where& where) : Where(where) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t bytes = round_up<int64_t>(std::max<int64_t>(count, 1) * sizeof(T), 16);
    if (bytes >= kBlockBytes) return this->template scratch<T>(count);
    if (bytes > left_) next_ = this->template scratch<char>(left_ = kBlockBytes);
    left_ -= bytes;
    return reinterpret_cast<T*>(next_ + left_);
  }

 private:
  static constexpr int64_t kBlockBytes = Where::kDevice == Device::CUDA ? 4 << 20 : 64 << 10;
  char* next_ = nullptr;
  int64_t left_ = 0;
};

}  // namespace opregistry::kernels
