#include "scratch.h"

#if OPREGISTRY_WITH_CUDA
#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#endif

namespace opregistry::ort {

void* CpuScratch::allocate(size_t bytes) {
  if (!allocator_) {
    MemoryInfo* memory = nullptr;
    check(CreateCpuMemoryInfo(kArenaAllocator, kDefaultMemory, &memory));
    Status* status = KernelContext_GetAllocator(context_, memory, &allocator_);
    ReleaseMemoryInfo(memory);
    check(status);
  }
  void* block = nullptr;
  check(AllocatorAlloc(allocator_, bytes, &block));
  return blocks_.emplace_back(block);
}

CpuScratch::~CpuScratch() {
  for (void* block : blocks_) succeeded(AllocatorFree(allocator_, block));
  if (allocator_) ReleaseAllocator(allocator_);
}

#if OPREGISTRY_WITH_CUDA

namespace {

void check_cuda(cudaError_t status) {
  OPREGISTRY_CHECK(status == cudaSuccess, "CUDA failed: ", cudaGetErrorString(status));
}

// Unlike the device's default pool, this one keeps its memory across synchronisations.
cudaMemPool_t current_pool() {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  int device = 0;
  check_cuda(cudaGetDevice(&device));
  const std::lock_guard lock(mutex);
  cudaMemPool_t& pool = pools[device];
  if (!pool) {
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device};
    check_cuda(cudaMemPoolCreate(&pool, &properties));
    uint64_t keep = 64 << 20;
    check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
  }
  return pool;
}

}  // namespace

void* CudaScratch::allocate(size_t bytes) {
  void* block = nullptr;
  check_cuda(cudaMallocFromPoolAsync(&block, bytes, current_pool(), stream_));
  return blocks_.emplace_back(block);
}

CudaScratch::~CudaScratch() {
  for (void* block : blocks_) cudaFreeAsync(block, stream_);
}

#else

void* CudaScratch::allocate(size_t) { throw Error("this build has no CUDA support"); }
CudaScratch::~CudaScratch() = default;

#endif

}  // namespace opregistry::ort
