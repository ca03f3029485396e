// Collects the proposals of a feature pyramid's levels, and distributes regions over them.
#include "kernels/proposals/fpn.h"

#include "caffe2/core/context_gpu.h"
#include "caffe2/core/operator.h"
#include "kernels/common/ports.h"
#include "kernels/nms/ranking.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"

namespace caffe2::fpn_adapter {
namespace {

using namespace opregistry::kernels;
using opregistry::Attributes;
using opregistry::Dim;
using opregistry::Dims;
using opregistry::DType;
using opregistry::Port;
using opregistry::Schema;
using opregistry::Shapes;

size_t level_count(const Attributes& attributes, const string& stem) {
  const int64_t count = int64_t{attributes.get<int>(stem + "_max_level")} -
                        attributes.get<int>(stem + "_min_level") + 1;
  OPREGISTRY_CHECK(count >= 1 && count <= kMostLevels, stem, "_min_level to ", stem,
                   "_max_level must be 1 to ", kMostLevels, " levels, got ", count);
  return count;
}

Shapes collect_shapes(const Shapes& inputs, const Attributes& attributes) {
  const size_t levels = level_count(attributes, "rpn");
  OPREGISTRY_CHECK(inputs.size() == 2 * levels, "it takes the rois of ", levels,
                   " levels and then their scores, got ", inputs.size(), " inputs");
  for (size_t i = 0; i < levels; ++i) {
    const Dims &rois = *inputs[i], &scores = *inputs[levels + i];
    expect_shape("a level's rois", rois, {kAny, 5}, "[rois, 5]");
    OPREGISTRY_CHECK(may_equal(element_count(scores), rois[0]), "a level's rois are ", rois,
                     " but its scores ", scores);
  }
  return {Dims{Dim::data_dependent(), 5}};
}

Shapes distribute_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims& rois = *inputs[0];
  OPREGISTRY_CHECK(rois.size() == 2 && (may_equal(rois[1], 4) || may_equal(rois[1], 5)), "rois is ",
                   rois, " but must have 4 or 5 columns");
  Shapes outputs(level_count(attributes, "roi"));
  for (auto& level : outputs) level = Dims{Dim::data_dependent(), 5};
  outputs.push_back(Dims{rois[0]});
  return outputs;
}

Shapes both_shapes(const Shapes& inputs, const Attributes& attributes) {
  Shapes outputs = collect_shapes(inputs, attributes);
  for (auto& shape : distribute_shapes(outputs, attributes)) outputs.push_back(std::move(shape));
  return outputs;
}

template <class Context, bool kCollects, bool kDistributes>
class FpnOp final : public Operator<Context> {
 public:
  USE_OPERATOR_CONTEXT_FUNCTIONS;
  USE_SIMPLE_CTOR_DTOR(FpnOp);

  bool RunOnDevice() override {
    const Attributes& attributes = this->debug_def().arguments();
    if (kCollects) {
      Collection collection = {
          {}, {}, limit_if_positive(attributes.get<int64_t>("rpn_post_nms_topN"))};
      for (int i = 0; i < InputSize(); ++i)
        (i < InputSize() / 2 ? collection.rois : collection.scores).push_back(Input(i));
      collect_rois(context_, collection, *Output(0));
    }
    if (kDistributes) {
      const Pyramid pyramid = {
          attributes.get<int>("roi_min_level"), attributes.get<int>("roi_max_level"),
          attributes.get<int>("roi_canonical_level"), attributes.get<float>("roi_canonical_scale"),
          attributes.get<bool>("legacy_plus_one")};
      vector<opregistry::Tensor*> levels;
      for (int i = kCollects; i < OutputSize() - 1; ++i) levels.push_back(Output(i));
      distribute_rois(context_, pyramid, kCollects ? *Output(0) : Input(0), levels,
                      *Output(OutputSize() - 1));
    }
    return true;
  }
};

void collecting(Schema& schema) {
  schema.input(Port("rois_then_scores").variadic()).output("rois").for_dtypes({DType::Float32});
}

void distributing(Schema& schema) {
  schema.output(Port("rois_fpn").variadic())
      .output(Port("rois_idx_restore").of({DType::Int32}))
      .for_dtypes({DType::Float32});
}

OPREGISTRY_LOWERED_SCHEMA(caffe2, CollectRpnProposals).with(collecting).shapes(collect_shapes);
OPREGISTRY_LOWERED_SCHEMA(caffe2, DistributeFpnProposals)
    .input("rois")
    .with(distributing)
    .shapes(distribute_shapes);
OPREGISTRY_LOWERED_SCHEMA(caffe2, CollectAndDistributeFpnRpnProposals)
    .with(collecting)
    .with(distributing)
    .shapes(both_shapes);

// Exported files do not type these outputs, so the library fixes the usual four levels.
constexpr DType kRois = DType::Float32;
OPREGISTRY_EXPORTED_AS(caffe2, DistributeFpnProposals, "org.pytorch._caffe2",
                       "DistributeFpnProposals")
    .fixed_outputs({kRois, kRois, kRois, kRois, DType::Int32});
OPREGISTRY_EXPORTED_AS(caffe2, CollectAndDistributeFpnRpnProposals, "org.pytorch._caffe2",
                       "CollectAndDistributeFpnRpnProposals")
    .fixed_outputs({kRois, kRois, kRois, kRois, kRois, DType::Int32});

REGISTER_CPU_OPERATOR(CollectRpnProposals, FpnOp<CPUContext, true, false>);
REGISTER_CPU_OPERATOR(DistributeFpnProposals, FpnOp<CPUContext, false, true>);
REGISTER_CPU_OPERATOR(CollectAndDistributeFpnRpnProposals, FpnOp<CPUContext, true, true>);

#if OPREGISTRY_WITH_CUDA
REGISTER_CUDA_OPERATOR(CollectRpnProposals, FpnOp<CUDAContext, true, false>);
REGISTER_CUDA_OPERATOR(DistributeFpnProposals, FpnOp<CUDAContext, false, true>);
REGISTER_CUDA_OPERATOR(CollectAndDistributeFpnRpnProposals, FpnOp<CUDAContext, true, true>);
#endif

}  // namespace
}  // namespace caffe2::fpn_adapter
