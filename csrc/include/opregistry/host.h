// What a frontend lends to a kernel. The core owns no memory, thread or stream.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "opregistry/dtype.h"

struct CUstream_st;

namespace opregistry {

enum class Device : int32_t { CPU, CUDA };
OPREGISTRY_API const char* name_of(Device device);

// How the elements of a 4-D image lie in memory. Its shape reads N, C, H, W either way.
enum class Layout : int32_t { RowMajor, ChannelsLast };

using Shape = std::vector<int64_t>;

class OPREGISTRY_API Host {
 public:
  virtual ~Host() = default;

  // Called at most once for each output.
  virtual void* allocate_output(size_t index, DType dtype, const Shape& shape) = 0;
  // Whether that output will be a tensor of the caller's, with contents worth adding to.
  virtual bool output_is_given(size_t /*index*/) const { return false; }
  // Device memory, aligned to 16 bytes or more, that lasts until the call's work is done.
  virtual void* allocate_scratch(size_t bytes) = 0;

  virtual int thread_count() const { return 1; }
  // Runs task(0) to task(count - 1), in any order and perhaps at once. Tasks do not throw.
  virtual void run_tasks(int count, const std::function<void(int)>& task) {
    for (int i = 0; i < count; ++i) task(i);
  }

  virtual CUstream_st* stream() const { return nullptr; }
};

// A kernel's view of its host. Kernels overload on the two subclasses, and so do the legacy
// contexts, which derive from them.
class Executor {
 public:
  explicit Executor(Host& host) : host_(&host) {}

  template <class T>
  T* scratch(int64_t count) const {
    return static_cast<T*>(host_->allocate_scratch(std::max<int64_t>(count, 1) * sizeof(T)));
  }

 protected:
  Host* host_;
};

class OPREGISTRY_API Cpu : public Executor {
 public:
  static constexpr Device kDevice = Device::CPU;
  using Executor::Executor;

  // How many workers parallel_for uses for `count` items that each touch about `cost` elements.
  int workers(int64_t count, int64_t cost) const;

  // Gives each worker one range of [0, count). An exception reaches the caller. The body must not
  // ask for scratch: take workers() slices of it beforehand.
  void parallel_for(int64_t count, int64_t cost,
                    const std::function<void(int64_t begin, int64_t end, int worker)>& body) const;
};

class Cuda : public Executor {
 public:
  static constexpr Device kDevice = Device::CUDA;
  using Executor::Executor;

  CUstream_st* stream() const { return host_->stream(); }
};

}  // namespace opregistry
