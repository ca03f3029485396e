// Each framework's way of launching a kernel.
#include "mxnet/operator_util.h"
#include "paddle/extension.h"

namespace mxnet::op {

struct triple {
  template <typename DType>
  MSHADOW_XINLINE static void Map(int i, DType* out, const DType* x) {
    out[i] = x[i] * DType(3);
  }
};

void Triple(const nnvm::NodeAttrs&, const OpContext& ctx, const std::vector<TBlob>& inputs,
            const std::vector<OpReqType>&, const std::vector<TBlob>& outputs) {
  MSHADOW_TYPE_SWITCH(inputs[0].type_flag_, DType, {
    mxnet_op::Kernel<triple, gpu>::Launch(ctx.get_stream<gpu>(), inputs[0].Size(),
                                          outputs[0].dptr<DType>(), inputs[0].dptr<DType>());
  });
}

NNVM_REGISTER_OP(triple)
    .set_attr<FInferShape>("FInferShape", ElemwiseShape<1, 1>)
    .set_attr<FCompute>("FCompute<gpu>", Triple);

}  // namespace mxnet::op

__global__ void add_to(const float* x, float* y) { y[threadIdx.x] += x[threadIdx.x]; }

std::vector<paddle::Tensor> PlusTwo(const paddle::Tensor& x) {
  paddle::Tensor out = paddle::full_like(x, 2);
  add_to<<<1, x.numel(), 0, x.stream()>>>(x.data<float>(), out.data<float>());
  return {out};
}

PD_BUILD_OP(plus_two).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(PlusTwo));
