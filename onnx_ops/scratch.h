// Memory that lasts for one kernel call.
#pragma once

#include <vector>

#include "opregistry/host.h"
#include "ort_abi.h"

namespace opregistry::ort {

// From the session's own allocator.
class CpuScratch {
 public:
  explicit CpuScratch(KernelContext* context) : context_(context) {}
  CpuScratch(const CpuScratch&) = delete;
  ~CpuScratch();

  void* allocate(size_t bytes);

 private:
  KernelContext* context_;
  Allocator* allocator_ = nullptr;
  std::vector<void*> blocks_;
};

// From a stream-ordered pool. The session's arena would not do: it could hand a freed block to
// another stream while our kernel is still queued.
class CudaScratch {
 public:
  explicit CudaScratch(CUstream_st* stream) : stream_(stream) {}
  CudaScratch(const CudaScratch&) = delete;
  ~CudaScratch();

  void* allocate(size_t bytes);

 private:
  CUstream_st* stream_;
  std::vector<void*> blocks_;
};

}  // namespace opregistry::ort
