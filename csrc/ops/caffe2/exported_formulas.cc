// Elementwise and row-wise formulas, for the files that hold them as org.pytorch._caffe2 nodes.
#include <algorithm>
#include <cmath>

#include "caffe2/core/operator.h"
#include "opregistry/exported.h"
#include "ops/lowerings.h"

namespace caffe2::exported_formulas_adapter {
namespace {

using opregistry::Attributes;
using opregistry::Dims;
using opregistry::DType;
using opregistry::Floats;
using opregistry::Port;
using opregistry::Schema;
using opregistry::Shapes;

// What a call of libm costs, in elements touched.
constexpr int64_t kFormulaCost = 16;

class ElementwiseOp : public Operator<CPUContext> {
 public:
  using Operator::Operator;

 protected:
  // Sets each element of the output to formula(element of the input, its position).
  template <class In, class Out = In, class Formula>
  bool map(Formula formula) {
    const In* x = Input(0).data<In>();
    Out* y = Output(0)->mutable_data<Out>();
    context_.parallel_for(Input(0).count(), kFormulaCost, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) y[i] = formula(x[i], i);
    });
    return true;
  }
};

void elementwise(Schema& schema) {
  schema.input("X")
      .for_dtypes({DType::Float32})
      .shapes([](const Shapes& inputs, const Attributes&) { return Shapes{inputs[0]}; });
}

class GeluOp final : public ElementwiseOp {
 public:
  using ElementwiseOp::ElementwiseOp;

  bool RunOnDevice() override {
    if (!GetSingleArgument<bool>("fast_gelu", false)) {
      return map<float>(
          [](float x, int64_t) { return x * 0.5f * std::erfc(x * -float(M_SQRT1_2)); });
    }
    return map<float>([](float x, int64_t) {
      return x * 0.5f *
             (1 + std::tanh(float(M_2_SQRTPI * M_SQRT1_2) * (x + 0.044715f * x * x * x)));
    });
  }
};

class LogitOp final : public ElementwiseOp {
 public:
  using ElementwiseOp::ElementwiseOp;

  bool RunOnDevice() override {
    const float eps = GetSingleArgument<float>("eps", 0);
    OPREGISTRY_CHECK(eps > 0 && eps < 0.5f, "attribute eps must lie between 0 and 0.5, got ", eps);
    return map<float>([eps](float x, int64_t) {
      const float p = std::clamp(x, eps, 1 - eps);
      return std::log(p / (1 - p));
    });
  }
};

class BatchBoxCoxOp final : public ElementwiseOp {
 public:
  using ElementwiseOp::ElementwiseOp;

  bool RunOnDevice() override {
    const Tensor& x = Input(0);
    const int64_t columns = Input(1).count();
    OPREGISTRY_CHECK(
        x.rank() > 0 && x.count() == x.size(0) * columns && Input(2).count() == columns,
        "lambda1 and lambda2 must have an entry for each column of ", x.shape());
    const float *powers = Input(1).data<float>(), *shifts = Input(2).data<float>();
    return map<float>([=](float value, int64_t i) {
      const float base = std::max(value + shifts[i % columns], 1e-6f), power = powers[i % columns];
      return power == 0 ? std::log(base) : (std::pow(base, power) - 1) / power;
    });
  }
};

class BucketizeOp final : public ElementwiseOp {
 public:
  using ElementwiseOp::ElementwiseOp;

  bool RunOnDevice() override {
    return DispatchHelper<TensorTypes<float, double, int32_t, int64_t>>::call(this, Input(0));
  }

  template <class T>
  bool DoRunWithType() {
    const vector<float> bounds = GetRepeatedArgument<float>("boundaries");
    OPREGISTRY_CHECK(std::is_sorted(bounds.begin(), bounds.end()), "boundaries must be sorted");
    return map<T, int32_t>([&](T x, int64_t) {
      return std::lower_bound(bounds.begin(), bounds.end(), x) - bounds.begin();
    });
  }
};

class IndexHashOp final : public ElementwiseOp {
 public:
  using ElementwiseOp::ElementwiseOp;

  bool RunOnDevice() override {
    return DispatchHelper<TensorTypes<int32_t, int64_t>>::call(this, Input(0));
  }

