#include "fluid_ops.h"

namespace ops = paddle::operators;
using GPU = paddle::platform::CUDADeviceContext;

REGISTER_OP_CUDA_KERNEL(project, ops::ProjectKernel<GPU, float>, ops::ProjectKernel<GPU, double>);
REGISTER_OP_CUDA_KERNEL(project_grad, ops::ProjectGradKernel<GPU, float>);
REGISTER_OP_CUDA_KERNEL(weigh, ops::WeighKernel<GPU, false>);
REGISTER_OP_CUDA_KERNEL(weigh_grad, ops::WeighKernel<GPU, true>);
