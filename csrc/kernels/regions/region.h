// Turns a row of boxes into a region of the feature map, on either device.
#pragma once

#include <cmath>

#include "kernels/common/any_float.h"
#include "kernels/regions/regions.h"

namespace opregistry::kernels {
namespace {

// A product that is rounded before anything is added to it. The edges of bins often fall exactly on
// pixels, where a fused multiply-add would choose other pixels than the legacy code did.
template <class Real>
OPREGISTRY_INLINE Real rounded_product(Real a, Real b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == 4) return __fmul_rn(a, b);
  else return __dmul_rn(a, b);
#else
  const volatile Real product = a * b;
  return product;
#endif
}

template <class Real>
OPREGISTRY_INLINE Real at_least(Real value, Real least) {
  return value < least ? least : value;  // keeps NaN
}

// What stands in the place of the image of a region that is not read from the map.
enum Unread : int {
  kOnAnotherLevel = -1,
  kPadding = -2,
  kNoSamples = -3,
  // The faults.
  kBadImage = -4,
  kBadCounts = -5,
  kNotFinite = -6,
  kInverted = -7,
  kTooLarge = -8,
};

OPREGISTRY_INLINE bool is_fault(int image) { return image <= kBadImage; }

template <class Real>
struct Span {
  Real start, bin;
  int samples;  // in each bin
};

template <class Real>
struct Region {
  int image;
  Span<Real> y, x;  // from the centre, if the box is rotated
  Real centre_y, centre_x, cosine, sine;
};

struct Strides {
  int64_t item, channel, pixel;
};

// The sizes of a call, in a form that a CUDA kernel can take.
struct Geometry {
  explicit Geometry(const RegionCall& call)
      : rule(call.rule),
        images(call.map.size(0)),
        map_channels(call.map.size(rule.channels_last ? 3 : 1)),
        channels(rule.channels ? rule.channels : map_channels / cells()),
        regions(call.boxes.size(0)),
        height(call.map.size(rule.channels_last ? 1 : 2)),
        width(call.map.size(rule.channels_last ? 2 : 3)),
        map(strides(map_channels, pixels(), rule.channels_last)),
        pooled(strides(channels, bins(), rule.channels_last)) {
    OPREGISTRY_CHECK(images <= INT32_MAX, "the batch is too large");
  }

  static Strides strides(int64_t channels, int64_t pixels, bool channels_last) {
    return {channels * pixels, channels_last ? 1 : pixels, channels_last ? channels : 1};
  }

  OPREGISTRY_INLINE int pixels() const { return height * width; }
  OPREGISTRY_INLINE int bins() const { return rule.height * rule.width; }
  OPREGISTRY_INLINE int cells() const { return rule.cells_down * rule.cells_across; }

  OPREGISTRY_INLINE int64_t map_channel(int64_t channel, int row, int column) const {
    if (cells() == 1) return channel;
    return channel * cells() + row * rule.cells_down / rule.height * rule.cells_across +
           column * rule.cells_across / rule.width;
  }

  RegionRule rule;
  int64_t images, map_channels, channels, regions;
  int height, width;
  Strides map, pooled;
};

// An int32 or int64 tensor that may be absent.
struct Indices {
  explicit Indices(const Tensor& tensor)
      : data(const_cast<void*>(tensor.raw())), is_wide(tensor.dtype() == DType::Int64) {}

  OPREGISTRY_INLINE int64_t get(int64_t at) const {
    return is_wide ? static_cast<int64_t*>(data)[at] : static_cast<int32_t*>(data)[at];
  }
  OPREGISTRY_INLINE void set(int64_t at, int64_t value) const {
    if (is_wide) static_cast<int64_t*>(data)[at] = value;
    else static_cast<int32_t*>(data)[at] = static_cast<int32_t>(value);
  }

  void* data;
  bool is_wide;
};

template <class Real>
class BoxReader {
 public:
  BoxReader(const Geometry& geometry, const RegionCall& call)
      : g_(geometry),
        dtype_(call.boxes.dtype()),
        boxes_(call.boxes.raw()),
        columns_(geometry.regions ? call.boxes.size(1) : 0),
        counts_(call.counts) {}

  OPREGISTRY_INLINE Region<Real> operator()(int64_t index) const {
    const RegionRule& rule = g_.rule;
    Region<Real> region = {};
    Real box[5] = {};
    const int64_t first = (index + 1) * columns_ - rule.box_columns();
    for (int i = 0; i < 5; ++i) {
      if (i < rule.box_columns()) box[i] = load_as<Real>(dtype_, boxes_, first + i);
    }
    region.image = rule.pyramid.levels && !enter_level(box) ? kOnAnotherLevel : image_of(index);
    if (region.image < 0) return region;
    const int across = measure(box[0], box[2], rule.width, region.x, region.centre_x);
    const int down = measure(box[1], box[3], rule.height, region.y, region.centre_y);
    const int worst = across < down ? across : down;
    if (worst < 0) region.image = worst;
    if (rule.boxes != RegionRule::Corners) {
      const Real angle = rule.boxes == RegionRule::Degrees   ? Real(box[4] * M_PI / 180)
                         : rule.boxes == RegionRule::Radians ? box[4]
                                                             : -box[4];
      if (!std::isfinite(angle)) region.image = kNotFinite;
      region.cosine = std::cos(angle);
      region.sine = std::sin(angle);
    }
    return region;
  }