  template <class T>
  bool DoRunWithType() {
    using Bits = std::make_unsigned_t<T>;
    const Bits start = Bits(GetSingleArgument<int64_t>("seed", 0)) * 0xDEADBEEF;
    const T modulo = GetSingleArgument<T>("modulo", 0);
    OPREGISTRY_CHECK(modulo > 0, "attribute modulo must be positive, got ", modulo);
    return map<T>([=](T id, int64_t) {
      Bits hash = start;
      for (size_t byte = 0; byte < sizeof(T); ++byte) hash = hash * 65537 + int8_t(id >> 8 * byte);
      const T remainder = T(hash) % modulo;
      return remainder < 0 ? remainder + modulo : remainder;
    });
  }
};

class PiecewiseLinearTransformOp final : public ElementwiseOp {
 public:
  using ElementwiseOp::ElementwiseOp;

  bool RunOnDevice() override {
    const vector<float> bounds = GetRepeatedArgument<float>("bounds"),
                        slopes = GetRepeatedArgument<float>("slopes"),
                        intercepts = GetRepeatedArgument<float>("intercepts");
    const bool binary = GetSingleArgument<bool>("binary", false);
    const Tensor& x = Input(0);
    const int64_t columns = x.rank() == 2 ? x.size(1) : x.rank() == 1 && binary ? 1 : 0;
    const int64_t groups = binary ? 1 : columns;
    OPREGISTRY_CHECK(columns > 0 && (!binary || columns <= 2), "predictions cannot be ", x.shape());
    const int64_t pieces = slopes.size() / groups;
    OPREGISTRY_CHECK(pieces > 0 && intercepts.size() == slopes.size() &&
                         bounds.size() == slopes.size() + groups && slopes.size() % groups == 0,
                     "bounds, slopes and intercepts do not describe ", groups, " functions");
    const auto transform = [&](float value, int64_t group) {
      const float* edges = bounds.data() + group * (pieces + 1);
      value = std::min(std::max(value, edges[0]), edges[pieces]);
      const int64_t piece = std::lower_bound(edges + 1, edges + pieces, value) - (edges + 1);
      return slopes[group * pieces + piece] * value + intercepts[group * pieces + piece];
    };
    const float* values = x.data<float>();
    return map<float>([&](float value, int64_t i) {
      // Of two classes, only the second is transformed.
      const bool is_complement = binary && columns == 2 && i % 2 == 0;
      return is_complement ? 1 - transform(values[i + 1], 0) : transform(value, i % groups);
    });
  }
};

class PercentileOp final : public ElementwiseOp {
 public:
  using ElementwiseOp::ElementwiseOp;

  bool RunOnDevice() override {
    const Tensor &x = Input(0), &table = Input(1), &lengths = Input(2);
    OPREGISTRY_CHECK(x.rank() == 2 && lengths.count() == x.size(1),
                     "lengths must have an entry for each column of ", x.shape());
    OPREGISTRY_CHECK(table.rank() == 2 && table.size(1) == 2, "value_to_pct must have two columns");
    vector<int64_t> starts = {0};
    for (int64_t i = 0; i < lengths.count(); ++i)
      starts.push_back(starts.back() + lengths.data<int32_t>()[i]);
    OPREGISTRY_CHECK(std::is_sorted(starts.begin(), starts.end()) && starts.back() == table.size(0),
                     "lengths must share out the ", table.size(0), " rows of value_to_pct");
    struct Knot {
      float value, share;
    };
    const auto* knots = reinterpret_cast<const Knot*>(table.data<float>());
    return map<float>([&, columns = lengths.count()](float value, int64_t i) -> float {
      const Knot *first = knots + starts[i % columns], *end = knots + starts[i % columns + 1];
      const Knot* high =
          std::partition_point(first, end, [=](const Knot& knot) { return knot.value < value; });
      if (high == end) return 1;
      if (high->value == value) return high->share;
      if (high == first) return 0;
      const Knot& low = high[-1];
      return low.share +
             (value - low.value) / (high->value - low.value) * (high->share - low.share);
    });
  }
};

Shapes layer_norm_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims& x = *inputs[0];
  const int64_t rank = x.size(), axis = attributes.get<int64_t>("axis");
  OPREGISTRY_CHECK(axis >= -rank && axis < rank, "X is ", x, " and has no axis ", axis);
  const auto split = x.begin() + (axis + rank) % rank;
  for (int i = 1; i <= 2 && attributes.get<bool>("elementwise_affine"); ++i) {
    OPREGISTRY_CHECK(
        inputs[i] && may_equal(element_count(*inputs[i]), element_count(Dims(split, x.end()))),
        "elementwise_affine needs gamma and beta of the shape ", Dims(split, x.end()));
  }
  Dims statistics(x.begin(), split);
  statistics.push_back(1);
  return {x, statistics, statistics};
}

