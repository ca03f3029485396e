// Moves each element towards zero by `amount`, written as an MXNet operator.
#include <mxnet/operator_util.h>

#include "../elemwise_op_common.h"
#include "../mxnet_op.h"

namespace mxnet::op {

struct ShrinkParam : public dmlc::Parameter<ShrinkParam> {
  float amount;

  DMLC_DECLARE_PARAMETER(ShrinkParam) {
    DMLC_DECLARE_FIELD(amount).set_default(0.5f).set_lower_bound(0);
  }
};
DMLC_REGISTER_PARAMETER(ShrinkParam);

template <int req>
struct shrink {
  template <typename DType>
  MSHADOW_XINLINE static void Map(int i, DType* out, const DType* x, float amount) {
    KERNEL_ASSIGN(out[i], req,
                  DType(x[i] > amount    ? x[i] - amount
                        : x[i] < -amount ? x[i] + amount
                                         : 0));
  }

  template <typename DType>
  MSHADOW_XINLINE static void Map(int i, DType* dx, const DType* dy, const DType* y) {
    KERNEL_ASSIGN(dx[i], req, y[i] == 0 ? DType(0) : dy[i]);
  }
};

template <typename xpu, bool kBackward>
void Shrink(const nnvm::NodeAttrs& attrs, const OpContext& ctx, const std::vector<TBlob>& inputs,
            const std::vector<OpReqType>& req, const std::vector<TBlob>& outputs) {
  mshadow::Stream<xpu>* s = ctx.get_stream<xpu>();
  MSHADOW_REAL_TYPE_SWITCH(outputs[0].type_flag_, DType, {
    MXNET_ASSIGN_REQ_SWITCH(req[0], Req, {
      using Kernel = mxnet_op::Kernel<shrink<Req>, xpu>;
      DType *out = outputs[0].dptr<DType>(), *first = inputs[0].dptr<DType>();
      if (kBackward) Kernel::Launch(s, outputs[0].Size(), out, first, inputs[1].dptr<DType>());
      else
        Kernel::Launch(s, outputs[0].Size(), out, first,
                       nnvm::get<ShrinkParam>(attrs.parsed).amount);
    });
  });
}

NNVM_REGISTER_OP(_contrib_shrink)
    .describe("Moves each element towards zero." ADD_FILELINE)
    .set_num_inputs(1)
    .set_num_outputs(1)
    .set_attr_parser(ParamParser<ShrinkParam>)
    .set_attr<mxnet::FInferShape>("FInferShape", ElemwiseShape<1, 1>)
    .set_attr<nnvm::FInferType>("FInferType", ElemwiseType<1, 1>)
    .set_attr<FCompute>("FCompute<cpu>", Shrink<cpu, false>)
    .set_attr<nnvm::FGradient>("FGradient", ElemwiseGradUseOut{"_backward_contrib_shrink"})
    .add_argument("data", "NDArray-or-Symbol", "")
    .add_arguments(ShrinkParam::__FIELDS__());

NNVM_REGISTER_OP(_backward_contrib_shrink)
    .set_num_inputs(2)
    .set_num_outputs(1)
    .set_attr<nnvm::TIsBackward>("TIsBackward", true)
    .set_attr<FCompute>("FCompute<cpu>", Shrink<cpu, true>);

}  // namespace mxnet::op
