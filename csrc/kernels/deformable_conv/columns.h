// The sampling half of a deformable convolution. It fills a matrix with a row for each output
// pixel, laid out as [group][tap][channel of the group], from an NHWC image.
#pragma once

#include <cmath>

#include "kernels/common/any_float.h"
#include "kernels/common/launcher.h"
#include "kernels/deformable_conv/deformable_conv.h"

namespace opregistry::kernels {

struct Columns {
  DeformableRule rule;
  int height, width, channels, kernel_height, kernel_width, out_height, out_width;
  int64_t first_row, rows;  // the pixels, of the whole batch, that `matrix` holds

  DType dtype;  // of offsets, masks and their gradients
  const void *offset, *mask;
  DType matrix_dtype;  // of the image too
  const void* image;
  void* matrix;

  // Backward only. `matrix` comes with its own gradient, and may leave with its values.
  void* image_grad = nullptr;  // NHWC, of the wide type, and added to
  void *offset_grad = nullptr, *mask_grad = nullptr;
  bool refill = false;

  OPREGISTRY_INLINE int taps() const { return kernel_height * kernel_width; }
  OPREGISTRY_INLINE int64_t out_pixels() const { return int64_t{out_height} * out_width; }
  OPREGISTRY_INLINE int64_t row_size() const { return int64_t{channels} * taps(); }
  OPREGISTRY_INLINE int group_channels() const { return channels / rule.groups; }
  OPREGISTRY_INLINE int offset_channels() const { return channels / rule.offset_groups; }
  OPREGISTRY_INLINE bool needs_values() const { return offset_grad || mask_grad || refill; }
};

// out[c] is the sum of in[n][c][pixel].
struct ChannelSums {
  DType dtype;
  const void* in;
  void* out;
  int64_t batch, channels, pixels;
};

OPREGISTRY_DECLARE_LAUNCHER(fill_columns, Columns);
OPREGISTRY_DECLARE_LAUNCHER(spread_columns, Columns);
OPREGISTRY_DECLARE_LAUNCHER(sum_channels, ChannelSums);

// One tap of one output pixel, for the channels of one offset group.
struct Site {
  int64_t image;
  int out_y, out_x, offset_group, tap_y, tap_x;
};

// Where a site reads the image, and how that changes with its offset.
template <class Real>
class Sample {
 public:
  OPREGISTRY_INLINE Sample(const Columns& c, const Site& site) {
    const DeformableRule& rule = c.rule;
    const int64_t plane = (site.image * rule.offset_groups + site.offset_group) * c.taps() +
                          site.tap_y * c.kernel_width + site.tap_x;
    const int64_t pixel = int64_t{site.out_y} * c.out_width + site.out_x;
    mask_at_ = plane * c.out_pixels() + pixel;
    offset_at_ = mask_at_ + plane * c.out_pixels();
    mask = c.mask ? load_as<Real>(c.dtype, c.mask, mask_at_) : 1;
    const Real y = site.out_y * rule.stride[0] - rule.pad[0] + site.tap_y * rule.dilation[0] +
                   load_as<Real>(c.dtype, c.offset, offset_at_);
    const Real x = site.out_x * rule.stride[1] - rule.pad[1] + site.tap_x * rule.dilation[1] +
                   load_as<Real>(c.dtype, c.offset, offset_at_ + c.out_pixels());
    inside = is_inside(rule, y, c.height) && is_inside(rule, x, c.width);
    y_ = Axis(rule, inside ? y : 0, c.height);
    x_ = Axis(rule, inside ? x : 0, c.width);
    for (int i = 0; i < 4; ++i) {
      at[i] = ((site.image * c.height + y_.pixel[i / 2]) * c.width + x_.pixel[i % 2]) * c.channels;
      weight[i] = y_.weight[i / 2] * x_.weight[i % 2] * mask;
    }
  }

  // `dots` are the sums over channels of the columns' gradient times each corner's pixel.
  OPREGISTRY_INLINE void store_gradients(const Columns& c, const Real (&dots)[4]) const {
    Real by_y = 0, by_x = 0, by_mask = 0;
    for (int i = 0; i < 4; ++i) {
      by_y += y_.slope[i / 2] * x_.weight[i % 2] * dots[i];
      by_x += y_.weight[i / 2] * x_.slope[i % 2] * dots[i];
      by_mask += y_.weight[i / 2] * x_.weight[i % 2] * dots[i];
    }
    if (c.mask_grad) store_as(c.dtype, c.mask_grad, mask_at_, by_mask);
    if (!c.offset_grad) return;
    store_as(c.dtype, c.offset_grad, offset_at_, by_y * mask);
    store_as(c.dtype, c.offset_grad, offset_at_ + c.out_pixels(), by_x * mask);
  }

  bool inside;  // otherwise the sample is 0, as it is for a NaN offset
  Real mask;
  int64_t at[4];   // the first channel of each corner
  Real weight[4];  // with the mask

 private:
  struct Axis {
    Axis() = default;
    OPREGISTRY_INLINE Axis(const DeformableRule& rule, Real position, int size) {
      const Real whole = std::floor(position), above = position - whole;
      const int low = static_cast<int>(whole);
      const bool has_low = low >= 0, has_high = low + 1 < size;
      const bool repeats = !has_high && rule.border == DeformableRule::Clamped;
      pixel[0] = has_low ? low : 0;
      pixel[1] = has_high ? low + 1 : size - 1;
      weight[0] = repeats ? 1 : has_low ? 1 - above : 0;
      weight[1] = has_high ? above : 0;
      slope[0] = has_low && !repeats ? -1 : 0;
      slope[1] = has_high ? 1 : 0;
    }

    int pixel[2];
    Real weight[2], slope[2];
  };

  OPREGISTRY_INLINE static bool is_inside(const DeformableRule& rule, Real position, int size) {
    return position < size &&
           (rule.border == DeformableRule::Clamped ? position >= 0 : position > -1);
  }

  Axis y_, x_;
  int64_t offset_at_, mask_at_;
};

}  // namespace opregistry::kernels
