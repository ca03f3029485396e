// Layers in the style of OperatorProperty, each for both devices.
#pragma once

#include <dmlc/logging.h>
#include <dmlc/parameter.h>
#include <mxnet/operator.h>

#include "../linalg.h"
#include "../mshadow_op.h"
#include "../nn/im2col.h"
#include "../operator_common.h"

namespace mxnet::op {

using namespace mshadow::expr;
using Blobs = const std::vector<TBlob>&;
using Requests = const std::vector<OpReqType>&;

enum Kind { kGate, kCenter, kPatches, kNoise, kGpuOnly, kFormula };

struct LayerParam : dmlc::Parameter<LayerParam> {
  int kind, formula;
  float scale;
  TShape kernel;

  DMLC_DECLARE_PARAMETER(LayerParam) {
    DMLC_DECLARE_FIELD(kind)
        .add_enum("gate", kGate)
        .add_enum("center", kCenter)
        .add_enum("patches", kPatches)
        .add_enum("noise", kNoise)
        .add_enum("gpu_only", kGpuOnly)
        .add_enum("formula", kFormula);
    DMLC_DECLARE_FIELD(formula).set_default(0);
    DMLC_DECLARE_FIELD(scale).set_default(1).set_lower_bound(0);
    DMLC_DECLARE_FIELD(kernel).set_default(TShape(2));
  }
};

struct Layer : Operator {
  explicit Layer(LayerParam param) : param(param) {}
  LayerParam param;
};

// scale * sigmoid(x w' + b). The sigmoid is a hidden output, which Backward reads.
template <class xpu, class T>
struct Gate : Layer {
  using Layer::Layer;

  void Forward(const OpContext& ctx, Blobs in, Requests req, Blobs out, Blobs) override {
    Stream<xpu>* s = ctx.get_stream<xpu>();
    Tensor<xpu, 2, T> y = out[0].get<xpu, 2, T>(s), gate = out[1].get<xpu, 2, T>(s);
    gate = dot(in[0].get<xpu, 2, T>(s), in[1].get<xpu, 2, T>(s).T());
    gate = F<mshadow_op::sigmoid>(gate + repmat(in[2].get<xpu, 1, T>(s), y.size(0)));
    Assign(y, req[0], gate * scalar<T>(param.scale));
  }

  void Backward(const OpContext& ctx, Blobs upstream, Blobs in, Blobs out, Requests req,
                Blobs gradients, Blobs) override {
    Stream<xpu>* s = ctx.get_stream<xpu>();
    const Tensor<xpu, 2, T> gate = out[1].get<xpu, 2, T>(s);
    Tensor<xpu, 2, T> inner = ctx.requested[0].get_space_typed<xpu, 2, T>(gate.shape_, s);
    inner = upstream[0].get<xpu, 2, T>(s) * F<mshadow_op::sigmoid_grad>(gate);
    Tensor<xpu, 2, T> dx = gradients[0].get<xpu, 2, T>(s), dw = gradients[1].get<xpu, 2, T>(s);
    Tensor<xpu, 1, T> db = gradients[2].get<xpu, 1, T>(s);
    Assign(dx, req[0], dot(inner, in[1].get<xpu, 2, T>(s)) * param.scale);
    Assign(dw, req[1], param.scale * dot(inner.T(), in[0].get<xpu, 2, T>(s)));
    Assign(db, req[2], sum_rows(inner) * T(param.scale));
  }
};

// Subtracts each column's mean. Training first moves that halfway to the batch's.
template <class xpu>
struct Center : Layer {
  using Layer::Layer;

  void Forward(const OpContext& ctx, Blobs in, Requests, Blobs out, Blobs aux) override {
    const Tensor<xpu, 2> x = in[0].get<xpu, 2, float>();
    Tensor<xpu, 1> mean = aux[0].get<xpu, 1, float>();
    if (ctx.is_train) mean = (mean + sumall_except_dim<1>(x) / float(x.size(0))) * 0.5f;
    out[0].get<xpu, 2, float>() = x - broadcast<1>(mean, x.shape_);
  }