 private:
  // Adaptive sampling visits every pixel of a box, inside the map or not.
  static constexpr int kLargestSide = 4096;

  OPREGISTRY_INLINE int image_of(int64_t index) const {
    if (counts_.data) {
      int image = 0;
      int64_t total = 0;
      for (int i = 0; i < g_.images; ++i) {
        const int64_t count = counts_.get(i);
        if (count < 0 || count > g_.regions) return kBadCounts;
        total += count;
        image += total <= index;
      }
      return total == g_.regions ? image : kBadCounts;
    }
    const bool is_given = columns_ > g_.rule.box_columns();
    const double image = is_given ? load_as<double>(dtype_, boxes_, index * columns_) : 0;
    if (image > -1 && image < g_.images) return static_cast<int>(image);
    const bool is_padding = image < 0 ? g_.rule.padding != RegionRule::NoIndex
                                      : image >= 0 && g_.rule.padding == RegionRule::AnyIndex;
    return is_padding ? kPadding : kBadImage;
  }

  // Whether the box belongs to this level, which then grows it about its centre.
  OPREGISTRY_INLINE bool enter_level(Real (&box)[5]) const {
    const RegionRule::Pyramid& pyramid = g_.rule.pyramid;
    const Real size = std::sqrt((box[3] - box[1]) * (box[2] - box[0])) / pyramid.finest_scale;
    int level = 0;
    for (Real bound = 2; level + 1 < pyramid.levels && size + Real(1e-6) >= bound; bound *= 2) {
      ++level;
    }
    for (int i = 0; i < 2; ++i) {
      if (!(pyramid.box_scale > 0)) break;
      const Real centre = (box[i] + box[i + 2]) / 2;
      const Real half = (box[i + 2] - box[i] + 1) * pyramid.box_scale / 2 - Real(0.5);
      box[i] = centre - half;
      box[i + 2] = centre + half;
    }
    return level == pyramid.level;
  }

  // One axis of a box, from its two ends or from its centre and size. Returns 0, or an Unread.
  OPREGISTRY_INLINE int measure(Real first, Real second, int bins, Span<Real>& span,
                                Real& centre) const {
    const RegionRule& rule = g_.rule;
    const Real scale = rule.spatial_scale, shift = rule.aligned ? 0.5 : 0;
    const bool is_rotated = rule.boxes != RegionRule::Corners;
    Real start, size;
    if (rule.method == RegionRule::Max) {
      start = std::round(first * scale);
      size = at_least<Real>(std::round(second * scale) - start + 1, 1);
    } else if (rule.method == RegionRule::Average) {
      start = rounded_product<Real>(std::round(first), scale);
      size = at_least(rounded_product<Real>(std::round(second) + 1, scale) - start, Real(0.1));
    } else {
      start = rounded_product(first, scale) - shift;
      size = is_rotated ? second * scale : (rounded_product(second, scale) - shift) - start;
      if (!rule.aligned) size = at_least<Real>(size, 1);
    }
    if (!std::isfinite(start + size) || !std::isfinite(second)) return kNotFinite;
    if (size < 0 && rule.inverted == RegionRule::Refused) return kInverted;
    if (size < 0 && rule.inverted == RegionRule::Collapsed) size = 0;
    centre = start;
    span = {is_rotated ? -size / 2 : start, size / bins, rule.sampling_ratio};
    if (span.samples > 0 || rule.method >= RegionRule::Max) return 0;
    if (size > kLargestSide + 4.0 * g_.height + 4.0 * g_.width) return kTooLarge;
    if (span.bin > INT16_MAX) return kTooLarge;  // a bin counts its samples in an int
    span.samples = size > 0 ? static_cast<int>(std::ceil(span.bin)) : 0;
    return span.samples == 0 && rule.empty_is_nan ? kNoSamples : 0;
  }

  Geometry g_;
  DType dtype_;
  const void* boxes_;
  int64_t columns_;
  Indices counts_;
};

OPREGISTRY_INLINE bool takes_maxima(const RegionRule& rule) {
  return rule.method == RegionRule::Max || rule.method == RegionRule::AlignMax;
}

// Backward needs the maxima. Where the caller kept none, a forward pass with no output finds them.
template <class Where>
RegionCall with_maxima(const Where& where, RegionCall call) {
  if (!takes_maxima(call.rule) || call.chosen.present()) return call;
  const Geometry geometry(call);
  const int64_t count = geometry.regions * geometry.pooled.item;
  call.chosen = Tensor(where.template scratch<int32_t>(count), DType::Int32, {count});
  RegionCall search = call;
  search.out = nullptr;
  pool_regions(where, search);
  return call;
}

}  // namespace
}  // namespace opregistry::kernels
