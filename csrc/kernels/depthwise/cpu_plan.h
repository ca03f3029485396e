// Which elements meet in the CPU's loops, as tables that are made once for each call.
//
// The forward pass gathers y from x, and the backward pass gathers dx from dy, so both are
// described as results that read a source through taps. Padding is skipped, never copied in.
#pragma once

#include <vector>

#include "kernels/depthwise/definition.h"

namespace opregistry::kernels::depthwise {

// The filters' gradient walks x and dy as the forward pass walks x and y.
enum class Pass { Forward, DataGradient, FilterGradient };

// This many results, one behind the other, are summed in registers. Fewer would each wait for their
// own last product.
constexpr int kBlock = 8;

// How many elements ahead memory is fetched.
constexpr int64_t kNearestFetch = 512, kFarthestFetch = 16384;

// Results of one axis that meet the same taps. Result first_result + i * result_step reads the
// source at offset + i * source_step + t * spacing, through tap first_tap + t * tap_step.
struct Phase {
  int results, first_result, result_step;
  int sources, offset, source_step, spacing;
  int taps, first_tap, tap_step;
};

// In the gradient of x, results a stride apart make a phase. In any pass so do those a dilation
// apart, if there are enough, since they read the same elements.
std::vector<Phase> phases_of(const Depthwise::Axis& axis, Pass pass);

// A phase in blocks, with its taps in runs: either one run of them all, or a run for each.
struct Blocks : Phase {
  Blocks(const Phase& phase, int taps_per_run);

  int count, runs;
  // For each block and run, a bit for each element that it reads, set unless that is padding.
  std::vector<unsigned> present;
};

// At stride 2 a vector is as wide as in x, and its even and odd lanes take two neighbouring taps.
enum class Reading {
  Plain,
  Paired,    // y at stride 2: two lanes add up to one result
  Doubled,   // dx at stride 2: two lanes read one element of dy
  Gathered,  // any stride, lane by lane
};

Reading reading_of(const Depthwise::Axis& axis, Pass pass);

// How vectors cover a row when channels come first.
struct Columns {
  Columns(const Depthwise::Axis& axis, Pass pass, int lanes);

  // A load may reach a vector's length past either end of the row. `lanes` has a bit for each lane
  // that counts.
  struct Tap {
    int offset, number;
    unsigned lanes;
  };
  // Vectors away from the edges share their taps.
  struct Vector {
    int result, source, first_tap, end_tap;
  };

  // The column that a lane gathers, where `at` is a vector's source plus a tap's offset.
  int gathered(int at, int lane) const { return (at + lane * times) / over; }

  Reading reading;
  int results, sources, per_vector, times, over;
  std::vector<Vector> vectors;
  std::vector<Tap> taps;
};

// Whole rows of a plane, in elements, and what to fetch while they are worked on.
struct BandRows {
  int64_t first, count;
  int64_t ahead, pace;
};

// Some blocks of each phase, few enough to stay in the first-level cache.
struct Band {
  Range blocks;
  BandRows source, results;
};

// The two gradients have the same number of bands, which cover the same part of the plane.
std::vector<Band> bands_of(const Depthwise& p, Pass pass, const Columns& across);

// How rows read rows when channels come last. Offsets and steps count elements.
struct TapRows {
  TapRows(const Depthwise& p, Pass pass);

  struct Row {
    int64_t source;
    int first_tap, count;
  };

  std::vector<Row> of_result;
  int64_t source_width, result_width, source_size;
  int64_t lead;  // how far the fetching is ahead when the first row begins
  int64_t source_step = 0;
  int tap_step = 0, taps;
};

// Renumbers the taps of each row of a filter so that they go phase by phase, and returns the new
// number of each tap of `filters` filters.
std::vector<int> sort_taps(std::vector<Phase>& across, const Depthwise& p, int filters);

// Sums over a batch are taken in parts that depend on the shape alone, so the number of threads
// does not change them.
struct Parts {
  // Of `items` that each have that many pixels, where each part is cut into `tasks` tasks.
  Parts(const Depthwise& p, int64_t items, int64_t pixels, int64_t tasks);

  int64_t first_of(int64_t part) const {
    return items / count * part + std::min(part, items % count);
  }

  int64_t items, most_items, count;
};

// Calls body(image, its items) for items [begin, end), which are counted over all images.
template <class Body>
void for_each_image(int64_t begin, int64_t end, int per_image, Body body) {
  for (int64_t image = begin / per_image; begin < end; begin = ++image * per_image) {
    const int64_t first = image * per_image;
    body(image, Range{int(begin - first), int(std::min<int64_t>(end - first, per_image))});
  }
}

// The gradient of one tap by its definition, for a sum that the fast loops found to be NaN.
double plain_tap_gradient(const Depthwise& p, int filter, int tap);

}  // namespace opregistry::kernels::depthwise
