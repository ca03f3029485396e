// The decoding that GenerateProposals and BBoxTransform share, for upright and rotated boxes.
#pragma once

#include "caffe2/core/operator.h"
#include "kernels/box_coding/box_coding.h"

namespace caffe2 {

class BoxTransform {
 public:
  static void declare(opregistry::Schema& schema) {
    schema.for_dtypes({opregistry::DType::Float32}).on_host();
  }

  static void check_angles(const opregistry::Attributes& attributes) {
    const int64_t period =
        int64_t{attributes.get<int>("angle_bound_hi")} - attributes.get<int>("angle_bound_lo");
    OPREGISTRY_CHECK(!attributes.get<bool>("angle_bound_on") || (period > 0 && period % 180 == 0),
                     "angle_bound_hi must exceed angle_bound_lo by a multiple of 180");
  }

  BoxTransform(const opregistry::Attributes& attributes, bool rotated)
      : one(attributes.get<bool>("legacy_plus_one")),
        columns(rotated ? 5 : 4),
        bounded_(attributes.get<bool>("angle_bound_on")),
        lowest_(attributes.get<float>("angle_bound_lo")),
        highest_(attributes.get<float>("angle_bound_hi")),
        upright_within_(attributes.get<float>("clip_angle_thresh")) {}

  // Decodes, and clips to an image whose sizes Caffe2 truncates to whole numbers.
  void operator()(const float* anchor, const float* deltas, float height, float width,
                  float* box) const {
    using namespace opregistry::kernels;
    const float right = std::trunc(width) - one, bottom = std::trunc(height) - one;
    if (columns == 4) {
      const auto moved = decode(centred(read_four(anchor), one), read_four(deltas), kLargestGrowth);
      std::copy_n(clipped(corners(moved, one), right, bottom).data(), 4, box);
      return;
    }
    auto moved = decode<float>({anchor[0], anchor[1], anchor[2], anchor[3]}, read_four(deltas),
                               kLargestGrowth);
    float angle = deltas[4] * 180 / float(M_PI) + anchor[4];
    if (bounded_ && angle < lowest_) angle += highest_ - lowest_;
    else if (bounded_ && angle > highest_) angle -= highest_ - lowest_;
    if (std::abs(angle) <= upright_within_) {
      moved = centred_evenly(clipped(corners_evenly(moved, one), right, bottom), one);
    }
    box[0] = moved.x, box[1] = moved.y, box[2] = moved.width, box[3] = moved.height, box[4] = angle;
  }

  const float one;
  const int64_t columns;

 private:
  bool bounded_;
  float lowest_, highest_, upright_within_;
};

}  // namespace caffe2