  void Backward(const OpContext&, Blobs upstream, Blobs, Blobs, Requests, Blobs gradients,
                Blobs) override {
    Copy(gradients[0].get<xpu, 2, float>(), upstream[0].get<xpu, 2, float>());
  }
};

// A convolution with a stride of 2 and a padding of 1.
template <class xpu>
struct Patches : Layer {
  using Layer::Layer;

  void Forward(const OpContext& ctx, Blobs in, Requests req, Blobs out, Blobs) override {
    const Tensor<xpu, 3> y = out[0].FlatTo3D<xpu, float>(1);
    for (index_t n = 0; n < y.size(0); ++n)
      linalg_gemm(matrix(in[1]), columns(ctx, in, y, n), y[n], false, false, ctx.get_stream<xpu>(),
                  req[0]);
  }

  void Backward(const OpContext& ctx, Blobs upstream, Blobs in, Blobs, Requests req,
                Blobs gradients, Blobs) override {
    Stream<xpu>* s = ctx.get_stream<xpu>();
    const Tensor<xpu, 3> dy = upstream[0].FlatTo3D<xpu, float>(1);
    for (index_t n = 0; n < dy.size(0); ++n) {
      const Tensor<xpu, 2> buffer = columns(ctx, in, dy, n);
      linalg_gemm(dy[n], buffer, matrix(gradients[1]), false, true, s, n ? kAddTo : req[1]);
      linalg_gemm(matrix(in[1]), dy[n], buffer, true, false, s);
      col2im(s, buffer.dptr_, in[0].shape_, buffer.shape_, param.kernel, {1, 1}, {2, 2}, {1, 1},
             matrix(gradients[0])[n].dptr_, req[0]);
    }
  }

  static Tensor<xpu, 2> matrix(const TBlob& blob) {
    return blob.get_with_shape<xpu, 2, float>(Shape2(blob.size(0), blob.Size() / blob.size(0)));
  }

  Tensor<xpu, 2> columns(const OpContext& ctx, Blobs in, Tensor<xpu, 3> y, index_t n) {
    Stream<xpu>* s = ctx.get_stream<xpu>();
    const Tensor<xpu, 2> buffer =
        ctx.requested[0].get_space<xpu>(Shape2(matrix(in[1]).size(1), y.size(2)), s);
    im2col(s, matrix(in[0])[n].dptr_, in[0].shape_, buffer.shape_, param.kernel, {1, 1}, {2, 2},
           {1, 1}, buffer.dptr_);
    return buffer;
  }
};

// Multiplies by random numbers, which a member keeps for Backward.
template <class xpu>
struct Noise : Layer {
  using Layer::Layer;

  void Forward(const OpContext& ctx, Blobs in, Requests, Blobs out, Blobs) override {
    noise.Resize(Shape1(in[0].Size()));
    ctx.requested[1].get_random<xpu, float>(ctx.get_stream<xpu>())->SampleUniform(&noise, 1, 2);
    out[0].FlatTo1D<xpu, float>() = in[0].FlatTo1D<xpu, float>() * noise;
  }

  void Backward(const OpContext&, Blobs upstream, Blobs, Blobs, Requests, Blobs gradients,
                Blobs) override {
    gradients[0].FlatTo1D<xpu, float>() = upstream[0].FlatTo1D<xpu, float>() * noise;
  }

  TensorContainer<xpu, 1> noise;
};

inline void Multiply(Tensor<cpu, 1>, float) {}
void Multiply(Tensor<gpu, 1> y, float scale);

template <class xpu>
struct GpuOnly : Layer {
  using Layer::Layer;

