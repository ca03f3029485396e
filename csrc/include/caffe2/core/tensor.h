// caffe2::Tensor, in its old and new spellings.
#pragma once

#include <climits>
#include <type_traits>

#include "caffe2/core/context.h"
#include "opregistry/running_call.h"

namespace caffe2 {

class CUDAContext;

inline int canonical_axis_index_(int axis, int rank) {
  CAFFE_ENFORCE(axis >= -rank && axis < rank, "An axis is out of range.");
  return axis < 0 ? axis + rank : axis;
}

inline int64_t size_between_(int first, int last, at::IntArrayRef sizes) {
  CAFFE_ENFORCE(0 <= first && first <= last && last <= int(sizes.size()),
                "An axis is out of range.");
  return opregistry::element_count(opregistry::Shape(sizes.begin() + first, sizes.begin() + last));
}
inline int64_t size_to_dim_(int axis, at::IntArrayRef sizes) {
  return size_between_(0, axis, sizes);
}
inline int64_t size_from_dim_(int axis, at::IntArrayRef sizes) {
  return size_between_(axis, sizes.size(), sizes);
}

// One that the source declares has memory of its own, as it may be a member that outlives the call.
class TensorBase : public opregistry::Tensor {
 public:
  TensorBase() = default;
  TensorBase(opregistry::Tensor tensor, DeviceType device)
      : opregistry::Tensor(std::move(tensor)), device_(device) {}
  explicit TensorBase(DeviceType device) : device_(device) {}
  template <class Size = int64_t>
  TensorBase(const vector<Size>& sizes, DeviceType device) : device_(device) {
    Resize(sizes);
  }
  TensorBase(const TensorBase& other, DeviceType device) : device_(device) { CopyFrom(other); }

  using opregistry::Tensor::size;
  int64_t size() const { return present() ? count() : 0; }
  int64_t numel() const { return size(); }
  int ndim() const { return rank(); }
  int dim() const { return rank(); }
  int64_t dim(int axis) const { return size(axis); }
  const vector<int64_t>& sizes() const { return shape(); }
  const vector<int64_t>& dims() const { return shape(); }
  const void* raw_data() const { return raw(); }
  size_t itemsize() const { return meta().itemsize(); }
  size_t nbytes() const { return has_data() ? size() * itemsize() : 0; }
  TypeMeta meta() const { return opregistry::Tensor::dtype(); }
#ifdef OPREGISTRY_PLUGIN
  TypeMeta dtype() const { return meta(); }
#endif
  bool defined() const { return present() || device_; }
  explicit operator bool() const { return defined(); }
  DeviceType GetDeviceType() const {
    return device_ ? *device_ : opregistry::running_call().device;
  }
  string DebugString() const { return opregistry::text("a tensor of the shape ", shape()); }

  int dim32(int axis) const {
    CAFFE_ENFORCE_LE(size(axis), INT_MAX);
    return static_cast<int>(size(axis));
  }

  int canonical_axis_index(int axis) const { return canonical_axis_index_(axis, rank()); }
  int64_t size_to_dim(int axis) const { return size_to_dim_(axis, shape()); }
  int64_t size_from_dim(int axis) const { return size_from_dim_(axis, shape()); }
  int64_t size_between_dim(int first, int last) const {
    return size_between_(first + 1, last, shape());
  }

  template <class T>
  bool IsType() const {
    return meta().Match<T>();
  }

  template <class T>
  T* mutable_data() {
    return static_cast<T*>(raw_mutable_data(opregistry::dtype_of<T>()));
  }

  void* raw_mutable_data(TypeMeta type) {
    CAFFE_ENFORCE(present(), "A tensor was written before it was resized.");
    if (type != meta() && has_data()) detach();
    return allocate(type);
  }
  void* raw_mutable_data() { return raw_mutable_data(meta()); }

  template <class Size = int64_t>
  void Resize(const vector<Size>& sizes) {
    opregistry::Shape wanted(sizes.begin(), sizes.end());
    if (!present() || opregistry::element_count(wanted) != count()) detach();
    resize(std::move(wanted));
  }

  template <class... Each, class = std::enable_if_t<(std::is_arithmetic_v<Each> && ...)>>
  void Resize(Each... sizes) {
    Resize(vector<int64_t>{static_cast<int64_t>(sizes)...});
  }

  void ResizeLike(const TensorBase& other) { Resize(other.shape()); }

