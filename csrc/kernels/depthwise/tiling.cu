#include <array>
#include <map>

#include "kernels/depthwise/tiling.cuh"

namespace opregistry::kernels {
namespace {

constexpr int kMostWarps = 8, kLeastTeam = kLineBytes / kCopyBytes;

int device_attribute(cudaDeviceAttr attribute) {
  int device = 0, value = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}

// The least size from `bytes` up that is congruent to `like`, modulo a power of two.
int congruent(int bytes, int like, int modulus) { return bytes + ((like - bytes) & (modulus - 1)); }

class Planner {
 public:
  Planner(const Depthwise& p, Pass pass, const void* kernel)
      : p_(p),
        pass_(pass),
        kernel_(kernel),
        forward_(pass == Pass::Forward),
        side_(p.rows.kernel),
        stride_(p.rows.stride),
        element_(size_of(p.dtype)),
        in_strips_(element_ == 2),
        height_(forward_ ? p.rows.out : p.rows.in),
        width_(forward_ ? p.columns.out : p.columns.in),
        strip_(forward_ ? kStripWidth / stride_ : kStripWidth) {}

  Tiling plan() {
    cudaFuncSetAttribute(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
    if (p_.channels_last()) choose_strips_of_pixels();
    else if (in_strips_) choose_strips();
    else choose_columns(1);
    cut_up();
    if (!in_strips_ && t_.runs.of == Runs::Of::Rows && t_.channels * kLeastTeam > t_.threads) {
      choose_columns(kLeastTeam);
      cut_up();
    }
    form_teams();
    return t_;
  }

 private:
  int resident_blocks(int threads, int shared_bytes) const {
    int blocks = 1;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel_, threads, shared_bytes);
    return std::max(blocks, 1);
  }

  // Favours busy lanes, and blocks of about four warps that leave no registers over.
  void choose_columns(int least_per_channel) {
    double best = 0;
    for (int warps = 2; warps <= kMostWarps; ++warps) {
      const int threads = warps * kWarp, tiles = ceil_div(width_, threads);
      const int columns = ceil_div(width_, tiles);
      const int channels =
          tiles > 1 ? 1 : std::min(threads / std::max(columns, least_per_channel), p_.channels);
      const double busy =
          double(p_.channels) * width_ / (ceil_div(p_.channels, channels) * tiles * threads);
      const int resident = std::min(resident_blocks(threads, 0) * warps, kEnoughWarps);
      const double score = busy * std::sqrt(resident) * (1 - 0.03 * std::abs(warps - 4)) /
                           (tiles > 1 ? 1 + 12.0 / columns : 1);
      if (score <= best) continue;
      best = score;
      t_.threads = threads, t_.channels = channels, t_.columns = columns;
    }
    t_.threads_per_channel = Divisor(t_.columns);
  }

  // Gives a channel the fewest warps that its strips nearly fill.
  void choose_strips() {
    const int all = ceil_div(width_, strip_);
    const int most_warps = std::clamp(2 * ceil_div(all, kStripsPerWarp), 4, kMostWarps);
    const int strips = ceil_div(all, ceil_div(all, most_warps * kStripsPerWarp));
    double best = 0;
    for (int warps = ceil_div(strips, kStripsPerWarp); warps <= most_warps; ++warps) {
      const int64_t rounds = ceil_div(p_.batch, strips < all ? 1 : warps * kStripsPerWarp / strips);
      const double score = 1.0 / rounds / warps / (1 + 0.06 * warps);
      if (score <= best) continue;
      best = score;
      const int channels = strips < all ? 1 : std::min(most_warps / warps, p_.channels);
      set_strips(strips, rounds, warps, channels);
      t_.threads = channels * warps * kWarp;
    }
  }

  // A warp has two channels, and a block enough of them to fill the memory's smallest unit.
  void choose_strips_of_pixels() {
    const int all = ceil_div(width_, strip_);
    double best = 0;
    for (int strips = 1; strips <= std::min(all, kStripsPerWarp); ++strips) {
      const int64_t rounds = ceil_div(p_.batch, kStripsPerWarp / strips);
      const double overlap = strips < all ? (side_ - 1.0) / (2 * kStripWidth * strips) : 0;
      const double score = 1.0 / rounds / ceil_div(all, strips) / (1 + overlap);
      if (score <= best) continue;
      best = score;
      set_strips(strips, rounds, 1, std::min(2 * kMostWarps, p_.channels));
    }
    t_.threads = t_.channels / 2 * kWarp;
  }

  void set_strips(int per_row, int64_t rounds, int warps, int channels) {
    t_.strips_per_row = Divisor(per_row), t_.columns = per_row * strip_;
    t_.chunk_images = ceil_div(p_.batch, rounds);
    t_.threads_per_channel = Divisor(warps * kWarp), t_.channels = channels;
  }

