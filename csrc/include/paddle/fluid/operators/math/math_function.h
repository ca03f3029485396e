// SetConstant, and the matrix products of fluid's Blas.
#pragma once

#include "opregistry/gemm.h"
#include "paddle/fluid/framework/operator.h"

namespace paddle::operators::math {

template <class T>
struct Filling {
  T* data;
  T value;
  HOSTDEVICE void operator()(int64_t i) const { data[i] = value; }
};

template <class Context, class T>
struct SetConstant {
  void operator()(const Context&, framework::Tensor* tensor, T value) const {
    for_each_index(typename Context::Executor(opregistry::running_host()), tensor->numel(), 1,
                   Filling<T>{tensor->data<T>(), value});
  }
};

template <class Context, class T>
struct BlasT {
  void GEMM(bool flips_a, bool flips_b, int m, int n, int k, T alpha, const T* a, int lda,
            const T* b, int ldb, T beta, T* c, int ldc) const {
    opregistry::gemm<typename Context::Executor, T>(1, m, n, k, alpha, {a, lda, flips_a},
                                                    {b, ldb, flips_b}, beta, {c, ldc});
  }

  void GEMM(CBLAS_TRANSPOSE flip_a, CBLAS_TRANSPOSE flip_b, int m, int n, int k, T alpha,
            const T* a, const T* b, T beta, T* c) const {
    const bool flips_a = flip_a == CblasTrans, flips_b = flip_b == CblasTrans;
    GEMM(flips_a, flips_b, m, n, k, alpha, a, flips_a ? m : k, b, flips_b ? k : n, beta, c, n);
  }

  void MatMul(const framework::Tensor& a, bool flips_a, const framework::Tensor& b, bool flips_b,
              T alpha, framework::Tensor* out, T beta) const {
    const int64_t m = a.dims()[flips_a], k = a.dims()[!flips_a], n = b.dims()[!flips_b];
    PADDLE_ENFORCE(a.numel() == m * k && b.numel() == k * n && out->numel() == m * n,
                   "The sizes of a matrix product do not fit.");
    GEMM(flips_a, flips_b, m, n, k, alpha, a.data<T>(), a.dims()[1], b.data<T>(), b.dims()[1], beta,
         out->data<T>(), n);
  }

  void MatMul(const framework::Tensor& a, bool flips_a, const framework::Tensor& b, bool flips_b,
              framework::Tensor* out) const {
    MatMul(a, flips_a, b, flips_b, T(1), out, T(0));
  }

  void MatMul(const framework::Tensor& a, const framework::Tensor& b,
              framework::Tensor* out) const {
    MatMul(a, false, b, false, out);
  }
};

// It takes an execution context or a device context.
template <class Context, class T, class Given>
BlasT<Context, T> GetBlas(const Given&) {
  return {};
}

}  // namespace paddle::operators::math
