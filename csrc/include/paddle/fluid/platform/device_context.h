// Fluid's places, device contexts and memory.
#pragma once

#include "opregistry/launch.h"
#include "opregistry/running_call.h"
#include "paddle/phi/core/dense_tensor.h"

#define HOSTDEVICE OPREGISTRY_BOTH

namespace paddle::platform {

namespace errors = phi::errors;
using phi::float16;

constexpr int PADDLE_CUDA_NUM_THREADS = 512;

struct Place {
  int GetDeviceId() const { return device; }
  friend bool operator==(Place a, Place b) { return a.kind == b.kind; }
  friend bool operator!=(Place a, Place b) { return a.kind != b.kind; }
  friend std::ostream& operator<<(std::ostream& stream, Place place) {
    return stream << name_of(place.kind);
  }

  opregistry::Device kind = opregistry::Device::CPU;  // not in Paddle
  int device = 0;
};

struct CPUPlace : Place {
  CPUPlace() = default;
};
struct CUDAPlace : Place {
  explicit CUDAPlace(int index = 0) : Place{opregistry::Device::CUDA, index} {}
};

inline bool is_cpu_place(Place place) { return place == CPUPlace(); }
inline bool is_gpu_place(Place place) { return place == CUDAPlace(); }
inline bool is_same_place(Place a, Place b) { return a == b; }

// It stands for the running call.
class DeviceContext {
 public:
  explicit DeviceContext(Place place) : place_(place) {}

  Place GetPlace() const { return place_; }
  void Wait() const { opregistry::copy_in_call(nullptr, nullptr, 0, true); }

 private:
  Place place_;
};

struct CPUDeviceContext : DeviceContext {
  using Executor = opregistry::Cpu;  // not in Paddle
  explicit CPUDeviceContext(CPUPlace place = {}) : DeviceContext(place) {}
};

struct CUDADeviceContext : DeviceContext {
  using Executor = opregistry::Cuda;  // not in Paddle
  explicit CUDADeviceContext(CUDAPlace place) : DeviceContext(place) {}

  CUstream_st* stream() const { return opregistry::running_host().stream(); }
  int GetMaxThreadsPerBlock() const { return 1024; }
  int GetMaxPhysicalThreadCount() const { return 1 << 17; }
};

template <class Context>
class ForRange {
 public:
  ForRange(const Context&, size_t count) : count_(count) {}

  template <class Function>
  void operator()(Function function) const {
    // On the CPU it was a plain loop, whose steps may depend on each other.
    if constexpr (std::is_same_v<Context, CPUDeviceContext>) {
      for (size_t i = 0; i < count_; ++i) function(i);
    } else {
      for_each_index(typename Context::Executor(opregistry::running_host()), count_, 1, function);
    }
  }

 private:
  size_t count_;
};

#ifdef __CUDACC__
template <class T>
__device__ T CudaAtomicAdd(T* address, std::common_type_t<T> value) {
  if constexpr (std::is_same_v<T, int64_t>)
    return atomicAdd(reinterpret_cast<unsigned long long*>(address), value);
  else if constexpr (std::is_same_v<T, float16>)
    return __half2float(atomicAdd(reinterpret_cast<__half*>(address), __float2half(value)));
  else return atomicAdd(address, value);
}
#endif

}  // namespace paddle::platform

namespace paddle::memory {

// It lasts until the call ends.
struct Allocation {
  void* ptr() const { return data; }
  size_t size() const { return bytes; }

  void* data;
  size_t bytes;
};
using AllocationPtr = std::unique_ptr<Allocation>;

inline AllocationPtr Alloc(platform::Place place, size_t bytes) {
  return AllocationPtr(new Allocation{opregistry::scratch_on(place.kind, bytes), bytes});
}
inline AllocationPtr Alloc(const platform::DeviceContext& context, size_t bytes) {
  return Alloc(context.GetPlace(), bytes);
}

inline void Copy(platform::Place place, void* to, platform::Place, const void* from, size_t bytes,
                 void* /*stream*/ = nullptr) {
  opregistry::copy_in_call(to, from, bytes, is_cpu_place(place));
}

}  // namespace paddle::memory

// A place was a boost::variant.
namespace boost {
template <class Wanted>
Wanted get(paddle::platform::Place place) {
  Wanted wanted;
  PADDLE_ENFORCE(wanted == place, "The place is %s.", place);
  return wanted.device = place.device, wanted;
}
}  // namespace boost

#define BOOST_GET_CONST(Type, value) ::boost::get<Type>(value)
