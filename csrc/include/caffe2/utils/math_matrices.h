// The matrix products and image columns of caffe2::math.
#pragma once

#include "caffe2/core/context_gpu.h"
#include "opregistry/gemm.h"
#include "opregistry/image_columns.h"

namespace caffe2 {

class DefaultEngine {};

namespace math {
namespace detail {

template <class Context>
using Where = std::conditional_t<Context::kDevice == CPU, opregistry::Cpu, opregistry::Cuda>;

}  // namespace detail

template <class..., class T, class Context>
void GemmEx(CBLAS_TRANSPOSE flip_a, CBLAS_TRANSPOSE flip_b, int64_t m, int64_t n, int64_t k,
            float alpha, const T* a, int64_t lda, const T* b, int64_t ldb, float beta, T* y,
            int64_t ldy, Context*) {
  opregistry::gemm<detail::Where<Context>, T>(1, m, n, k, alpha, {a, lda, flip_a == CblasTrans},
                                              {b, ldb, flip_b == CblasTrans}, beta, {y, ldy});
}

template <class..., class T, class Context>
void GemmStridedBatched(CBLAS_TRANSPOSE flip_a, CBLAS_TRANSPOSE flip_b, int64_t batch, int64_t m,
                        int64_t n, int64_t k, float alpha, const T* a, int64_t a_stride, const T* b,
                        int64_t b_stride, float beta, T* y, int64_t y_stride, Context*,
                        int /*type to compute in*/ = 0) {
  const bool flips_a = flip_a == CblasTrans, flips_b = flip_b == CblasTrans;
  opregistry::gemm<detail::Where<Context>, T>(
      batch, m, n, k, alpha, {a, flips_a ? m : k, flips_a, a_stride},
      {b, flips_b ? k : n, flips_b, b_stride}, beta, {y, n, false, y_stride});
}

template <class..., class T, class Context>
void Gemm(CBLAS_TRANSPOSE flip_a, CBLAS_TRANSPOSE flip_b, int64_t m, int64_t n, int64_t k,
          float alpha, const T* a, const T* b, float beta, T* y, Context* c,
          int /*type to compute in*/ = 0) {
  GemmStridedBatched(flip_a, flip_b, 1, m, n, k, alpha, a, 0, b, 0, beta, y, 0, c);
}

template <class..., class T, class Context>
void Gemv(CBLAS_TRANSPOSE flip, int64_t m, int64_t n, float alpha, const T* a, const T* x,
          float beta, T* y, Context* c, int /*type to compute in*/ = 0) {
  const bool flips = flip == CblasTrans;
  Gemm(flip, CblasNoTrans, flips ? n : m, 1, flips ? m : n, alpha, a, x, beta, y, c);
}

#define OPREGISTRY_WINDOW                                                                          \
  int channels, int height, int width, int kernel_h, int kernel_w, int dilation_h, int dilation_w, \
      int top, int left, int bottom, int right, int stride_h, int stride_w
#define OPREGISTRY_PATCHES                                                                 \
  opregistry::Patches {                                                                    \
    channels, {}, {height, kernel_h, stride_h, dilation_h, top, bottom},                   \
        {width, kernel_w, stride_w, dilation_w, left, right}, kOrder == StorageOrder::NHWC \
  }

// In 2018 the names got a capital, and the source moved behind the sizes.
template <class T, class Context, int kOrder>
void Im2Col(OPREGISTRY_WINDOW, const T* image, T* columns, Context*) {
  opregistry::image_to_columns<detail::Where<Context>>(OPREGISTRY_PATCHES, image, columns);
}
template <class T, class Context, int kOrder>
void Im2col(const T* image, OPREGISTRY_WINDOW, T* columns, Context*) {
  opregistry::image_to_columns<detail::Where<Context>>(OPREGISTRY_PATCHES, image, columns);
}
template <class T, class Context, int kOrder>
void Col2Im(OPREGISTRY_WINDOW, const T* columns, T* image, Context*) {
  opregistry::columns_to_image<detail::Where<Context>>(OPREGISTRY_PATCHES, columns, image, false);
}
template <class T, class Context, int kOrder>
void Col2im(const T* columns, OPREGISTRY_WINDOW, T* image, Context*) {
  opregistry::columns_to_image<detail::Where<Context>>(OPREGISTRY_PATCHES, columns, image, false);
}

#undef OPREGISTRY_WINDOW
#undef OPREGISTRY_PATCHES

}  // namespace math
}  // namespace caffe2
