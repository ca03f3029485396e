#include "core/device.h"

#include <cstring>

#if OPREGISTRY_WITH_CUDA
#include "core/cuda_status.h"
#endif

namespace opregistry {

#if OPREGISTRY_WITH_CUDA

namespace {

// Makes `waiting` wait for what `working` has been given so far.
cudaError_t follow(cudaStream_t waiting, cudaStream_t working) {
  cudaEvent_t event;
  cudaError_t status = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  if (status != cudaSuccess) return status;
  status = cudaEventRecord(event, working);
  if (status == cudaSuccess) status = cudaStreamWaitEvent(waiting, event, 0);
  cudaEventDestroy(event);
  return status;
}

}  // namespace

bool has_gpu() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) cudaGetLastError();
  return count > 0;
}

DefaultStreamGuard::DefaultStreamGuard(const Call& call) {
  if (call.device != Device::CUDA || !(hosts_ = call.host.stream())) return;
  cudaStreamCaptureStatus capture;
  check_status(cudaStreamIsCapturing(hosts_, &capture));
  if (capture == cudaStreamCaptureStatusNone) check_status(follow(nullptr, hosts_));
  else stream_ = hosts_;
}

DefaultStreamGuard::~DefaultStreamGuard() {
  if (stream_ != hosts_) follow(hosts_, stream_);
}

DeviceGuard::DeviceGuard(const Call& call) {
  if (call.device != Device::CUDA || call.device_index < 0) return;
  int current = 0;
  check_status(cudaGetDevice(&current));
  if (current == call.device_index) return;
  check_status(cudaSetDevice(call.device_index));
  previous_ = current;
}

DeviceGuard::~DeviceGuard() {
  if (previous_ >= 0) cudaSetDevice(previous_);
}

void copy_bytes(const Call& call, void* to, const void* from, size_t bytes) {
  if (call.device == Device::CUDA) {
    check_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, call.host.stream()));
  } else {
    std::memcpy(to, from, bytes);
  }
}

void wait_for_stream(const Call& call) { check_status(cudaStreamSynchronize(call.host.stream())); }

void check_launches(const Call& call) {
  if (call.device == Device::CUDA) check_status(cudaGetLastError());
}

#else

DeviceGuard::DeviceGuard(const Call&) {}
DeviceGuard::~DeviceGuard() = default;
void wait_for_stream(const Call&) {}
void check_launches(const Call&) {}
bool has_gpu() { return false; }
DefaultStreamGuard::DefaultStreamGuard(const Call&) {}
DefaultStreamGuard::~DefaultStreamGuard() = default;

void copy_bytes(const Call&, void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

#endif

std::shared_ptr<void> allocate_on([[maybe_unused]] Device device, size_t bytes) {
#if OPREGISTRY_WITH_CUDA
  if (device == Device::CUDA) {
    void* data = nullptr;
    check_status(cudaMalloc(&data, bytes));
    return {data, cudaFree};
  }
#endif
  return std::shared_ptr<std::byte[]>(new std::byte[bytes]);
}

void fill_bytes([[maybe_unused]] Device device, [[maybe_unused]] CUstream_st* stream, void* data,
                int byte, size_t bytes) {
#if OPREGISTRY_WITH_CUDA
  if (device == Device::CUDA) return check_status(cudaMemsetAsync(data, byte, bytes, stream));
#endif
  std::memset(data, byte, bytes);
}

}  // namespace opregistry
