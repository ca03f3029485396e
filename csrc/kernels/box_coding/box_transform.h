// The decoding that Caffe2's GenerateProposals and BBoxTransform share, for upright and rotated
// boxes.
#pragma once

#include "kernels/box_coding/box_coding.h"

namespace opregistry::kernels {

// The angle is 0 for an upright box.
using BoxAndAngle = std::array<float, 5>;

struct BoxTransform {
  int columns;  // 4, or 5 for rotated boxes
  float one;
  bool bounds_angle;
  float lowest_angle, highest_angle, upright_within;

  // Decodes, and clips to an image whose sizes Caffe2 truncates to whole numbers.
  OPREGISTRY_INLINE BoxAndAngle operator()(const BoxAndAngle& anchor, const BoxAndAngle& deltas,
                                           float height, float width) const {
    const float right = std::trunc(width) - one, bottom = std::trunc(height) - one;
    const Centred<float> from = columns == 4
                                    ? centred(read_four(anchor.data()), one)
                                    : Centred<float>{anchor[0], anchor[1], anchor[2], anchor[3]};
    Centred<float> moved = decode(from, read_four(deltas.data()), kLargestGrowth);
    if (columns == 4) {
      const Corners<float> box = clipped(corners(moved, one), right, bottom);
      return {box[0], box[1], box[2], box[3], 0};
    }
    float angle = deltas[4] * 180 / float(M_PI) + anchor[4];
    if (bounds_angle && angle < lowest_angle) angle += highest_angle - lowest_angle;
    else if (bounds_angle && angle > highest_angle) angle -= highest_angle - lowest_angle;
    if (std::abs(angle) <= upright_within)
      moved = centred_evenly(clipped(corners_evenly(moved, one), right, bottom), one);
    return {moved.x, moved.y, moved.width, moved.height, angle};
  }
};

}  // namespace opregistry::kernels
