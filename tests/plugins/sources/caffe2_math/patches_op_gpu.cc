#include "caffe2/operators/operator_fallback_gpu.h"
#include "caffe2/operators/patches_op.h"

namespace caffe2 {

REGISTER_CUDA_OPERATOR(Patches, PatchesOp<CUDAContext, false>);
REGISTER_CUDA_OPERATOR(PatchesGradient, PatchesOp<CUDAContext, true>);
REGISTER_CUDA_OPERATOR(RowRecord, RowRecordOp<CUDAContext>);
REGISTER_CUDA_OPERATOR(RowRecordOnGpu, RowRecordOp<CUDAContext>);
REGISTER_CUDA_OPERATOR(Cubed, GPUFallbackOp);

}  // namespace caffe2
