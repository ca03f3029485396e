// caffe2::Tensor, in its old and new spellings.
#pragma once

#include <climits>
#include <type_traits>

#include "caffe2/core/types.h"
#include "opregistry/tensor.h"

namespace caffe2 {

class Tensor : public opregistry::Tensor {
 public:
  Tensor() = default;
  explicit Tensor(opregistry::Tensor tensor) : opregistry::Tensor(std::move(tensor)) {}

  using opregistry::Tensor::size;
  int64_t size() const { return count(); }
  int64_t numel() const { return count(); }
  int ndim() const { return rank(); }
  int dim() const { return rank(); }
  int64_t dim(int axis) const { return size(axis); }
  const vector<int64_t>& sizes() const { return shape(); }
  const vector<int64_t>& dims() const { return shape(); }
  const void* raw_data() const { return raw(); }

  int dim32(int axis) const {
    CAFFE_ENFORCE_LE(size(axis), INT_MAX);
    return static_cast<int>(size(axis));
  }

  template <class T>
  bool IsType() const {
    return dtype() == opregistry::dtype_of<T>();
  }

  template <class T>
  T* mutable_data() {
    return allocate<T>();
  }

  template <class Size>
  void Resize(const vector<Size>& sizes) {
    resize({sizes.begin(), sizes.end()});
  }

  template <class... Sizes, class = std::enable_if_t<(std::is_integral_v<Sizes> && ...)>>
  void Resize(Sizes... sizes) {
    resize({static_cast<int64_t>(sizes)...});
  }

  void ResizeLike(const Tensor& other) { resize(other.shape()); }
};

}  // namespace caffe2
