#include "core/device.h"

#include <cstring>

#if OPREGISTRY_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace opregistry {

#if OPREGISTRY_WITH_CUDA

namespace {

void check(cudaError_t status) {
  OPREGISTRY_CHECK(status == cudaSuccess, "CUDA failed: ", cudaGetErrorString(status));
}

}  // namespace

DeviceGuard::DeviceGuard(const Call& call) {
  if (call.device != Device::CUDA || call.device_index < 0) return;
  int current = 0;
  check(cudaGetDevice(&current));
  if (current == call.device_index) return;
  check(cudaSetDevice(call.device_index));
  previous_ = current;
}

DeviceGuard::~DeviceGuard() {
  if (previous_ >= 0) cudaSetDevice(previous_);
}

void copy_bytes(const Call& call, void* to, const void* from, size_t bytes) {
  if (call.device == Device::CUDA) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, call.host.stream()));
  } else {
    std::memcpy(to, from, bytes);
  }
}

void wait_for_stream(const Call& call) { check(cudaStreamSynchronize(call.host.stream())); }

void check_launches(const Call& call) {
  if (call.device == Device::CUDA) check(cudaGetLastError());
}

#else

DeviceGuard::DeviceGuard(const Call&) {}
DeviceGuard::~DeviceGuard() = default;
void wait_for_stream(const Call&) {}
void check_launches(const Call&) {}

void copy_bytes(const Call&, void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

#endif

}  // namespace opregistry
