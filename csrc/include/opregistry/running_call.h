// The call that this thread is in. Legacy code makes tensors with no context at hand.
#pragma once

#include <memory>

#include "opregistry/blas.h"
#include "opregistry/registry.h"

namespace opregistry {

OPREGISTRY_API Call& running_call();

// The running call's threads and stream. Outside a call, it is this thread alone.
OPREGISTRY_API Host& running_host();

// It starts as zeros, and lasts until the call ends. A CUDA call may ask for host memory too.
OPREGISTRY_API Tensor temporary_on(Device device);
OPREGISTRY_API void* scratch_on(Device device, size_t bytes);

// Scratch that is not cleared, as sources ask for gigabytes and use little of them.
OPREGISTRY_API void* workspace_on(Device device, size_t bytes);

// Between any of the running call's tensors and host memory. A copy to the host waits for it.
OPREGISTRY_API void copy_in_call(void* to, const void* from, size_t bytes, bool to_host);
OPREGISTRY_API Tensor copy_on(Device device, const Tensor& tensor);

// On the host's threads, or with cuBLAS. The CPU takes float32 and float64.
OPREGISTRY_API void multiply_on(Device device, const MatrixProduct& product);

// Where the running node keeps an instance between runs. Null in a call that is no node's.
OPREGISTRY_API std::shared_ptr<void>* kept_instance(const void* key);

// For each of `ports`, how many of a call's `count` tensors it has. A list's name has a "*".
OPREGISTRY_API std::vector<size_t> port_lengths(const std::vector<std::string>& ports, size_t count,
                                                const Attribute* given);

// The memory of one tensor that outlives the call. It starts as zeros, and only ever grows.
class OPREGISTRY_API LastingMemory final : public Host {
 public:
  explicit LastingMemory(Device device) : device_(device) {}

  void* allocate_output(size_t, DType, const Shape&) override { return nullptr; }
  void* allocate_scratch(size_t bytes) override;
  const std::shared_ptr<void>& block() const { return block_; }

 private:
  Device device_;
  std::shared_ptr<void> block_;
  size_t bytes_ = 0;
};

}  // namespace opregistry