  void Forward(const OpContext&, Blobs in, Requests, Blobs out, Blobs) override {
    if (!xpu::kDevCPU) Copy(out[0].FlatTo1D<xpu, float>(), in[0].FlatTo1D<xpu, float>());
    Multiply(out[0].FlatTo1D<xpu, float>(), param.scale);
  }
};

// One of mshadow's expressions on a (2, 3, 4, 4) image, at the start of an output of 512 numbers.
template <class xpu>
struct Formula : Layer {
  using Layer::Layer;

  void Forward(const OpContext&, Blobs in, Requests, Blobs out, Blobs) override {
    const Tensor<xpu, 4> x = in[0].get<xpu, 4, float>();
    const Tensor<xpu, 3> planes(x.dptr_, Shape3(6, 4, 4));
    const Tensor<xpu, 2> rows(x.dptr_, Shape2(6, 16));
    out[0].FlatTo1D<xpu, float>() = 0;
    const auto to = [&](auto shape) {
      return Tensor<xpu, decltype(shape)::kDimension>(out[0].dptr<float>(), shape);
    };
    switch (param.formula) {
      case 0: to(Shape4(4, 3, 2, 4)) = swapaxis<2, 0>(x); break;
      case 1: to(Shape4(3, 4, 4, 2)) = transpose(mirror(x), Shape4(1, 2, 3, 0)); break;
      case 2: to(Shape4(2, 3, 4, 6)) = crop(pad(x, 1, 2), Shape2(4, 6), 0, 1); break;
      case 3: to(Shape4(2, 5, 4, 4)) = concat<1>(slice<1>(x, 1, 3), x); break;
      case 4: to(Shape3(2, 4, 4)) = reduce_with_axis<red::maximum, true>(x, 1); break;
      case 5:
        to(x.shape_) = x / broadcast_with_axis(reduce_with_axis<red::maximum, false>(x, 2), 1, 4);
        break;
      case 6: to(Shape4(2, 3, 2, 2)) = pool<red::sum>(x, 3, 3, 1, 1); break;
      case 7:
        to(x.shape_) =
            unpool<red::maximum>(x, pool<red::maximum>(x, 2, 2, 2, 2),
                                 slice(x, Shape4(0, 0, 0, 0), Shape4(2, 3, 2, 2)), 2, 2, 2, 2);
        break;
      case 8: to(Shape2(12, 18)) = unpack_patch2col(x, 2, 2, 1, 1); break;
      case 9: to(x.shape_) = pack_col2patch(reshape(x, Shape2(12, 8)), x.shape_, 2, 2, 2, 1); break;
      case 10: to(Shape4(2, 3, 8, 8)) = upsampling_nearest(x, 2); break;
      case 11: Softmax(to(planes.shape_), planes); break;
      case 12: to(planes.shape_) = batch_dot<true, false>(planes, planes); break;
      case 13:
        slice<1>(to(Shape2(6, 20)), 2, 18) += 1.f - F<mshadow_op::clip>(rows, scalar(0.5f));
        break;
      case 14: to(Shape2(5, 6)) = Tensor<xpu, 2>(x.dptr_, Shape2(6, 5), 16, nullptr).T(); break;
      case 15: to(Shape1(6)) = mat_choose_row_element(rows, range<float>(1, 12, 2)); break;
      case 16: to(rows.shape_) = tcast<float>(tcast<int>(rows * 3.f)); break;
    }
  }
};

template <class xpu>
Operator* CreateOp(LayerParam param, int dtype);

template <class xpu>
Operator* MakeLayer(LayerParam param, int dtype) {
  switch (param.kind) {
    case kCenter: return new Center<xpu>(param);
    case kPatches: return new Patches<xpu>(param);
    case kNoise: return new Noise<xpu>(param);
    case kGpuOnly: return new GpuOnly<xpu>(param);
    case kFormula: return new Formula<xpu>(param);
  }
  MSHADOW_REAL_TYPE_SWITCH(dtype, T, return new Gate<xpu, T>(param););
  return nullptr;
}

}  // namespace mxnet::op
