// What sources borrow from MXNet's own operators: im2col, linalg, one_hot and where.
#pragma once

#include "mxnet/operator_util.h"
#include "opregistry/gemm.h"
#include "opregistry/image_columns.h"

namespace mxnet::op {

template <class xpu>
using ExecutorOf = std::conditional_t<xpu::kDevCPU, opregistry::Cpu, opregistry::Cuda>;

// `image` is (batch, channels, sizes...), though the data are one image's.
inline opregistry::Patches patches_of(const TShape& image, const TShape& kernel, const TShape& pad,
                                      const TShape& stride, const TShape& dilation) {
  const int rank = kernel.ndim();
  CHECK_LE(rank, 3) << "im2col takes up to three spatial axes";
  opregistry::Sliding axes[3];
  for (int i = 0; i < rank; ++i)
    axes[3 - rank + i] = {image[2 + i], kernel[i], stride[i], dilation[i], pad[i], pad[i]};
  return {image[1], axes[0], axes[1], axes[2]};
}

template <class xpu, class T>
void im2col(Stream<xpu>*, const T* image, const TShape& image_shape, const TShape& /*columns*/,
            const TShape& kernel, const TShape& pad, const TShape& stride, const TShape& dilation,
            T* columns) {
  opregistry::image_to_columns<ExecutorOf<xpu>>(
      patches_of(image_shape, kernel, pad, stride, dilation), image, columns);
}

template <class xpu, class T>
void col2im(Stream<xpu>*, const T* columns, const TShape& image_shape, const TShape& /*columns*/,
            const TShape& kernel, const TShape& pad, const TShape& stride, const TShape& dilation,
            T* image, OpReqType req) {
  if (req == kNullOp) return;
  opregistry::columns_to_image<ExecutorOf<xpu>>(
      patches_of(image_shape, kernel, pad, stride, dilation), columns, image, req == kAddTo);
}

template <int kReq>
struct one_hot {
  template <class T, class Index>
  MSHADOW_XINLINE static void Map(index_t i, T* out, const Index* indices, int depth, T on) {
    const int64_t chosen = int64_t(indices[i]);
    if (chosen >= 0 && chosen < depth) KERNEL_ASSIGN(out[i * depth + chosen], kReq, on);
  }
};

template <int kReq>
struct where {
  template <class T, class Condition>
  MSHADOW_XINLINE static void Map(index_t i, T* out, const Condition* condition, const T* x,
                                  const T* y) {
    KERNEL_ASSIGN(out[i], kReq, condition[i] != 0 ? x[i] : y[i]);
  }
};

}  // namespace mxnet::op

#ifndef MSHADOW_TENSOR_H_  // these build on our own mshadow

template <class xpu, int kRank, class T>
void linalg_batch_gemm(const mshadow::Tensor<xpu, kRank, T>& a,
                       const mshadow::Tensor<xpu, kRank, T>& b,
                       const mshadow::Tensor<xpu, kRank, T>& out, std::common_type_t<T> alpha,
                       std::common_type_t<T> beta, bool flips_a, bool flips_b,
                       mshadow::Stream<xpu>* = nullptr) {
  static_assert(kRank == 2 || kRank == 3);
  mshadow::expr::multiply<xpu, T>(out, {a, flips_a}, {b, flips_b}, alpha, beta);
}

template <class xpu, class T>
void linalg_gemm(const mshadow::Tensor<xpu, 2, T>& a, const mshadow::Tensor<xpu, 2, T>& b,
                 const mshadow::Tensor<xpu, 2, T>& out, std::common_type_t<T> alpha,
                 std::common_type_t<T> beta, bool flips_a, bool flips_b,
                 mshadow::Stream<xpu>* = nullptr) {
  linalg_batch_gemm(a, b, out, alpha, beta, flips_a, flips_b);
}

template <class xpu, class T>
void linalg_gemm(const mshadow::Tensor<xpu, 2, T>& a, const mshadow::Tensor<xpu, 2, T>& b,
                 const mshadow::Tensor<xpu, 2, T>& out, bool flips_a, bool flips_b,
                 mshadow::Stream<xpu>* = nullptr, mxnet::OpReqType req = mxnet::kWriteTo) {
  if (req != mxnet::kNullOp)
    linalg_batch_gemm(a, b, out, T(1), T(req == mxnet::kAddTo), flips_a, flips_b);
}

#endif
