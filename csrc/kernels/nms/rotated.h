// Rotated boxes and their intersection over union.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/nms/overlap.h"

namespace opregistry::kernels {

// Caffe2 turns a box anticlockwise by degrees. mmcv turns it clockwise by radians.
constexpr double kRadiansPerCaffe2Degree = -M_PI / 180;

struct RotatedBox {
  RotatedBox() = default;

  // From centre x, centre y, width, height and angle.
  template <class T>
  OPREGISTRY_INLINE RotatedBox(const T* box, double radians_per_unit)
      : x(box[0]),
        y(box[1]),
        half_width(std::abs(box[2]) / 2),
        half_height(std::abs(box[3]) / 2),
        cos(std::cos(box[4] * radians_per_unit)),
        sin(std::sin(box[4] * radians_per_unit)),
        radius(std::hypot(half_width, half_height)),
        area(box[2] * box[3]) {}

  double x, y, half_width, half_height, cos, sin, radius, area;
};

OPREGISTRY_INLINE double clamped(double value, double low, double high) {
  return value < low ? low : high < value ? high : value;
}

// The mean of clamp(x, -limit, limit) as x runs evenly between two values.
OPREGISTRY_INLINE double mean_clamped(double from, double to, double limit) {
  const double low = std::min(from, to), high = std::max(from, to);
  const double first = clamped(low, -limit, limit), last = clamped(high, -limit, limit);
  const double below = std::max(std::min(high, -limit) - low, 0.0);
  const double above = std::max(high - std::max(low, limit), 0.0);
  const double length = below + above + (last - first);
  if (!(length > 0)) return first;
  return (limit * (above - below) + (last - first) * (first + last) / 2) / length;
}

// In a's frame, the shared area is the integral of clamp(x) d clamp(y) around b. Unlike clipping
// polygons, that has no special case for edges that coincide.
OPREGISTRY_INLINE double shared_area(const RotatedBox& a, const RotatedBox& b) {
  const double dx = b.x - a.x, dy = b.y - a.y, reach = a.radius + b.radius;
  if (dx * dx + dy * dy >= reach * reach) return 0;
  const double cos = a.cos * b.cos + a.sin * b.sin, sin = a.cos * b.sin - a.sin * b.cos;
  double x[5], y[5];
  for (int i = 0; i < 5; ++i) {
    const double along = i == 1 || i == 2 ? b.half_width : -b.half_width;
    const double across = i == 2 || i == 3 ? b.half_height : -b.half_height;
    x[i] = dx * a.cos + dy * a.sin + along * cos - across * sin;
    y[i] = dy * a.cos - dx * a.sin + along * sin + across * cos;
  }
  double area = 0;
  for (int i = 0; i < 4; ++i) {
    const double from = clamped(y[i], -a.half_height, a.half_height);
    const double to = clamped(y[i + 1], -a.half_height, a.half_height);
    if (from == to) continue;
    const double slope = (x[i + 1] - x[i]) / (y[i + 1] - y[i]);
    area += (to - from) *
            mean_clamped(x[i] + (from - y[i]) * slope, x[i] + (to - y[i]) * slope, a.half_width);
  }
  // What rounding leaves of two boxes that do not meet.
  return area < 1e-12 * std::abs(a.area) ? 0 : area;
}

OPREGISTRY_INLINE float overlap(const RotatedBox& a, const RotatedBox& b, Measure) {
  const double shared = shared_area(a, b);
  return static_cast<float>(shared / (a.area + b.area - shared));
}

}  // namespace opregistry::kernels
