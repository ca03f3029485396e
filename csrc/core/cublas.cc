// cuBLAS, for plugins. It is looked for when first needed, so that the core links to none.
#include <dlfcn.h>

#include <climits>
#include <mutex>

#include "core/device.h"

#if OPREGISTRY_WITH_CUDA
#include <cuda_runtime_api.h>
#include <library_types.h>

namespace opregistry {
namespace {

// From cublas_api.h, which a minimal toolkit lacks.
constexpr int kCompute32 = 68, kCompute64 = 70, kDefaultAlgorithm = -1;
using Create = int(void** handle);
using SetStream = int(void* handle, cudaStream_t);
using Gemm = int(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                 const void* alpha, const void* a, cudaDataType, int lda, long long stride_a,
                 const void* b, cudaDataType, int ldb, long long stride_b, const void* beta,
                 const void* c, cudaDataType, int ldc, long long stride_c, int batch, int compute,
                 int algorithm);

template <class Function>
Function* cublas(const char* name) {
  static void* library =
      dlopen(text("libcublas.so.", CUDART_VERSION / 1000).c_str(), RTLD_NOW | RTLD_LOCAL);
  return library ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
}

// A handle serves one device, and one thread at a time. They are kept for good, as CUDA may be gone
// when the process ends.
void* handle_of_device() {
  static std::map<int, void*> handles;
  int device = 0;
  cudaGetDevice(&device);
  void*& handle = handles[device];
  if (!handle) cublas<Create>("cublasCreate_v2")(&handle);
  return handle;
}

}  // namespace

bool multiply_with_cublas(CUstream_st* stream, const MatrixProduct& product) {
  static Gemm* const gemm = cublas<Gemm>("cublasGemmStridedBatchedEx");
  const auto& [dtype, batch, rows, columns, depth, a, b, out, add] = product;
  const bool flips_a = a.column_stride != 1 || a.row_stride < depth;
  const bool flips_b = b.column_stride != 1 || b.row_stride < columns;
  const int64_t lda = flips_a ? a.column_stride : a.row_stride;
  const int64_t ldb = flips_b ? b.column_stride : b.row_stride;
  const bool fits = std::max({batch, rows, columns, depth, lda, ldb, out.row_stride}) <= INT_MAX &&
                    (!flips_a || (a.row_stride == 1 && lda >= rows)) &&
                    (!flips_b || (b.row_stride == 1 && ldb >= depth));
  const bool is_double = dtype == DType::Float64;
  if (!gemm || !fits || !(is_double || dtype == DType::Float32)) return false;

  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  void* handle = handle_of_device();
  if (!handle || cublas<SetStream>("cublasSetStream_v2")(handle, stream)) return false;
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const auto number = [&](int value) -> const void* {
    if (is_double) return kDoubles + value;
    return kFloats + value;
  };
  const cudaDataType type = is_double ? CUDA_R_64F : CUDA_R_32F;
  // cuBLAS is column-major, so it computes the transpose, b'a'.
  const int status = gemm(handle, flips_b, flips_a, columns, rows, depth, number(1), b.data, type,
                          ldb, b.batch_stride, a.data, type, lda, a.batch_stride, number(add),
                          out.data, type, out.row_stride, out.batch_stride, batch,
                          is_double ? kCompute64 : kCompute32, kDefaultAlgorithm);
  OPREGISTRY_CHECK(status == 0, "cuBLAS failed with the status ", status);
  return true;
}

}  // namespace opregistry

#else

bool opregistry::multiply_with_cublas(CUstream_st*, const MatrixProduct&) { return false; }

#endif
