// What the CPU works out once for all channels: each image's regions, and their taps.
#pragma once

#include <vector>

#include "kernels/regions/bins.h"

namespace opregistry::kernels {
namespace {

inline const char* describe_fault(int fault) {
  switch (fault) {
    case kBadImage: return "has a batch index outside the batch";
    case kBadCounts:
      return "has no image: the counts must not be negative, and must sum to the boxes";
    case kNotFinite: return "is not finite";
    case kInverted: return "has a negative size";
    default: return "is too far beyond the feature map's size for adaptive sampling";
  }
}

template <class Real>
class Plan {
 public:
  struct Tap {
    int pixel;  // its part of the pixel's index
    Real weight;
  };

  // A bin's taps: from the table if it is in there, and otherwise worked out.
  struct Taps {
    template <class Visit>
    OPREGISTRY_INLINE void for_each_tap(Visit visit) const {
      if (!rows) return bin.for_each_tap(visit);
      for (const Tap* y = table + rows[0]; y < table + rows[1]; ++y) {
        for (const Tap* x = table + columns[0]; x < table + columns[1]; ++x) {
          visit(y->pixel + x->pixel, y->weight * x->weight);
        }
      }
    }

    const Bin<Real>& bin;
    const Tap* table;
    const int64_t *rows, *columns;
  };

  explicit Plan(const RegionCall& call)
      : geometry(call), of_image(geometry.images), taps_of_image_(geometry.images) {
    const Geometry& g = geometry;
    const BoxReader<Real> read(g, call);
    const bool is_tabled =
        g.rule.method == RegionRule::Align && g.rule.boxes == RegionRule::Corners;
    if (is_tabled) starts_.push_back(0);
    for (int64_t index = 0; index < g.regions; ++index) {
      const Region<Real>& region = regions.emplace_back(read(index));
      OPREGISTRY_CHECK(!is_fault(region.image), "box ", index, " ", describe_fault(region.image));
      if (is_tabled) {
        add_axis(region, region.y, g.rule.height, g.height, g.width);
        add_axis(region, region.x, g.rule.width, g.width, 1);
      }
      if (region.image < 0) continue;
      of_image[region.image].push_back(index);
      taps_of_image_[region.image] +=
          g.bins() * taps_along(region.y, g.height) * taps_along(region.x, g.width);
    }
  }

  OPREGISTRY_INLINE Taps taps(int64_t index, const Bin<Real>& bin) const {
    if (starts_.empty()) return {bin, nullptr, nullptr, nullptr};
    const int64_t* rows = &starts_[index * (geometry.rule.height + geometry.rule.width)];
    return {bin, table_.data(), rows + bin.row, rows + geometry.rule.height + bin.column};
  }

  // Whether an image is read often enough to be worth copying to another layout.
  bool is_dense(int64_t image) const {
    return geometry.cells() == 1 && taps_of_image_[image] > geometry.pixels();
  }

  int64_t mean_taps() const {
    double mean = 0;
    for (double taps : taps_of_image_) mean += taps / geometry.images;
    return static_cast<int64_t>(std::min(mean, 1e12));
  }

  const Geometry geometry;
  std::vector<Region<Real>> regions;
  std::vector<std::vector<int64_t>> of_image;

 private:
  // An estimate, for one bin.
  double taps_along(const Span<Real>& span, int size) const {
    if (geometry.rule.method < RegionRule::Max) return span.samples + 1;
    return std::min<double>(span.bin + 1, size);
  }

  void add_axis(const Region<Real>& region, const Span<Real>& span, int bins, int size,
                int stride) {
    for (int bin = 0; bin < bins; ++bin) {
      if (region.image >= 0) {
        for (AxisTaps<Real> taps(span, bin, size); taps.next();) {
          table_.push_back({taps.pixel * stride, taps.weight});
        }
      }
      starts_.push_back(table_.size());
    }
  }

  std::vector<double> taps_of_image_;
  std::vector<Tap> table_;
  std::vector<int64_t> starts_;  // for each region, its rows of bins and then its columns
};

}  // namespace
}  // namespace opregistry::kernels
