// Pools a feature map over regions of interest: RoIAlign, RoIPool and PSRoIPool in every spelling.
#pragma once

#include "kernels/common/launcher.h"
#include "opregistry/schema.h"
#include "opregistry/tensor.h"

namespace opregistry::kernels {

// What an operator's attributes and its framework's habits come to.
struct RegionRule {
  enum Method {
    Align,     // the mean of bilinear samples
    AlignMax,  // the largest of them
    Max,       // the largest pixel; corners are rounded after scaling
    Average,   // the mean pixel; corners are rounded before scaling
  };
  // Two corners, or a centre, a size and an angle.
  enum Boxes { Corners, Degrees, Radians, ClockwiseRadians };
  // What becomes of an aligned box of negative size.
  enum Inverted { Refused, Mirrored, Collapsed };
  // Which batch indices outside the batch give zeros. The others are refused.
  enum Padding { NoIndex, NegativeIndex, AnyIndex };

  // With several levels, a call pools only the boxes whose size belongs to its own.
  struct Pyramid {
    int level = 0, levels = 0;
    float finest_scale = 0, box_scale = 0;
  };

  Method method;
  int height, width;  // in bins
  float spatial_scale;
  int sampling_ratio = 0;  // 0 or less: about one sample for each pixel
  bool aligned = false;
  Boxes boxes = Corners;
  Inverted inverted = Refused;
  Padding padding = NoIndex;
  bool empty_is_nan = false;  // for a bin with no samples; otherwise 0
  bool channels_last = false;
  // Position-sensitive: each cell of this grid of bins has its own input channels.
  int cells_down = 1, cells_across = 1;
  int channels = 0;  // of the output; 0 takes all that there are
  Pyramid pyramid = {};

  OPREGISTRY_INLINE int box_columns() const { return boxes == Corners ? 4 : 5; }
};

struct RegionCall {
  RegionRule rule;
  Tensor map;
  Tensor boxes;   // each row may start with a batch index
  Tensor counts;  // or these say how many boxes each image has; with neither, all are in image 0
  const void* out_grad;  // backward only
  void* out;             // the pooled bins, or the map's gradient
  // Max: each bin's pixel within its plane, or -1. Average: each bin's input channel. Forward
  // writes it if present. Backward reads it, and finds the maxima again if it is absent.
  Tensor chosen = {};
};

enum class BatchColumn { Never, Optional, Always };

// Checks the rule and the shapes, and gives the output's.
Dims pooled_shape(const RegionRule& rule, const Dims& map, const Dims& boxes, BatchColumn column);

// What `lookup` says of an operator that computes a map's gradient.
void describe_pooling_gradient(Schema& schema);

// The map's shape, once each of `pooled_like` that is present is seen to have the shape `pooled`.
Shapes map_gradient_shapes(const Dims& map, const Dims& pooled, const Shapes& pooled_like);

// A box that cannot be used is an Error on the CPU. On CUDA its bins are NaN, and so is the first
// element of the map's gradient.
OPREGISTRY_DECLARE_LAUNCHER(pool_regions, RegionCall);
OPREGISTRY_DECLARE_LAUNCHER(pool_regions_backward, RegionCall);

}  // namespace opregistry::kernels
