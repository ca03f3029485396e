// One run of a plugin's kernel, which `running_call` and its kin serve.
#pragma once

#include "opregistry/running_call.h"

namespace opregistry {

// Lends memory of its own, and frees it when it ends.
class OwningHost final : public Host {
 public:
  explicit OwningHost(Device device) : device_(device) {}

  void* allocate_output(size_t, DType, const Shape&) override { return nullptr; }
  void* allocate_scratch(size_t bytes) override;

 private:
  Device device_;
  std::vector<std::shared_ptr<void>> blocks_;
};

// The kernel's outputs stay in its scratch memory, where it may resize them as it likes.
class OpenCall {
 public:
  // Every byte of the tensors that the kernel makes starts as `filling`.
  OpenCall(const Call& outer, NodeState* state, CUstream_st* stream, int filling);
  ~OpenCall();
  OpenCall(const OpenCall&) = delete;
  OpenCall& operator=(const OpenCall&) = delete;

  static OpenCall& innermost();

  void run(const Operator& op, const Kernel& kernel);

  class Memory final : public Host, public Blas {
   public:
    Memory(Host& source, Host& threads, Device device, CUstream_st* stream, int filling)
        : source(source), threads_(threads), device_(device), stream_(stream), filling_(filling) {}

    void* allocate_output(size_t, DType, const Shape&) override { return nullptr; }
    void* allocate_scratch(size_t bytes) override;
    int thread_count() const override { return threads_.thread_count(); }
    void run_tasks(int count, const std::function<void(int)>& task) override {
      threads_.run_tasks(count, task);
    }
    CUstream_st* stream() const override { return stream_; }
    bool multiply(const MatrixProduct& product) override;

    Host& source;

   private:
    Host& threads_;
    Device device_;
    CUstream_st* stream_;
    int filling_;
  };

  Memory& memory_on(Device device);

 private:
  OwningHost heap_{Device::CPU};
  Memory on_device_, on_host_;
  OpenCall* outer_;

 public:
  Call call;
};

// Turns whatever a plugin throws into an Error.
template <class Action>
auto guarding(Action action) {
  try {
    return action();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(error.what());
  } catch (...) {
    throw Error("it threw something that is not a std::exception");
  }
}

inline size_t byte_count(const Tensor& tensor) {
  return tensor.has_data() ? tensor.count() * size_of(tensor.dtype()) : 0;
}

}  // namespace opregistry
