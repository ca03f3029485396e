#include "caffe2/operators/patches_op.h"

#include "caffe2/operators/elementwise_op.h"

namespace caffe2 {

REGISTER_CPU_OPERATOR(Patches, PatchesOp<CPUContext, false>);
REGISTER_CPU_OPERATOR(PatchesGradient, PatchesOp<CPUContext, true>);
REGISTER_CPU_OPERATOR(RowRecord, RowRecordOp<CPUContext>);

class GetPatchesGradient : public GradientMakerBase {
  using GradientMakerBase::GradientMakerBase;

  vector<OperatorDef> GetGradientDefs() override {
    return SingleGradientDef("PatchesGradient", "", {I(0), I(1), GO(0)}, {GI(0), GI(1)});
  }
};
REGISTER_GRADIENT(Patches, GetPatchesGradient);

struct CubeFunctor {
  void operator()(int count, const float* x, float* y, CPUContext* context) {
    math::Cube(count, x, y, context);
  }
};
REGISTER_CPU_OPERATOR(Cubed, UnaryElementwiseOp<TensorTypes<float>, CPUContext, CubeFunctor>);

}  // namespace caffe2
