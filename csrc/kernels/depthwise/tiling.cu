// Cuts a convolution into blocks for the streaming kernels.
#include <array>
#include <cstdlib>
#include <map>

#include "kernels/depthwise/stream.cuh"

namespace opregistry::kernels {
namespace {

int knob(const char* name, int fallback) {
  const char* v = std::getenv(name);
  return v ? std::atoi(v) : fallback;
}

// What a block may have without asking the driver for more.
constexpr int kMostSharedBytes = 48 << 10;

struct Extent {
  int channels, rows, columns;
};

class Planner {
 public:
  Planner(const Depthwise& p, Pass pass)
      : p_(p),
        forward_(pass == Pass::Forward),
        side_(p.rows.kernel),
        stride_(p.rows.stride),
        element_(size_of(p.dtype)),
        per_copy_(kCopyBytes / element_),
        height_(forward_ ? p.rows.out : p.rows.in),
        width_(forward_ ? p.columns.out : p.columns.in) {}

  Tiling plan(const void* kernel, int most_threads) {
    choose_threads(std::min(most_threads, knob("DW_THREADS", 256)));
    choose_steps();
    int resident = 1;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, t_.threads, t_.shared_bytes);
    choose_shares(std::max(resident, 1));
    return t_;
  }

 private:
  // Of the source that is read with overlap: x going forward, and dy going backward.
  int source_columns(int columns) const {
    return forward_ ? (columns - 1) * stride_ + side_
                    : ceil_div(columns - 1, stride_) + ceil_div(side_, stride_);
  }

  // Favours full warps, long contiguous runs and little overlap between tiles.
  void choose_threads(int most) {
    double best = 0;
    for (int channels = 1; channels <= std::min(p_.channels, most); ++channels) {
      if (p_.channels_last() && channels % per_copy_ && channels < p_.channels) continue;
      const int fewest_tiles = ceil_div(width_, most / channels);
      for (int tiles = fewest_tiles; tiles <= std::min(fewest_tiles + 2, width_); ++tiles) {
        const int columns = ceil_div(width_, tiles), threads = round_up(channels * columns, kWarp);
        const double busy =
            double(p_.channels) * width_ /
            (double(ceil_div(p_.channels, channels)) * ceil_div(width_, columns) * threads);
        const double fresh = forward_ ? columns * stride_ : double(columns) / stride_;
        const double overlap = tiles > 1 ? source_columns(columns) / fresh - 1 : 0;
        const bool whole = p_.channels_last() ? channels == p_.channels : tiles == 1;
        const double run = whole ? 512 : element_ * (p_.channels_last() ? channels : columns);
        const double score = busy / (1 + 0.3 * overlap + knob("DW_RUN", 16) / run + 8.0 / threads);
        if (score <= best) continue;
        best = score;
        t_.channels = channels, t_.columns = columns, t_.threads = threads;
      }
    }
    t_.lanes = Divisor(p_.channels_last() ? t_.channels : t_.columns);
    t_.channel_groups = Divisor(ceil_div(p_.channels, t_.channels));
    t_.column_tiles = Divisor(ceil_div(width_, t_.columns));
  }

  void choose_steps() {
    const int per_step = element_ * (forward_ ? stride_ * stride_ : 1 + stride_);
    const int all = forward_ ? (p_.rows.in - 1 + p_.rows.pad) / stride_ + 1 - p_.rows.pad / stride_
                             : p_.rows.out;
    for (int most = knob("DW_BYTES", 96) / per_step;; --most) {
      t_.steps = ceil_div(all, ceil_div(all, most));
      lay_out_stage();
      if (t_.shared_bytes <= kMostSharedBytes || most == 1) return;
    }
  }

  void lay_out_stage() {
    t_.stage_size = 0;
    const Extent x = {p_.channels, p_.rows.in, p_.columns.in};
    if (forward_) {
      t_.x = add_box(p_.x, x, {t_.channels, t_.steps * stride_, source_columns(t_.columns)},
                     side_ / 2);
    } else {
      t_.dy = add_box(p_.dy, {p_.channels, p_.rows.out, p_.columns.out},
                      {t_.channels, t_.steps, source_columns(t_.columns)}, side_);
      t_.x = add_box(p_.x, x, {t_.channels, (t_.steps - 1) * stride_ + side_, t_.columns}, 0);
    }
    const int for_sums = forward_ ? 0 : (side_ + 1) * t_.threads * sizeof(float);
    t_.shared_bytes = std::max(kStages * t_.stage_size * element_, for_sums);
  }

