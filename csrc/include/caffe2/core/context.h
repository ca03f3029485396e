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
  void FinishDeviceComputation() { opregistry::copy_in_call(nullptr, nullptr, 0, true); }
};

class CPUContext : public BasicContext<opregistry::Cpu> {
 public:
  using BasicContext::BasicContext;
};

}  // namespace caffe2