  // A block waits for its own copies, so several must be resident. They share out the memory.
  void cut_up() {
    t_.channel_groups = Divisor(ceil_div(p_.channels, t_.channels));
    t_.column_tiles = Divisor(ceil_div(width_, t_.columns));
    const int blocks = std::min(kEnoughWarps * kWarp / t_.threads, resident_blocks(t_.threads, 0));
    constexpr int kReservedBytes = 1024;
    const int most_bytes = std::min(
        device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / blocks - kReservedBytes,
        device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
    t_.rows = height_;
    choose_chunks(most_bytes);
    choose_shares(resident_blocks(t_.threads, t_.shared_bytes));
    if (t_.rows < height_) choose_chunks(most_bytes);
  }

  void choose_chunks(int most_bytes) {
    const Range band = t_.rows < height_ ? Range{t_.rows, 2 * t_.rows} : Range{0, height_};
    const int all = steps_for(pass_, side_, stride_, p_.rows.pad, band).size();
    if (!in_strips_) t_.chunk_images = 1;
    for (int most = std::min(all, 128); most > 0; most = t_.chunk_steps - 1) {
      t_.chunk_steps = ceil_div(all, ceil_div(all, most));
      t_.runs.of = t_.columns < width_                           ? Runs::Of::Columns
                   : t_.chunk_steps == all && t_.rows == height_ ? Runs::Of::Planes
                                                                 : Runs::Of::Rows;
      if (lay_out() <= most_bytes) break;
    }
    // A column's thread takes small maps one after the other.
    if (in_strips_ || t_.runs.of != Runs::Of::Planes) return;
    t_.chunk_images = std::min<int64_t>(p_.batch, 4);
    while (lay_out() > most_bytes && t_.chunk_images > 1) --t_.chunk_images;
  }

  // Returns the bytes that a chunk takes.
  int lay_out() {
    const int rows = t_.chunk_steps * stride_;
    bytes_ = 0;
    if (forward_) {
      t_.x = add_box(p_.rows.in, p_.columns.in, rows, (t_.columns - 1) * stride_ + side_,
                     t_.columns * stride_);
    } else {
      t_.x = add_box(p_.rows.in, p_.columns.in, rows, t_.columns, t_.columns);
      t_.dy = add_box(p_.rows.out, p_.columns.out, t_.chunk_steps,
                      (t_.columns + side_ - 2) / stride_ + 1, ceil_div(t_.columns, stride_));
    }
    t_.out = add_box(height_, width_, forward_ ? t_.chunk_steps : rows, t_.columns, t_.columns);
    const int for_sums = forward_ ? 0 : (p_.taps() + 1) * t_.threads * sizeof(float);
    t_.shared_bytes = std::max(bytes_, for_sums);
    return bytes_;
  }

  // A warp's lanes go on to the next channel or image after `span` columns. The pitch is chosen so
  // that they go on in the next bank.
  Box add_box(int height, int width, int rows, int columns, int span) {
    rows = std::min(rows, height), columns = std::min(columns, width);
    Box box = p_.channels_last() ? box_of_pixels(height, width, rows, columns, span)
                                 : box_of_planes(height, width, rows, columns, span);
    // Walkers may read this far outside.
    const int pixel = p_.channels_last() ? kCopyBytes : element_;
    box.offset = bytes_ + 8 * pixel;
    const int size = p_.channels_last() ? t_.channels / kChannelsPerCopy * box.channel_pitch
                                        : t_.chunk_images * box.image_pitch;
    bytes_ = round_up(box.offset + size + 32 * pixel, kCopyBytes);
    return box;
  }

  Box box_of_pixels(int height, int width, int rows, int columns, int span) const {
    Box box = {};
    box.column_stride = p_.channels * element_;
    box.row_stride = width * box.column_stride;
    box.image_stride = height * box.row_stride;
    box.columns = Divisor(columns);
    box.row_pitch = columns * kCopyBytes;
    box.image_pitch = congruent(rows * box.row_pitch, span * kCopyBytes, kLineBytes);
    box.channel_pitch = congruent(t_.chunk_images * box.image_pitch, kLineBytes / 2, kLineBytes);
    return box;
  }

  Box box_of_planes(int height, int width, int rows, int columns, int span) const {
    // A run may start anywhere in a copy, and must not share one with the next.
    const auto pitch_for = [&](int bytes, int stride, bool lanes_go_on) {
      const int pitch = congruent(bytes + kCopyBytes - element_, stride, kCopyBytes);
      const int to_bank = (span * element_ + kCopyBytes / 2 - pitch) & (kLineBytes - kCopyBytes);
      return pitch + (lanes_go_on ? to_bank : 0);
    };
    const bool by_row = t_.runs.of == Runs::Of::Columns;
    Box box = {};
    box.row_stride = width * element_;
    box.channel_stride = height * box.row_stride;
    box.image_stride = p_.channels * box.channel_stride;
    box.row_pitch = by_row ? pitch_for(columns * element_, box.row_stride, false) : box.row_stride;
    box.channel_pitch = t_.runs.of == Runs::Of::Planes
                            ? box.channel_stride
                            : pitch_for(rows * box.row_pitch, box.channel_stride, !in_strips_);
    box.image_pitch = pitch_for(t_.channels * box.channel_pitch, box.image_stride, in_strips_);
    box.tensor_bytes = p_.batch * box.image_stride;
    box.turn_stride = by_row ? box.row_stride : box.image_stride;
    box.turn_pitch = by_row ? box.row_pitch : box.image_pitch;
    return box;
  }

  // Long walks pay for their start and their sums, but must leave work for every multiprocessor.
  void choose_shares(int resident) {
    const int processors = multiprocessor_count(), overlap = ceil_div(side_, stride_) - 1;
    const int64_t tiles = t_.channel_groups.value() * t_.column_tiles.value();
    const int64_t rounds = ceil_div(p_.batch, t_.chunk_images);
    // The cost of a block's start and end, in steps. For floats it grows with the filter.
    const double fixed_steps = (forward_ ? 1 : 2) * (in_strips_ ? 6 : 2 + 2 * side_);
    const int in_turn = in_strips_ ? 1 : t_.chunk_images;
    double best = INFINITY;
    for (int cuts = 1; cuts == 1 || height_ / cuts >= 4; cuts += (cuts + 1) / 2) {
      const int rows = ceil_div(height_, cuts), bands = ceil_div(height_, rows);
      const double steps =
          (forward_ ? rows : double(rows) / stride_) + (bands > 1 ? overlap : 0) + 1;
      for (int64_t own = 1; own <= std::min<int64_t>(rounds, 1 << 16); own += (own + 15) / 16) {
        const int64_t blocks = tiles * bands * ceil_div(rounds, own),
                      each = ceil_div(blocks, processors);
        // A last wave that is far from full cannot hide its latency, and blocks drift apart.
        const double last = each % resident ? std::max<double>(each % resident, 0.7 * resident) : 0;
        const double in_series = each - each % resident + last + 0.5 * resident;
        const double time = in_series * (own * in_turn * steps + fixed_steps);
        if (time >= best || blocks > INT32_MAX) continue;
        best = time;
        t_.rows = rows, t_.bands = Divisor(bands), t_.images = own * t_.chunk_images;
        t_.blocks = blocks;
      }
    }
  }

  void form_teams() {
    if (p_.channels_last()) {
      t_.runs.teams_per_turn = Divisor(t_.channels / kChannelsPerCopy);
      return;
    }
    const int per_turn = t_.runs.of == Runs::Of::Rows ? t_.channels : 1;
    const int teams = t_.threads / kLeastTeam / per_turn;
    const int turns = t_.runs.of == Runs::Of::Columns ? teams : t_.chunk_images;
    t_.runs.turns_at_once = ceil_div(turns, ceil_div(turns, teams));
    t_.runs.teams_per_turn = Divisor(per_turn);
    t_.runs.threads_per_team = Divisor(teams / t_.runs.turns_at_once * kLeastTeam);
  }

  // On a multiprocessor. More would leave each too little shared memory.
  static constexpr int kEnoughWarps = 24;
  static constexpr int kChannelsPerCopy = Pack<Half>::kSize;

  const Depthwise& p_;
  const Pass pass_;
  const void* const kernel_;
  const bool forward_;
  const int side_, stride_, element_;
  const bool in_strips_;
  // Of the tensor that is written.
  const int height_, width_, strip_;
  int bytes_ = 0;
  Tiling t_ = {};
};

}  // namespace

Tiling tiling_for(const Depthwise& p, Pass pass, const void* kernel) {
  using Key = std::array<int64_t, 8>;
  thread_local std::map<Key, Tiling> known;
  int device = 0;
  cudaGetDevice(&device);
  const Key key = {reinterpret_cast<intptr_t>(kernel),
                   device,
                   p.batch,
                   p.channels,
                   p.rows.in,
                   p.columns.in,
                   p.rows.pad,
                   p.columns.pad};
  if (known.size() >= 1024) known.clear();
  auto found = known.find(key);
  if (found == known.end()) found = known.emplace(key, Planner(p, pass, kernel).plan()).first;
  return found->second;
}

}  // namespace opregistry::kernels