  // `margin` columns on each side may be read, and weighed by zero.
  Box add_box(const void* data, Extent full, Extent box, int margin) {
    const auto in_memory_order = [&](Extent e) {
      return p_.channels_last() ? std::array{e.rows, e.columns, e.channels}
                                : std::array{e.channels, e.rows, e.columns};
    };
    const std::array<int, 3> sizes = in_memory_order(full);
    std::array<int, 3> counts = in_memory_order(box);
    for (int i = 0; i < 3; ++i) counts[i] = std::min(counts[i], sizes[i]);
    Box b = {};
    b.strides[0] = sizes[1] * sizes[2], b.strides[1] = sizes[2];
    b.joined = counts[2] < sizes[2] ? 0 : counts[1] < sizes[1] ? 1 : 2;
    const bool aligned =
        p_.channels_last() && p_.channels % per_copy_ == 0 && is_aligned<uint4>(data);
    // Runs must not share a copy's 16 bytes.
    const int slack = aligned ? 0 : per_copy_ - 1;
    const auto pitch = [&](int length, int stride) {
      return length + slack + ((stride - length - slack) & (per_copy_ - 1));
    };
    b.pitches[1] = b.joined >= 1 ? b.strides[1] : pitch(counts[2], b.strides[1]);
    const int slab = (counts[1] - 1) * b.pitches[1] + counts[2];
    b.pitches[0] = b.joined == 2 ? b.strides[0] : pitch(slab, b.strides[0]);
    const int span = (counts[0] - 1) * b.pitches[0] + slab;
    b.copies_per_run =
        Divisor(ceil_div(std::array{counts[2], slab, span}[b.joined] + slack, per_copy_));
    b.middle = Divisor(b.joined ? 1 : counts[1]);
    b.channel_pitch = p_.channels_last() ? 1 : b.pitches[0];
    b.row_pitch = b.pitches[p_.channels_last() ? 0 : 1];
    b.column_pitch = p_.channels_last() ? b.pitches[1] : 1;
    const int guard = round_up(margin * b.column_pitch, per_copy_);
    b.offset = t_.stage_size + guard;
    t_.stage_size = b.offset + round_up(span + slack, per_copy_) + guard;
    return b;
  }

  // Long walks pay for their start and their sums, but must leave work for every multiprocessor.
  void choose_shares(int resident) {
    const int processors = multiprocessor_count(), overlap = ceil_div(side_, stride_) - 1;
    const int64_t tiles = t_.channel_groups.value() * t_.column_tiles.value();
    const double fixed_steps = knob("DW_FIXED", forward_ ? 10 : 20);
    double best = INFINITY;
    for (int cuts = 1; cuts == 1 || height_ / cuts >= 4; cuts += (cuts + 1) / 2) {
      const int rows = ceil_div(height_, cuts), bands = ceil_div(height_, rows);
      const double steps =
          (forward_ ? rows : double(rows) / stride_) + (bands > 1 ? overlap : 0) + 1;
      for (int64_t images = 1; images <= std::min<int64_t>(p_.batch, 1 << 20);
           images += (images + 15) / 16) {
        const int64_t blocks = tiles * bands * ceil_div(p_.batch, images),
                      each = ceil_div(blocks, processors);
        // A last wave that is far from full cannot hide its latency.
        const double last = each % resident ? std::max<double>(each % resident, 0.7 * resident) : 0;
        const double time = (each - each % resident + last) * (images * steps + fixed_steps);
        if (time >= best || blocks > INT32_MAX) continue;
        best = time;
        t_.rows = rows, t_.bands = Divisor(bands), t_.images = images, t_.blocks = blocks;
      }
    }
  }

  const Depthwise& p_;
  const bool forward_;
  const int side_, stride_, element_, per_copy_, height_, width_;
  Tiling t_ = {};
};

}  // namespace

const Tiling& tiling_for(const Depthwise& p, Pass pass, const void* kernel, int most_threads) {
  using Key = std::array<int64_t, 10>;
  thread_local std::map<Key, Tiling> known;
  int device = 0;
  cudaGetDevice(&device);
  const int flags = p.channels_last() | is_aligned<uint4>(p.x) << 1 | is_aligned<uint4>(p.dy) << 2;
  const Key key = {reinterpret_cast<intptr_t>(kernel),
                   device,
                   flags,
                   p.batch,
                   p.channels,
                   p.rows.in,
                   p.columns.in,
                   p.rows.pad,
                   p.columns.pad,
                   knob("DW_EPOCH", 0)};
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() >= 1024) known.clear();
  return known[key] = Planner(p, pass).plan(kernel, most_threads);
}

}  // namespace opregistry::kernels