class LayerNormOp final : public Operator<CPUContext> {
 public:
  using Operator::Operator;

  bool RunOnDevice() override {
    const bool affine = GetSingleArgument<bool>("elementwise_affine", false);
    const float epsilon = GetSingleArgument<float>("epsilon", 0);
    const float *input = Input(0).data<float>(), *gamma = affine ? Input(1).data<float>() : nullptr,
                *beta = affine ? Input(2).data<float>() : nullptr;
    float *output = Output(0)->mutable_data<float>(), *means = Output(1)->mutable_data<float>(),
          *deviations = Output(2)->mutable_data<float>();
    const int64_t rows = Output(1)->count(), width = rows ? Input(0).count() / rows : 0;
    context_.parallel_for(rows, 3 * width, [=](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const float* x = input + row * width;
        float* y = output + row * width;
        const float mean = means[row] = average(width, [=](int64_t i) { return x[i]; });
        const float variance =
            average(width, [=](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
        const float factor = 1 / (deviations[row] = std::sqrt(variance + epsilon));
        for (int64_t i = 0; i < width; ++i) y[i] = (x[i] - mean) * factor;
        for (int64_t i = 0; affine && i < width; ++i) y[i] = y[i] * gamma[i] + beta[i];
      }
    });
    return true;
  }

 private:
  // Independent partial sums, which the compiler turns into vectors.
  template <class Term>
  static float average(int64_t count, Term term) {
    constexpr int kLanes = 16;
    float partial[kLanes] = {};
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) partial[lane] += term(i + lane);
    }
    double total = 0;
    for (; i < count; ++i) total += term(i);
    for (float each : partial) total += each;
    return total / count;
  }
};

OPREGISTRY_LOWERED_SCHEMA(caffe2, Gelu).with(elementwise).output("Y");
OPREGISTRY_LOWERED_SCHEMA(caffe2, Logit).with(elementwise).output("Y");
OPREGISTRY_LOWERED_SCHEMA(caffe2, BatchBoxCox)
    .with(elementwise)
    .input("lambda1")
    .input("lambda2")
    .output("Y");
OPREGISTRY_LOWERED_SCHEMA(caffe2, Bucketize)
    .with(elementwise)
    .output(Port("Y").of({DType::Int32}))
    .for_dtypes({DType::Float32, DType::Float64, DType::Int32, DType::Int64});
OPREGISTRY_LOWERED_SCHEMA(caffe2, IndexHash)
    .with(elementwise)
    .output("Y")
    .for_dtypes({DType::Int32, DType::Int64});
OPREGISTRY_LOWERED_SCHEMA(caffe2, PiecewiseLinearTransform).with(elementwise).output("Y");
OPREGISTRY_LOWERED_SCHEMA(caffe2, Percentile)
    .with(elementwise)
    .input("value_to_pct")
    .input(Port("lengths").of({DType::Int32}))
    .output("Y");
OPREGISTRY_LOWERED_SCHEMA(caffe2, LayerNorm)
    .input("X")
    .input(Port("gamma").optional())
    .input(Port("beta").optional())
    .output("Y")
    .output(Port("mean").optional())
    .output(Port("std").optional())
    .for_dtypes({DType::Float32})
    .shapes(layer_norm_shapes);

REGISTER_CPU_OPERATOR(Gelu, GeluOp);
REGISTER_CPU_OPERATOR(Logit, LogitOp);
REGISTER_CPU_OPERATOR(BatchBoxCox, BatchBoxCoxOp);
REGISTER_CPU_OPERATOR(Bucketize, BucketizeOp);
REGISTER_CPU_OPERATOR(IndexHash, IndexHashOp);
REGISTER_CPU_OPERATOR(PiecewiseLinearTransform, PiecewiseLinearTransformOp);
REGISTER_CPU_OPERATOR(Percentile, PercentileOp);
REGISTER_CPU_OPERATOR(LayerNorm, LayerNormOp);

OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, Gelu);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, Logit);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, BatchBoxCox);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, Bucketize);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, PiecewiseLinearTransform);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, Percentile);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(caffe2, LayerNorm);

}  // namespace
}  // namespace caffe2::exported_formulas_adapter