  template <class Size = int64_t>
  void Reshape(const vector<Size>& sizes) {
    CAFFE_ENFORCE_EQ(opregistry::element_count(opregistry::Shape(sizes.begin(), sizes.end())),
                     size());
    Resize(sizes);
  }

  // Changes the number of rows, and keeps those that stay.
  void ShrinkTo(int64_t rows) {
    const TensorBase before = *this;
    opregistry::Shape sizes = shape();
    sizes.at(0) = rows;
    *this = TensorBase(sizes, GetDeviceType());
    if (!before.has_data()) return;
    void* data = raw_mutable_data(before.meta());
    opregistry::copy_in_call(data, before.raw(), std::min(nbytes(), before.nbytes()),
                             GetDeviceType() == CPU);
  }
  void Shrink(int64_t rows) { ShrinkTo(rows); }
  template <class... Ignored>
  void Extend(int64_t rows, Ignored...) {
    ShrinkTo(size(0) + rows);
  }

  // The second argument was a context, or whether the copy might lag.
  template <class... Ignored>
  void CopyFrom(const TensorBase& other, Ignored...) {
    ResizeLike(other);
    if (!other.has_data()) return;
    opregistry::copy_in_call(raw_mutable_data(other.meta()), other.raw(), other.nbytes(),
                             GetDeviceType() == CPU);
  }

  TensorBase Clone() const { return {*this, GetDeviceType()}; }

  void ShareData(const TensorBase& other) {
    CAFFE_ENFORCE_EQ(size(), other.size(), "Resize a tensor before it shares data.");
    const opregistry::Shape sizes = shape();
    *this = other;
    resize(sizes);
    is_shared_ = true;
  }

  // These two are not in Caffe2.
  bool owns_memory() const { return memory_ != nullptr; }
  // The next run must not find memory that belonged to this one.
  void forget_shared_data() {
    if (is_shared_) detach();
  }

 private:
  // Before the next write allocates: memory that another tensor shows must stay as it is.
  void detach() {
    if (present() && !is_shared_ && memory_.use_count() <= 1) return;
    const opregistry::Shape sizes = shape();
    device_ = GetDeviceType();
    memory_ = std::make_shared<opregistry::LastingMemory>(*device_);
    opregistry::Tensor::operator=(opregistry::Tensor::temporary(*memory_));
    resize(sizes);
    is_shared_ = false;
  }

  std::optional<DeviceType> device_;
  std::shared_ptr<opregistry::LastingMemory> memory_;
  bool is_shared_ = false;
};

// Until mid-2018 the device was a template argument. `opregistry build` sees which a source uses.
#ifdef OPREGISTRY_CAFFE2_TENSOR_TEMPLATE
template <class Context>
class Tensor : public TensorBase {
 public:
  static constexpr DeviceType kDevice = std::is_same_v<Context, CPUContext> ? CPU : CUDA;

  Tensor() : TensorBase(kDevice) {}
  template <class Size>
  explicit Tensor(const vector<Size>& sizes) : TensorBase(sizes, kDevice) {}
  template <class T>
  Tensor(const vector<int64_t>& sizes, const vector<T>& values, Context* context) : Tensor(sizes) {
    CAFFE_ENFORCE_EQ(int64_t(values.size()), size());
    context->CopyFromCPU(values.size(), values.data(), mutable_data<T>());
  }
  // A copy had memory of its own.
  Tensor(const Tensor& other) : Tensor(other, nullptr) {}
  Tensor(const TensorBase& other, const void* /*context*/ = nullptr) : Tensor() {
    if (other.present()) CopyFrom(other);
  }
  Tensor& operator=(const Tensor& other) { return CopyFrom(other), *this; }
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

inline TensorBase empty(at::IntArrayRef sizes, at::TensorOptions options) {
  TensorBase tensor(sizes, options.place.value_or(CPU));
  tensor.raw_mutable_data(options.type);
  return tensor;
}

// A tensor that is already on that device keeps its contents, if its size allows.
inline void ReinitializeTensor(TensorBase* tensor, at::IntArrayRef sizes,
                               at::TensorOptions options) {
  const DeviceType device = options.place.value_or(opregistry::running_call().device);
  if (!tensor->present() || tensor->GetDeviceType() != device) *tensor = TensorBase(device);
  tensor->Resize(sizes);
  tensor->raw_mutable_data(options.type);
}

}  // namespace caffe2
