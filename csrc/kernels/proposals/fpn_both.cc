#include "kernels/common/ports.h"
#include "kernels/nms/lists.h"
#include "kernels/nms/overlap.h"
#include "kernels/proposals/fpn.h"

namespace opregistry::kernels {
namespace {

// The levels' proposals, numbered as if they lay end to end.
struct Levels {
  struct Level {
    const float *rois, *scores;
    int64_t first, end;
  } each[kMostLevels];

  OPREGISTRY_INLINE const Level& of(int index) const {
    const Level* level = each;
    while (index >= level->end) ++level;
    return *level;
  }
};

OPREGISTRY_INLINE float area_of(const float* box, bool plus_one) {
  return (box[2] - box[0] + plus_one) * (box[3] - box[1] + plus_one);
}

// Counted from min_level. A box with no valid area is one past the last level.
OPREGISTRY_INLINE int level_of(const Pyramid& p, const float* box) {
  const float area = area_of(box, p.plus_one);
  if (!(area >= 0)) return p.max_level - p.min_level + 1;
  const float octaves = portable_log(std::sqrt(area) / p.canonical_scale + 1e-6f) / float(M_LN2);
  const double level = std::floor(p.canonical_level + octaves);
  return level > p.min_level ? int((level < p.max_level ? level : p.max_level) - p.min_level) : 0;
}

template <size_t kBytes>
struct alignas(kBytes) Piece {
  uint8_t bytes[kBytes];
};

template <size_t kBytes>
void permute_in_pieces(const ThisDevice& device, const RowPermutation p) {
  const int64_t pieces = p.row_bytes / kBytes;
  for_each(device, p.rows, pieces, [=] OPREGISTRY_BODY(int64_t row, int64_t i) {
    const int64_t source = p.indices[row];
    Piece<kBytes> piece;
    for (uint8_t& byte : piece.bytes) byte = 0xff;
    if (source >= 0 && source < p.rows)
      piece = static_cast<const Piece<kBytes>*>(p.from)[source * pieces + i];
    static_cast<Piece<kBytes>*>(p.to)[row * pieces + i] = piece;
  });
}

}  // namespace

void collect_rois(const ThisDevice& device, const Collection& p, Tensor& rois) {
  Levels levels = {};
  int64_t total = 0;
  for (size_t i = 0; i < p.rois.size(); ++i) {
    const int64_t first = std::exchange(total, total + p.scores[i].count());
    levels.each[i] = {p.rois[i].data<float>(), p.scores[i].data<float>(), first, total};
  }
  Arena arena(device);
  Lists<float> best = full_lists<float>(arena, 1, total, [=] OPREGISTRY_BODY(int, int i) {
    const Levels::Level& level = levels.of(i);
    return Candidate<float>{level.scores[i - level.first], i};
  });
  rank(arena, best, {p.limit});
  float* out = sized<float>(rois, {best.longest, 5});
  for_each(arena, best.longest, [=] OPREGISTRY_BODY(int64_t row) {
    const int index = best[0][row].index;
    const Levels::Level& level = levels.of(index);
    copy_row(level.rois + (index - level.first) * 5, 5, out + row * 5);
  });
}

void distribute_rois(const ThisDevice& device, const Pyramid& given, const Tensor& rois,
                     const std::vector<Tensor*>& levels, Tensor& restore) {
  Arena arena(device);
  const Pyramid pyramid = given;
  const int64_t rows = rois.size(0), columns = rois.size(1);
  const float* boxes = rois.data<float>() + columns - 4;
  int* level_of_row = arena.take<int>(rows);
  for_each(arena, rows, [=] OPREGISTRY_BODY(int64_t row) {
    level_of_row[row] = level_of(pyramid, boxes + row * columns);
  });
  const Lists<float> routed =
      select<float>(arena, levels.size() + 1, rows,
                    [=] OPREGISTRY_BODY(int level, int row, Candidate<float>& found) {
                      found = {0, row};
                      return level_of_row[row] == level;
                    });

  const std::vector<Span> spans = read_back(arena, routed.spans, routed.count);
  if (spans.back().size > 0) {
    const int row = read_back(arena, routed.items + spans.back().first, 1)[0].index;
    const std::vector<float> box = read_back(arena, boxes + row * columns, 4);
    throw Error(text("the roi ", box, " has the area ", area_of(box.data(), pyramid.plus_one)));
  }
  std::array<float*, kMostLevels> outputs = {};
  for (size_t i = 0; i < levels.size(); ++i)
    outputs[i] = sized<float>(*levels[i], {spans[i].size, 5});
  int32_t* places = sized<int32_t>(restore, {rows});
  for_each_candidate(arena, routed, [=] OPREGISTRY_BODY(int level, int position, int64_t place) {
    const int row = routed[level][position].index;
    const float* box = boxes + row * columns;
    float* roi = outputs[level] + position * int64_t{5};
    roi[0] = columns == 5 ? box[-1] : 0;
    copy_row(box, 4, roi + 1);
    places[row] = place;
  });
}

void permute_rows(const ThisDevice& device, const RowPermutation& p) {
  for (int64_t i = 0; kChecksData && i < p.rows; ++i) {
    OPREGISTRY_CHECK(p.indices[i] >= 0 && p.indices[i] < p.rows, "index ", p.indices[i],
                     " is outside the ", p.rows, " rows of X");
  }
  const uintptr_t alignment =
      reinterpret_cast<uintptr_t>(p.from) | reinterpret_cast<uintptr_t>(p.to) | p.row_bytes;
  if (alignment % 16 == 0) permute_in_pieces<16>(device, p);
  else if (alignment % 4 == 0) permute_in_pieces<4>(device, p);
  else permute_in_pieces<1>(device, p);
}

}  // namespace opregistry::kernels
