// The little that dispatch needs from the CUDA runtime.
#pragma once

#include <memory>

#include "opregistry/blas.h"
#include "opregistry/registry.h"

namespace opregistry {

// Makes the call's CUDA device current for the guard's lifetime.
class DeviceGuard {
 public:
  explicit DeviceGuard(const Call& call);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int previous_ = -1;
};

// Between any two of the host and the call's device, in the order of the call's stream. Host memory
// may be freed as soon as a copy from it returns, but a copy to it needs `wait_for_stream`.
void copy_bytes(const Call& call, void* to, const void* from, size_t bytes);

void wait_for_stream(const Call& call);

// Throws if a kernel of this call could not be launched.
void check_launches(const Call& call);

bool has_gpu();

// Memory that no host lends. It is not cleared.
std::shared_ptr<void> allocate_on(Device device, size_t bytes);

void fill_bytes(Device device, CUstream_st* stream, void* data, int byte, size_t bytes);

// Legacy kernels mix their framework's stream with CUDA's default one, which waited for each other.
// A host's stream may not, so a plugin works on the default stream alone. For the guard's lifetime
// that takes the place of the host's, unless a CUDA graph is being recorded.
class DefaultStreamGuard {
 public:
  explicit DefaultStreamGuard(const Call& call);
  ~DefaultStreamGuard();
  DefaultStreamGuard(const DefaultStreamGuard&) = delete;
  DefaultStreamGuard& operator=(const DefaultStreamGuard&) = delete;

  CUstream_st* stream() const { return stream_; }

 private:
  CUstream_st *hosts_ = nullptr, *stream_ = nullptr;
};

// False if cuBLAS is not installed, or does not take such matrices.
bool multiply_with_cublas(CUstream_st* stream, const MatrixProduct& product);

}  // namespace opregistry
