// caffe2::Tensor, in its old and new spellings.
#pragma once

#include <climits>
#include <type_traits>

#include "caffe2/core/context.h"
#include "opregistry/running_call.h"

namespace caffe2 {

class CUDAContext;

class TensorBase : public opregistry::Tensor {
 public:
  TensorBase() = default;
  explicit TensorBase(opregistry::Tensor tensor) : opregistry::Tensor(std::move(tensor)) {}
  explicit TensorBase(DeviceType device) : own_device_(device) {}
  TensorBase(const vector<int64_t>& sizes, DeviceType device) : own_device_(device) {
    Resize(sizes);
  }

  using opregistry::Tensor::size;
  int64_t size() const { return present() ? count() : 0; }
  int64_t numel() const { return size(); }
  int ndim() const { return rank(); }
  int dim() const { return rank(); }
  int64_t dim(int axis) const { return size(axis); }
  const vector<int64_t>& sizes() const { return shape(); }
  const vector<int64_t>& dims() const { return shape(); }
  const void* raw_data() const { return raw(); }
  size_t itemsize() const { return opregistry::size_of(dtype()); }
  size_t nbytes() const { return size() * itemsize(); }
  TypeMeta meta() const { return dtype(); }
  DeviceType GetDeviceType() const {
    return own_device_.value_or(opregistry::running_call().device);
  }

  int dim32(int axis) const {
    CAFFE_ENFORCE_LE(size(axis), INT_MAX);
    return static_cast<int>(size(axis));
  }

  int canonical_axis_index(int axis) const { return size(axis), axis < 0 ? axis + rank() : axis; }
  int64_t size_to_dim(int axis) const { return size_between(0, axis); }
  int64_t size_from_dim(int axis) const { return size_between(axis, rank()); }

  template <class T>
  bool IsType() const {
    return dtype() == opregistry::dtype_of<T>();
  }

  template <class T>
  T* mutable_data() {
    return static_cast<T*>(raw_mutable_data(opregistry::dtype_of<T>()));
  }

  void* raw_mutable_data(TypeMeta type) {
    CAFFE_ENFORCE(present(), "A tensor was written before it was resized.");
    return allocate(type);
  }

  template <class Size>
  void Resize(const vector<Size>& sizes) {
    if (!present()) opregistry::Tensor::operator=(opregistry::temporary_on(GetDeviceType()));
    resize({sizes.begin(), sizes.end()});
  }

  template <class... Each, class = std::enable_if_t<(std::is_integral_v<Each> && ...)>>
  void Resize(Each... sizes) {
    Resize(vector<int64_t>{static_cast<int64_t>(sizes)...});
  }

  void ResizeLike(const TensorBase& other) { Resize(other.shape()); }

  template <class Size>
  void Reshape(const vector<Size>& sizes) {
    CAFFE_ENFORCE_EQ(opregistry::element_count(opregistry::Shape(sizes.begin(), sizes.end())),
                     size());
    Resize(sizes);
  }

  // The second argument was a context, or whether the copy might lag.
  template <class... Ignored>
  void CopyFrom(const TensorBase& other, Ignored...) {
    ResizeLike(other);
    opregistry::copy_in_call(raw_mutable_data(other.dtype()), other.raw(), other.nbytes(),
                             GetDeviceType() == CPU);
  }

 private:
  int64_t size_between(int first, int last) const {
    CAFFE_ENFORCE(0 <= first && first <= last && last <= rank(), "An axis is out of range.");
    return opregistry::element_count(
        opregistry::Shape(shape().begin() + first, shape().begin() + last));
  }

  std::optional<DeviceType> own_device_;
};

// Until mid-2018 the device was a template argument. `opregistry build` sees which a source uses.
#ifdef OPREGISTRY_CAFFE2_TENSOR_TEMPLATE
template <class Context>
class Tensor : public TensorBase {
 public:
  Tensor() : TensorBase(std::is_same_v<Context, CPUContext> ? CPU : CUDA) {}
  explicit Tensor(const vector<int64_t>& sizes) : Tensor() { Resize(sizes); }
};
template <class Context>
using TensorOn = Tensor<Context>;
#else
using Tensor = TensorBase;
template <class Context>
using TensorOn = TensorBase;
#endif

using TensorCPU = TensorOn<CPUContext>;
using TensorCUDA = TensorOn<CUDAContext>;

inline void ReinitializeTensor(TensorBase* tensor, at::IntArrayRef sizes,
                               at::TensorOptions options) {
  *tensor = TensorBase(sizes, options.place.value_or(opregistry::running_call().device));
  tensor->raw_mutable_data(options.type);
}

}  // namespace caffe2
