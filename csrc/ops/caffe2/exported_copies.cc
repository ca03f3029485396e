// Operators that only move elements, for the files that hold them as org.pytorch._caffe2 nodes.
#include <array>
#include <cstring>

#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "kernels/proposals/fpn.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"

namespace caffe2::exported_copies_adapter {
namespace {

using opregistry::Attributes;
using opregistry::Dims;
using opregistry::DType;
using opregistry::Schema;
using opregistry::Shapes;

class IdentityOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    const Tensor& x = Input(0);
    void* y = Output(0)->allocate(x.dtype());
    if (x.count()) std::memcpy(y, x.raw(), x.count() * size_of(x.dtype()));
    return true;
  }
};

void identity(Schema& schema) {
  schema.input("input").output("output").shapes(
      [](const Shapes& inputs, const Attributes&) { return Shapes{inputs[0]}; });
}

template <class Context>
class BatchPermutationOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(BatchPermutationOp);

  bool RunOnDevice() override {
    const Tensor &x = Input(0), &indices = Input(1);
    const int64_t rows = x.size(0), row_bytes = rows ? x.nbytes() / rows : 0;
    opregistry::kernels::permute_rows(context_, {x.raw(), indices.data<int32_t>(),
                                                 Output(0)->allocate(x.dtype()), rows, row_bytes});
    return true;
  }
};

Shapes permutation_shapes(const Shapes& inputs, const Attributes&) {
  const Dims &x = *inputs[0], &indices = *inputs[1];
  OPREGISTRY_CHECK(!x.empty() && may_equal(indices, Dims{x[0]}), "indices is ", indices,
                   " but must have one entry for each row of X, which is ", x);
  return {x};
}

// The scales of the spatial axes, outermost first.
std::vector<float> scales_of(const Attributes& attributes) {
  std::vector<float> scales;
  for (const char* name : {"temporal_scale", "height_scale", "width_scale"}) {
    if (attributes.find(name)) scales.push_back(attributes.get<float>(name));
  }
  return scales;
}

int first_spatial_axis(const Attributes& attributes) {
  const string order = attributes.get<string>("order");
  return order == "NCHW" || order == "nchw" ? 2 : 1;
}

Shapes resized_shapes(const Shapes& inputs, const Attributes& attributes) {
  const std::vector<float> scales = scales_of(attributes);
  Dims shape = *inputs[0];
  OPREGISTRY_CHECK(shape.size() == scales.size() + 2, "X is ", shape, " but must have ",
                   scales.size() + 2, " axes");
  int axis = first_spatial_axis(attributes);
  for (float scale : scales) {
    const float size = shape[axis].value() * scale;
    OPREGISTRY_CHECK(scale > 0 && size < 0x1p31f, "the scale ", scale, " is out of range");
    shape[axis++] = static_cast<int64_t>(size);
  }
  return {shape};
}

class ResizeNearestOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    const Tensor& x = Input(0);
    float* y = Output(0)->mutable_data<float>();
    if (!Output(0)->count()) return true;
    const Attributes& attributes = debug_def().arguments();
    const int first = first_spatial_axis(attributes);
    const int64_t pixel = first == 1 ? x.size(-1) : 1;

    // For depth, height and width, the offset in X that each position reads.
    std::array<std::vector<int64_t>, 3> sources = {{{0}, {}, {}}};
    const std::vector<float> scales = scales_of(attributes);
    int64_t stride = pixel;
    for (int i = scales.size() - 1; i >= 0; --i) {
      std::vector<int64_t>& offsets = sources[i + 3 - scales.size()];
      offsets.resize(Output(0)->size(first + i));
      for (size_t at = 0; at < offsets.size(); ++at) {
        offsets[at] = std::min<int64_t>(at / scales[i], x.size(first + i) - 1) * stride;
      }
      stride *= x.size(first + i);
    }

    const int64_t depth = sources[0].size(), height = sources[1].size();
    const int64_t row_count = sources[2].size() * pixel;
    const float* images = x.data<float>();
    const auto copy_rows = [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const float* from = images + row / (height * depth) * stride +
                            sources[0][row / height % depth] + sources[1][row % height];
        float* to = y + row * row_count;
        if (pixel == 1) {
          for (int64_t offset : sources[2]) *to++ = from[offset];
        } else {
          for (int64_t offset : sources[2]) to = std::copy_n(from + offset, pixel, to);
        }
      }
    };
    context_.parallel_for(Output(0)->count() / row_count, row_count, copy_rows);
    return true;
  }
};

void resize(Schema& schema) {
  schema.input("X").output("Y").for_dtypes({DType::Float32}).shapes(resized_shapes);
}

OPREGISTRY_LOWERED_SCHEMA(caffe2, AliasWithName).with(identity);
OPREGISTRY_LOWERED_SCHEMA(caffe2, CopyCPUToGPU).with(identity);
OPREGISTRY_LOWERED_SCHEMA(caffe2, CopyGPUToCPU).with(identity);
OPREGISTRY_LOWERED_SCHEMA(caffe2, BatchPermutation)
    .input("X")
    .input(opregistry::Port("indices").of({DType::Int32}))
    .output("Y")
    .shapes(permutation_shapes);
OPREGISTRY_LOWERED_SCHEMA(caffe2, ResizeNearest).with(resize);
OPREGISTRY_LOWERED_SCHEMA(caffe2, ResizeNearest3D).with(resize);

REGISTER_CPU_OPERATOR(AliasWithName, IdentityOp);
REGISTER_CPU_OPERATOR(CopyCPUToGPU, IdentityOp);
REGISTER_CPU_OPERATOR(CopyGPUToCPU, IdentityOp);
REGISTER_CPU_OPERATOR(BatchPermutation, BatchPermutationOp<CPUContext>);
REGISTER_CPU_OPERATOR(ResizeNearest, ResizeNearestOp);
REGISTER_CPU_OPERATOR(ResizeNearest3D, ResizeNearestOp);

#if OPREGISTRY_WITH_CUDA
REGISTER_CUDA_OPERATOR(BatchPermutation, BatchPermutationOp<CUDAContext>);
#endif

OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, AliasWithName);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, CopyCPUToGPU);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, CopyGPUToCPU);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, BatchPermutation);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, ResizeNearest);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, ResizeNearest3D);

}  // namespace
}  // namespace caffe2::exported_copies_adapter
