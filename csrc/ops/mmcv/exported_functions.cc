// PyTorch's grid_sample, cummax and cummin, for the files that hold them as mmcv or mmdeploy nodes.
#include <algorithm>
#include <cmath>
#include <functional>

#include "opregistry/exported.h"
#include "ops/lowerings.h"

namespace opregistry::mmcv_exported_functions_adapter {
namespace {

enum Interpolation { kBilinear, kNearest, kBicubic };
enum Padding { kZeros, kBorder, kReflection };

// One axis of the image that is sampled.
struct Axis {
  int64_t size, stride;
  int padding;
  bool align_corners;

  float to_pixels(float position) const {
    return align_corners ? (position + 1) / 2 * (size - 1) : ((position + 1) * size - 1) / 2;
  }

  float padded(float x) const {
    if (padding == kReflection) {
      const float low = align_corners ? 0 : -0.5f, span = size - align_corners;
      const float phase = span > 0 ? std::fmod(std::fabs(x - low), 2 * span) : 0;
      x = low + (phase > span ? 2 * span - phase : phase);
    }
    return padding == kZeros ? x : std::min<float>(std::max(x, 0.f), size - 1);
  }

  // The pixels that a position reads along this axis. One outside the image is left out.
  struct Taps {
    int count = 0;
    int64_t offsets[4];
    float weights[4];
  };

  Taps taps(float position, int interpolation) const {
    Taps result;
    const auto add = [&](float pixel, float weight) {
      if (!(pixel >= 0 && pixel < size)) return;
      result.offsets[result.count] = static_cast<int64_t>(pixel) * stride;
      result.weights[result.count++] = weight;
    };
    const float exact = to_pixels(position), x = interpolation == kBicubic ? exact : padded(exact);
    const float left = std::floor(x), fraction = x - left;
    if (interpolation == kNearest) {
      add(std::nearbyint(x), 1);
    } else if (interpolation == kBilinear) {
      add(left, 1 - fraction), add(left + 1, fraction);
    } else {
      for (int step = -1; step <= 2; ++step)
        add(padded(left + step), cubic(std::fabs(step - fraction)));
    }
    return result;
  }

  // Keys' kernel, with PyTorch's coefficient.
  static float cubic(float distance) {
    constexpr float a = -0.75f;
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : a * (((distance - 5) * distance + 8) * distance - 4);
  }
};

Shapes sampled_shapes(const Shapes& inputs, const Attributes& attributes) {
  const Dims &x = *inputs[0], &grid = *inputs[1];
  OPREGISTRY_CHECK(
      x.size() == 4 && grid.size() == 4 && may_equal(x[0], grid[0]) && may_equal(grid[3], 2),
      "input must be N, C, H, W and grid N, H, W, 2; got ", x, " and ", grid);
  for (const char* name : {"interpolation_mode", "padding_mode"}) {
    const int64_t mode = attributes.get<int64_t>(name);
    OPREGISTRY_CHECK(mode >= 0 && mode <= 2, "attribute ", name, " must be 0, 1 or 2, got ", mode);
  }
  return {Dims{x[0], x[1], grid[1], grid[2]}};
}

void grid_sampler(const Cpu& cpu, Call& call) {
  const Tensor &input = call.inputs[0], &grid = call.inputs[1];
  const int interpolation = call.attributes.get<int>("interpolation_mode");
  const int padding = call.attributes.get<int>("padding_mode");
  const bool align_corners = call.attributes.get<bool>("align_corners");
  const Axis rows{input.size(2), input.size(3), padding, align_corners};
  const Axis columns{input.size(3), 1, padding, align_corners};
  const int64_t channels = input.size(1), plane = rows.size * columns.size;
  const int64_t points = grid.size(1) * grid.size(2), blocks = (points + 255) / 256;
  const float *images = input.data<float>(), *positions = grid.data<float>();
  float* output = call.outputs[0].allocate<float>();

  // The taps of a block of points are worked out once, and then serve every channel.
  cpu.parallel_for(input.size(0) * blocks, 1024 * channels, [&](int64_t begin, int64_t end, int) {
    Axis::Taps across[256], down[256];
    for (int64_t block = begin; block < end; ++block) {
      const int64_t image = block / blocks, first = block % blocks * 256;
      const int count = std::min<int64_t>(256, points - first);
      for (int i = 0; i < count; ++i) {
        const float* position = positions + 2 * (image * points + first + i);
        across[i] = columns.taps(position[0], interpolation);
        down[i] = rows.taps(position[1], interpolation);
      }
      for (int64_t map = image * channels; map < (image + 1) * channels; ++map) {
        for (int i = 0; i < count; ++i) {
          float total = 0;
          for (int r = 0; r < down[i].count; ++r) {
            const float* row = images + map * plane + down[i].offsets[r];
            float sum = 0;
            for (int c = 0; c < across[i].count; ++c)
              sum += row[across[i].offsets[c]] * across[i].weights[c];
            total += sum * down[i].weights[r];
          }
          output[map * points + first + i] = total;
        }
      }
    }
  });
}

// A NaN stays once it is met, and of equal values the latest gives the index.
template <class Beats>
void running_extreme(const Cpu& cpu, Call& call) {
  const Tensor& input = call.inputs[0];
  const int given = call.attributes.get<int>("dim");
  const int64_t length = input.size(given);
  const int axis = given < 0 ? given + input.rank() : given;
  const int64_t inner = element_count(Shape(input.shape().begin() + axis + 1, input.shape().end()));
  const int64_t slab = length * inner;
  const float* x = input.data<float>();
  float* values = call.outputs[0].allocate<float>();
  int64_t* indices = call.outputs[1].allocate<int64_t>();
  cpu.parallel_for(slab ? input.count() / slab : 0, slab, [=](int64_t begin, int64_t end, int) {
    for (int64_t line = begin * length; line < end * length; ++line) {
      const int64_t step = line % length;
      for (int64_t i = line * inner; i < (line + 1) * inner; ++i) {
        const bool is_new = step == 0 || std::isnan(x[i]) || Beats()(x[i], values[i - inner]);
        values[i] = is_new ? x[i] : values[i - inner];
        indices[i] = is_new ? step : indices[i - inner];
      }
    }
  });
}

void scan(Schema& schema) {
  schema.input("input")
      .output("output")
      .output(Port("indices").of({DType::Int64}).optional())
      .for_dtypes({DType::Float32})
      .shapes([](const Shapes& inputs, const Attributes&) { return Shapes{inputs[0], inputs[0]}; });
}

OPREGISTRY_LOWERED_SCHEMA(mmcv, grid_sampler)
    .input("input")
    .input("grid")
    .output("output")
    .for_dtypes({DType::Float32})
    .shapes(sampled_shapes);
OPREGISTRY_LOWERED_SCHEMA(mmcv, cummax).with(scan);
OPREGISTRY_LOWERED_SCHEMA(mmcv, cummin).with(scan);

OPREGISTRY_KERNEL(mmcv, grid_sampler, grid_sampler);
OPREGISTRY_KERNEL(mmcv, cummax, running_extreme<std::greater_equal<float>>);
OPREGISTRY_KERNEL(mmcv, cummin, running_extreme<std::less_equal<float>>);

OPREGISTRY_ONLY_FOR_EXPORTED_FILES(mmcv, grid_sampler);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(mmcv, cummax);
OPREGISTRY_ONLY_FOR_EXPORTED_FILES(mmcv, cummin);

}  // namespace
}  // namespace opregistry::mmcv_exported_functions_adapter
