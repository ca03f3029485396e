// The steps of both passes, the same on either device. Channels go last, so that a sample reads
// whole vectors, and the batch's pixels become the rows of one matrix product for each group.
#include "kernels/deformable_conv/columns.h"
#include "kernels/matmul/matmul.h"
#include "kernels/relayout/relayout.h"

namespace opregistry::kernels {
namespace {

// The columns are made a chunk at a time: one that the CPU's last cache holds, or that fills a GPU.
constexpr int64_t chunk_elements(Device device) {
  return device == Device::CPU ? 1 << 22 : 1 << 26;
}

Matrices transposed(const Matrices& m) {
  return {m.data, m.batch_stride, m.column_stride, m.row_stride};
}

template <class Where>
class Driver {
 public:
  Driver(const Where& where, const DeformableCall& call)
      : where_(where),
        in_(call.in),
        dtype_(in_.image.dtype()),
        // A GPU multiplies half types as they are, and sums in float32.
        work_(Where::kDevice == Device::CPU ? wide_dtype(dtype_) : dtype_),
        batch_(in_.image.size(0)),
        filters_(in_.weight.size(0)),
        groups_(call.rule.groups),
        c_{call.rule,
           int(in_.image.size(2)),
           int(in_.image.size(3)),
           int(in_.image.size(1)),
           int(in_.weight.size(2)),
           int(in_.weight.size(3)),
           int(in_.offset.size(2)),
           int(in_.offset.size(3)),
           0,
           0,
           dtype_,
           in_.offset.raw(),
           in_.mask.raw(),
           work_,
           nullptr,
           nullptr},
        rows_(batch_ * c_.out_pixels()),
        depth_(c_.row_size() / groups_) {}

  void forward(void* out) {
    if (batch_ == 0) return;
    c_.image = image();
    const Matrices weight = by_filter(filters());
    void* pixels = scratch(work_, rows_ * filters_);
    for_each_chunk([&](const Matrices& columns) {
      fill_columns(where_, c_);
      multiply(where_, {work_, groups_, c_.rows, filters_ / groups_, depth_, columns,
                        transposed(weight), by_pixel(pixels), false});
    });
    transpose(where_,
              {work_, pixels, dtype_, out, batch_, c_.out_pixels(), filters_, in_.bias.raw()});
  }

  void backward(const void* out_grad, const DeformableGradients& wanted) {
    if (wanted.bias) {
      sum_channels(where_, {dtype_, out_grad, wanted.bias, batch_, filters_, c_.out_pixels()});
    }
    if (batch_ == 0) {
      if (wanted.weight) fill_zeros(where_, wanted.weight, in_.weight.count() * size_of(dtype_));
      return;
    }
    const DType wide = wide_dtype(dtype_);
    const bool spreads = wanted.image || wanted.offset || wanted.mask;
    c_.offset_grad = wanted.offset;
    c_.mask_grad = wanted.mask;
    c_.refill = wanted.weight;
    if (c_.needs_values()) c_.image = image();
    if (wanted.image) {
      c_.image_grad = scratch(wide, in_.image.count());
      fill_zeros(where_, c_.image_grad, in_.image.count() * size_of(wide));
    }
    const void* pixels = channels_last(out_grad, batch_, filters_, c_.out_pixels());
    const Matrices weight = by_filter(spreads ? filters() : nullptr);
    void* weight_grad = wanted.weight ? scratch(work_, in_.weight.count()) : nullptr;
    for_each_chunk([&](const Matrices& columns) {
      if (spreads) {
        multiply(where_, {work_, groups_, c_.rows, depth_, filters_ / groups_, by_pixel(pixels),
                          weight, columns, false});
        spread_columns(where_, c_);
      }
      if (!weight_grad) return;
      if (!spreads) fill_columns(where_, c_);
      multiply(where_,
               {work_, groups_, filters_ / groups_, depth_, c_.rows, transposed(by_pixel(pixels)),
                columns, by_filter(weight_grad), c_.first_row > 0});
    });
    if (weight_grad) {
      transpose(where_, {work_, weight_grad, dtype_, wanted.weight, filters_, c_.taps(),
                         c_.group_channels()});
    }
    if (wanted.image) {
      transpose(where_, {wide, c_.image_grad, dtype_, wanted.image, batch_, plane(), c_.channels});
    }
  }

 private:
  int64_t plane() const { return int64_t{c_.height} * c_.width; }

  void* scratch(DType dtype, int64_t count) const {
    return where_.template scratch<char>(element_count(Shape{count, int64_t(size_of(dtype))}));
  }

  const void* channels_last(const void* data, int64_t batch, int64_t channels,
                            int64_t pixels) const {
    void* turned = scratch(work_, batch * channels * pixels);
    transpose(where_, {dtype_, data, work_, turned, batch, channels, pixels});
    return turned;
  }

  const void* image() const { return channels_last(in_.image.raw(), batch_, c_.channels, plane()); }

  const void* filters() const {
    return channels_last(in_.weight.raw(), filters_, c_.group_channels(), c_.taps());
  }

  // For each group: its filters by their taps and channels.
  Matrices by_filter(const void* data) const {
    return {data, filters_ / groups_ * depth_, depth_, 1};
  }

  // For each group: the chunk's pixels by the group's filters.
  Matrices by_pixel(const void* data) const {
    return {static_cast<const char*>(data) + c_.first_row * filters_ * size_of(work_),
            filters_ / groups_, filters_, 1};
  }

  template <class Body>
  void for_each_chunk(Body body) {
    const int64_t most = std::max<int64_t>(chunk_elements(Where::kDevice) / c_.row_size(), 64);
    const int64_t chunks = (rows_ - 1) / most + 1, rows = (rows_ - 1) / chunks + 1;
    c_.matrix = scratch(work_, rows * c_.row_size());
    for (c_.first_row = 0; c_.first_row < rows_; c_.first_row += rows) {
      c_.rows = std::min(rows, rows_ - c_.first_row);
      body(Matrices{c_.matrix, depth_, c_.row_size(), 1});
    }
  }

  const Where& where_;
  const DeformableOperands<Tensor>& in_;
  const DType dtype_, work_;
  const int64_t batch_, filters_, groups_;
  Columns c_;
  const int64_t rows_, depth_;
};

}  // namespace

void deformable_conv(const Cpu& cpu, const DeformableCall& call, void* out) {
  Driver(cpu, call).forward(out);
}

void deformable_conv_backward(const Cpu& cpu, const DeformableCall& call, const void* out_grad,
                              const DeformableGradients& gradients) {
  Driver(cpu, call).backward(out_grad, gradients);
}

#if OPREGISTRY_WITH_CUDA
void deformable_conv(const Cuda& cuda, const DeformableCall& call, void* out) {
  Driver(cuda, call).forward(out);
}

void deformable_conv_backward(const Cuda& cuda, const DeformableCall& call, const void* out_grad,
                              const DeformableGradients& gradients) {
  Driver(cuda, call).backward(out_grad, gradients);
}
#endif

}  // namespace opregistry::kernels
