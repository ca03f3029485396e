// Collects the proposals of a feature pyramid's levels, and distributes regions over them.
#include "kernels/proposals/fpn.h"

#include "caffe2/core/operator.h"
#include "kernels/common/ports.h"
#include "kernels/nms/ranking.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"

namespace caffe2 {
namespace {

using namespace opregistry::kernels;
using opregistry::Attributes;
using opregistry::Dim;
using opregistry::Dims;
using opregistry::DType;
using opregistry::Port;
using opregistry::Schema;
using opregistry::Shapes;

// Each level halves the image, so no real pyramid comes near this.
constexpr int kMostLevels = 64;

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

template <bool kCollects, bool kDistributes>
class FpnOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    if (kCollects) collect();
    if (kDistributes) distribute(kCollects ? *Output(0) : Input(0), kCollects);
    return true;
  }

 private:
  void collect() {
    const int levels = InputSize() / 2;
    Candidates<float> best;
    for (int level = 0; level < levels; ++level) {
      const Tensor& scores = Input(levels + level);
      for (int64_t i = 0; i < scores.numel(); ++i)
        best.push_back({scores.data<float>()[i], level, i});
    }
    rank(best, limit_if_positive(GetSingleArgument<int64_t>("rpn_post_nms_topN", 0)));
    float* rois = sized<float>(*Output(0), {static_cast<int64_t>(best.size()), 5});
    for (const Candidate<float>& each : best) {
      rois = std::copy_n(Input(each.label).template data<float>() + each.index * 5, 5, rois);
    }
  }

  void distribute(const Tensor& rois, int output) {
    const Pyramid pyramid = {
        GetSingleArgument("roi_min_level", 0), GetSingleArgument("roi_max_level", 0),
        GetSingleArgument("roi_canonical_level", 0), GetSingleArgument("roi_canonical_scale", 0.0f),
        GetSingleArgument("legacy_plus_one", true)};
    const int64_t columns = rois.size(1);
    int32_t* restore = sized<int32_t>(*Output(OutputSize() - 1), {rois.size(0)});
    int32_t position = 0;
    for (const vector<int64_t>& rows : pyramid.route(rois.data<float>(), rois.size(0), columns)) {
      float* level = sized<float>(*Output(output++), {static_cast<int64_t>(rows.size()), 5});
      for (int64_t row : rows) {
        *level = 0;  // the image of a roi that names none
        level = std::copy_n(rois.data<float>() + row * columns, columns, level + 5 - columns);
        restore[row] = position++;
      }
    }
  }
};

void collecting(Schema& schema) {
  schema.input(Port("rois_then_scores").variadic())
      .output("rois")
      .for_dtypes({DType::Float32})
      .on_host();
}

void distributing(Schema& schema) {
  schema.output(Port("rois_fpn").variadic())
      .output(Port("rois_idx_restore").of({DType::Int32}))
      .for_dtypes({DType::Float32})
      .on_host();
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

REGISTER_CPU_OPERATOR(CollectRpnProposals, FpnOp<true, false>);
REGISTER_CPU_OPERATOR(DistributeFpnProposals, FpnOp<false, true>);
REGISTER_CPU_OPERATOR(CollectAndDistributeFpnRpnProposals, FpnOp<true, true>);

}  // namespace
}  // namespace caffe2
