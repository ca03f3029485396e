// Cuts a convolution into blocks for the tuned kernels of channels first.
#include <array>
#include <map>

#include "kernels/depthwise/stream.cuh"

namespace opregistry::kernels {
namespace {

// What a block may have without asking the driver for more.
constexpr int kMostSharedBytes = 48 << 10;
// Large stages cost occupancy, which matters less than the work of starting each.
constexpr int kStageBytesPerThread = 192;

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

  Tiling plan(const void* kernel) {
    choose_threads();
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

  // Favours full warps. A map that is wider than a block is cut into tiles of one channel.
  void choose_threads() {
    t_.columns = ceil_div(width_, ceil_div(width_, kStreamThreads));
    const int most = t_.columns < width_ ? 1 : std::min(p_.channels, kStreamThreads / width_);
    double best = 0;
    for (int channels = 1; channels <= most; ++channels) {
      const int threads = round_up(channels * t_.columns, kWarp);
      const double score = 1.0 / ceil_div(p_.channels, channels) / (threads + 8);
      if (score > best) best = score, t_.channels = channels, t_.threads = threads;
    }
    t_.lanes = Divisor(t_.columns);
    t_.channel_groups = Divisor(ceil_div(p_.channels, t_.channels));
    t_.column_tiles = Divisor(ceil_div(width_, t_.columns));
  }

  void choose_steps() {
    const int per_step = element_ * (forward_ ? stride_ * stride_ : 1 + stride_);
    const int all = forward_ ? (p_.rows.in - 1 + p_.rows.pad) / stride_ + 1 - p_.rows.pad / stride_
                             : p_.rows.out;
    for (int most = kStageBytesPerThread / per_step;; --most) {
      t_.steps = ceil_div(all, ceil_div(all, most));
      lay_out_stage();
      if (t_.shared_bytes <= kMostSharedBytes || most == 1) return;
    }
  }

  void lay_out_stage() {
    t_.stage_size = 0;
    const int read = source_columns(t_.columns);
    if (forward_) {
      t_.x = add_box(p_.rows.in, p_.columns.in, t_.steps * stride_, read);
    } else {
      t_.dy = add_box(p_.rows.out, p_.columns.out, t_.steps, read);
      t_.x = add_box(p_.rows.in, p_.columns.in, (t_.steps - 1) * stride_ + side_, t_.columns);
    }
    const int for_sums = forward_ ? 0 : (side_ + 1) * t_.threads * sizeof(float);
    t_.shared_bytes = std::max(kStages * t_.stage_size * element_, for_sums);
  }

  Box add_box(int height, int width, int rows, int columns) {
    Box box = {};
    box.width = width, box.plane = height * width, box.image = p_.channels * box.plane;
    box.run = t_.columns < width_ ? Box::Run::Columns
              : rows < height     ? Box::Run::Rows
                                  : Box::Run::Planes;
    const bool by_row = box.run == Box::Run::Columns, whole = box.run == Box::Run::Planes;
    const int runs = by_row ? rows : whole ? 1 : t_.channels;
    const int length = by_row ? columns : whole ? t_.channels * box.plane : rows * width;
    // A run may start anywhere in a copy, and must not share one with the next.
    const int room = length + per_copy_ - 1;
    box.stride = by_row ? width : box.plane;
    box.pitch = whole ? box.stride : room + ((box.stride - room) & (per_copy_ - 1));
    box.copies_per_run = Divisor(ceil_div(room, per_copy_));
    box.channel_pitch = box.pitch, box.row_pitch = by_row ? box.pitch : width;
    // Taps that weigh nothing may read this far outside.
    constexpr int kMargin = 8;
    box.offset = t_.stage_size + kMargin;
    t_.stage_size = box.offset + round_up((runs - 1) * box.pitch + room, per_copy_) + kMargin;
    return box;
  }

  // Long walks pay for their start and their sums, but must leave work for every multiprocessor.
  void choose_shares(int resident) {
    const int processors = multiprocessor_count(), overlap = ceil_div(side_, stride_) - 1;
    const int64_t tiles = t_.channel_groups.value() * t_.column_tiles.value();
    const double fixed_steps = forward_ ? 8 : 16;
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
  if (found == known.end()) found = known.emplace(key, Planner(p, pass).plan(kernel)).first;
  Tiling t = found->second;
  t.x.end = static_cast<const char*>(p.x) + p.batch * t.x.image * size_of(p.dtype);
  t.dy.end = static_cast<const char*>(p.dy) + p.batch * t.dy.image * size_of(p.dtype);
  return t;
}

}  // namespace opregistry::kernels
