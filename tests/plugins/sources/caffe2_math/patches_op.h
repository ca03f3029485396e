// A convolution of one image by caffe2::math, with no shape function.
#pragma once

#include "caffe2/core/operator.h"
#include "caffe2/utils/math.h"

namespace caffe2 {

template <class C, bool kIsGradient>
class PatchesOp final : public Operator<C> {
 public:
  USE_OPERATOR_FUNCTIONS(C);
  PatchesOp(const OperatorDef& def, Workspace* ws)
      : Operator<C>(def, ws), OP_SINGLE_ARG(float, "scale", scale_, 1) {}

  bool RunOnDevice() override {
    const Tensor<C>&x = Input(0), &w = Input(1);
    CAFFE_ENFORCE_EQ(x.dim(0), w.dim(1));
    const int c = x.dim32(0), h = x.dim32(1), v = x.dim32(2), m = w.dim32(0), k = w.dim32(2);
    const int rows = h + 3 - k, depth = c * k * k, places = rows * (v + 1 - k);
    columns_.Resize(depth, places);
    float* columns = columns_.template mutable_data<float>();
    math::Im2col<float, C, StorageOrder::NCHW>(x.template data<float>(), c, h, v, k, k, 1, 1, 2, 0,
                                               0, 0, 1, 1, columns, &context_);
    if (!kIsGradient) {
      Output(0)->Resize(m, rows, v + 1 - k);
      math::Gemm<float, C>(CblasNoTrans, CblasNoTrans, m, places, depth, scale_,
                           w.template data<float>(), columns, 0,
                           Output(0)->template mutable_data<float>(), &context_);
      return true;
    }
    const float* dy = Input(2).template data<float>();
    Output(0)->ResizeLike(x), Output(1)->ResizeLike(w);
    math::Gemm<float, C>(CblasNoTrans, CblasTrans, m, depth, places, scale_, dy, columns, 0,
                         Output(1)->template mutable_data<float>(), &context_);
    math::Gemm<float, C>(CblasTrans, CblasNoTrans, depth, places, m, scale_,
                         w.template data<float>(), dy, 0, columns, &context_);
    math::Col2im<float, C, StorageOrder::NCHW>(columns, c, h, v, k, k, 1, 1, 2, 0, 0, 0, 1, 1,
                                               Output(0)->template mutable_data<float>(),
                                               &context_);
    return true;
  }

 private:
  float scale_;
  Tensor<C> columns_;
};

// The greatest element that each row has had in any run.
template <class C>
class RowRecordOp final : public Operator<C> {
 public:
  USE_OPERATOR_FUNCTIONS(C);
  using Operator<C>::Operator;

  bool RunOnDevice() override {
    const int rows = Input(0).dim32(0);
    Output(0)->Resize(rows);
    float* y = Output(0)->template mutable_data<float>();
    math::RowwiseMax<float, C>(rows, Input(0).size_from_dim(1), Input(0).template data<float>(), y,
                               &context_);
    if (record_.size())
      math::ElemwiseMax<float, C>(rows, record_.template data<float>(), y, y, &context_);
    record_.CopyFrom(*Output(0), &context_);
    return true;
  }

 private:
  Tensor<C> record_;
};

}  // namespace caffe2
