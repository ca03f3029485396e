// Copies a band of an image into a small buffer: widened, padded with zeros, and with its columns
// dealt out by the stride, so that every tap reads whole vectors with no test of bounds.
#pragma once

#include "kernels/common/shuffle.h"
#include "kernels/depthwise/correlate.h"
#include "kernels/depthwise/phase.h"

namespace opregistry::kernels {
namespace {

class PaddedRows {
 public:
  // Output c reads the columns from c * stride + first to c * stride + last.
  PaddedRows(int height, int width, int stride, int first, int last, int outputs, int lanes)
      : height_(height),
        width_(width),
        stride_(stride),
        phases_(std::min(stride, std::max(width + 1, 2))),
        left_(std::max(-floor_div(first, stride), 0)),
        phase_pitch_(round_up(left_ + std::max(round_up(ceil_div(width, stride), lanes),
                                               round_up(outputs, lanes) + floor_div(last, stride)),
                              lanes)) {}

  int64_t pitch() const { return int64_t{phases_} * phase_pitch_; }

  // Where output 0 finds a column. Phases past the image's width share one that stays zero.
  int offset(int column) const {
    const int index = floor_div(column, stride_);
    return std::min(column - index * stride_, phases_ - 1) * phase_pitch_ + left_ + index;
  }

  // The padding must be zero already, and stays so.
  template <class T>
  void fill(Wide<T>* to, const T* image, int first_row, int rows) const {
    constexpr int kCount = kLanes<T>;
    const int width = width_, phase_pitch = phase_pitch_, stride = stride_;
    const int64_t row_pitch = pitch();
    for (int row = first_row, left = left_; row < first_row + rows; ++row, to += row_pitch) {
      const T* from = image + int64_t{row} * width;
      if (row < 0 || row >= height_) {
        for (int64_t at = 0; at < row_pitch; at += kCount) store(to + at, Vec<T>{});
      } else if (stride == 1) {
        for_each_vector<T>(0, width, [=](int64_t at, auto lanes) {
          store(to + left + at, load(from + at, lanes));
        });
      } else if (stride == 2) {
        for (int at = 0; at < width; at += 2 * kCount) {
          const Vec<T> a = load(from + at, width - at);
          const Vec<T> b =
              at + kCount < width ? load(from + at + kCount, width - at - kCount) : Vec<T>{};
          store(to + left + at / 2, pick_lanes(a, b, [](size_t i) { return 2 * i; }));
          store(to + left + phase_pitch + at / 2,
                pick_lanes(a, b, [](size_t i) { return 2 * i + 1; }));
        }
      } else {
        for (int at = 0, index = left, phase = 0; at < width; ++at) {
          to[int64_t{phase} * phase_pitch + index] = from[at];
          if (++phase == stride) phase = 0, ++index;
        }
      }
    }
  }

 private:
  int height_, width_, stride_, phases_, left_, phase_pitch_;
};

// A zeroed slice of scratch for each worker, on cache lines of its own.
template <class Item>
class Workspace {
 public:
  Workspace(const Cpu& cpu, int workers, int64_t size)
      : size_(round_up(size, kLine / sizeof(Item))) {
    char* bytes = cpu.scratch<char>(workers * size_ * sizeof(Item) + kLine);
    data_ = reinterpret_cast<Item*>(bytes + -reinterpret_cast<uintptr_t>(bytes) % kLine);
  }

  Item* zeroed(int worker) const {
    return static_cast<Item*>(std::memset(data_ + worker * size_, 0, size_ * sizeof(Item)));
  }

 private:
  static constexpr int64_t kLine = 64;
  int64_t size_;
  Item* data_;
};

}  // namespace
}  // namespace opregistry::kernels
