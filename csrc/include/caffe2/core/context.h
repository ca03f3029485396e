// CPUContext, and what it shares with CUDAContext.
#pragma once

#include "caffe2/core/types.h"
#include "opregistry/running_call.h"

namespace caffe2 {

class CPUContext;

template <class Where>
class BasicContext : public Where {
 public:
  using Where::Where;
  BasicContext() : Where(opregistry::running_host()) {}
  void move_to(opregistry::Host& host) { this->host_ = &host; }  // not in Caffe2

  static constexpr DeviceType GetDeviceType() { return Where::kDevice; }

  template <class From, class To>
  void CopyBytes(size_t bytes, const void* from, void* to) {
    opregistry::copy_in_call(to, from, bytes, std::is_same_v<To, CPUContext>);
  }
  template <class T, class From, class To>
  void Copy(size_t count, const T* from, T* to) {
    CopyBytes<From, To>(count * sizeof(T), from, to);
  }
  template <class T>
  void CopySameDevice(size_t count, const T* from, T* to) {
    Copy<T, void, void>(count, from, to);
  }
  template <class T>
  void CopyFromCPU(size_t count, const T* from, T* to) {
    Copy<T, void, void>(count, from, to);
  }
  template <class T>
  void CopyToCPU(size_t count, const T* from, T* to) {
    Copy<T, void, CPUContext>(count, from, to);
  }
  void CopyBytesSameDevice(size_t bytes, const void* from, void* to) {
    CopyBytes<void, void>(bytes, from, to);
  }
  void CopyBytesFromCPU(size_t bytes, const void* from, void* to) {
    CopyBytes<void, void>(bytes, from, to);
  }
  void CopyBytesToCPU(size_t bytes, const void* from, void* to) {
    CopyBytes<void, CPUContext>(bytes, from, to);
  }
  template <class From, class To>
  void CopyItems(TypeMeta meta, size_t count, const void* from, void* to) {
    CopyBytes<From, To>(count * meta.itemsize(), from, to);
  }
  void CopyItemsSameDevice(TypeMeta meta, size_t count, const void* from, void* to) {
    CopyItems<void, void>(meta, count, from, to);
  }
  bool FinishDeviceComputation() {
    return opregistry::copy_in_call(nullptr, nullptr, 0, true), true;
  }
  void SwitchToDevice(int /*stream*/ = 0) {}
  DeviceType device_type() const { return Where::kDevice; }
  DeviceType device() const { return Where::kDevice; }
  int device_id() const { return std::max(opregistry::running_call().device_index, 0); }

#ifdef OPREGISTRY_PLUGIN
  using rand_gen_type = std::mt19937;
  rand_gen_type& RandGenerator() {
    if (!generator_) generator_ = std::make_shared<rand_gen_type>(std::random_device()());
    return *generator_;
  }

 private:
  std::shared_ptr<rand_gen_type> generator_;
#endif
};

class CPUContext : public BasicContext<opregistry::Cpu> {
 public:
  using BasicContext::BasicContext;
};

}  // namespace caffe2
