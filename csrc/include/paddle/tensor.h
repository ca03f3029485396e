// paddle::Tensor, the handle that custom operators work with.
#pragma once

#include <memory>

#include "opregistry/launch.h"
#include "opregistry/running_call.h"
#include "paddle/phi/core/dense_tensor.h"

namespace paddle {

using phi::bfloat16;
using phi::DataType;
using phi::float16;

enum class PlaceType { kUNK = -1, kCPU, kGPU };

struct Place {
  Place(PlaceType type) : type(type) {}
  opregistry::Device device() const {
    return type == PlaceType::kCPU ? opregistry::Device::CPU : opregistry::Device::CUDA;
  }
  int GetDeviceId() const { return std::max(opregistry::running_call().device_index, 0); }
  friend bool operator==(Place a, Place b) { return a.type == b.type; }
  friend bool operator!=(Place a, Place b) { return a.type != b.type; }

  PlaceType type;
};

struct CPUPlace : Place {
  CPUPlace() : Place(PlaceType::kCPU) {}
};
struct GPUPlace : Place {
  explicit GPUPlace(int /*index*/ = 0) : Place(PlaceType::kGPU) {}
};
using DefaultGPUPlace = GPUPlace;

class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Place place, const std::vector<int64_t>& shape = {})
      : Tensor(opregistry::temporary_on(place.device()), place) {
    reshape(shape);
  }
  Tensor(opregistry::Tensor tensor, Place place)
      : tensor_(std::make_shared<opregistry::Tensor>(std::move(tensor))), place_(place) {}

  std::vector<int64_t> shape() const { return core().shape(); }
  phi::DDim dims() const { return phi::DDim(shape()); }
  int64_t numel() const { return core().count(); }
  int64_t size() const { return numel(); }
  DataType dtype() const { return phi::from_core(core().dtype()); }
  DataType type() const { return dtype(); }
  Place place() const { return place_; }
  bool is_cpu() const { return place_ == PlaceType::kCPU; }
  bool is_gpu() const { return place_ == PlaceType::kGPU; }
  bool is_gpu_pinned() const { return false; }
  bool defined() const { return tensor_ != nullptr; }
  bool initialized() const { return tensor_ && tensor_->has_data(); }
  bool is_initialized() const { return initialized(); }
  CUstream_st* stream() const { return opregistry::running_call().host.stream(); }
  void reshape(const std::vector<int64_t>& shape) { core().resize(shape); }

  template <class T>
  T* data() const {
    return const_cast<T*>(core().data<std::remove_const_t<T>>());
  }

  void* data() const { return const_cast<void*>(core().raw()); }

  template <class T>
  T* mutable_data() {
    return core().allocate<T>();
  }

  template <class T>
  T* mutable_data(Place place) {
    if (place != place_) *this = Tensor(place, shape());
    return mutable_data<T>();
  }

  template <class... Ignored>
  Tensor copy_to(Place place, bool /*blocking*/ = true) const {
    Tensor copy(place, shape());
    opregistry::copy_in_call(copy.core().allocate(core().dtype()), core().raw(),
                             numel() * size_of(core().dtype()), copy.is_cpu());
    return copy;
  }

  void copy_(const Tensor& source, Place place, bool /*blocking*/) {
    if (!initialized() || place != place_ || numel() != source.numel() || dtype() != source.dtype())
      *this = source.copy_to(place);
    else opregistry::copy_in_call(data(), source.data(), numel() * SizeOf(dtype()), is_cpu());
  }

  // These two are in paddle/functions.h.
  Tensor cast(DataType dtype) const;
  Tensor slice(int64_t begin, int64_t end) const;

  // Not in Paddle.
  opregistry::Tensor& core() const {
    OPREGISTRY_CHECK(tensor_, "an undefined tensor was used");
    return *tensor_;
  }

 private:
  std::shared_ptr<opregistry::Tensor> tensor_;
  Place place_ = PlaceType::kCPU;
};

inline Tensor empty(const std::vector<int64_t>& shape, DataType dtype = DataType::FLOAT32,
                    Place place = CPUPlace()) {
  Tensor tensor(place, shape);
  tensor.core().allocate(phi::to_core(dtype));
  return tensor;
}

#define OPREGISTRY_PD_CASE(flag, T, ...) \
  case ::paddle::DataType::flag: {       \
    using data_t [[maybe_unused]] = T;   \
    __VA_ARGS__();                       \
  } break;
#define OPREGISTRY_PD_SWITCH(type, name, ...)                                   \
  [&] {                                                                         \
    switch (type) {                                                             \
      __VA_ARGS__                                                               \
      default: PD_THROW(name, " has no kernel for ", ::paddle::DataType(type)); \
    }                                                                           \
  }()
#define OPREGISTRY_PD_FLOATS(...) \
  OPREGISTRY_PD_CASE(FLOAT32, float, __VA_ARGS__) OPREGISTRY_PD_CASE(FLOAT64, double, __VA_ARGS__)
#define OPREGISTRY_PD_INTEGERS(...)               \
  OPREGISTRY_PD_CASE(INT8, int8_t, __VA_ARGS__)   \
  OPREGISTRY_PD_CASE(UINT8, uint8_t, __VA_ARGS__) \
  OPREGISTRY_PD_CASE(INT16, int16_t, __VA_ARGS__) \
  OPREGISTRY_PD_CASE(INT32, int32_t, __VA_ARGS__) \
  OPREGISTRY_PD_CASE(INT64, int64_t, __VA_ARGS__)

#define PD_DISPATCH_FLOATING_TYPES(type, name, ...) \
  OPREGISTRY_PD_SWITCH(type, name, OPREGISTRY_PD_FLOATS(__VA_ARGS__))
#define PD_DISPATCH_INTEGRAL_TYPES(type, name, ...) \
  OPREGISTRY_PD_SWITCH(type, name, OPREGISTRY_PD_INTEGERS(__VA_ARGS__))
#define PD_DISPATCH_FLOATING_AND_HALF_TYPES(type, name, ...) \
  OPREGISTRY_PD_SWITCH(type, name,                           \
                       OPREGISTRY_PD_FLOATS(__VA_ARGS__)     \
                           OPREGISTRY_PD_CASE(FLOAT16, ::paddle::float16, __VA_ARGS__))
#define PD_VISIT_FLOATING_TYPES PD_DISPATCH_FLOATING_TYPES
#define PD_VISIT_FLOATING_AND_HALF_TYPES PD_DISPATCH_FLOATING_AND_HALF_TYPES
#define PD_DISPATCH_FLOATING_AND_INTEGRAL_TYPES(type, name, ...) \
  OPREGISTRY_PD_SWITCH(type, name,                               \
                       OPREGISTRY_PD_FLOATS(__VA_ARGS__) OPREGISTRY_PD_INTEGERS(__VA_ARGS__))

inline Tensor zeros(const std::vector<int64_t>& shape, DataType dtype = DataType::FLOAT32,
                    Place place = CPUPlace()) {
  const Tensor tensor = empty(shape, dtype, place);
  // A new tensor on the GPU is cleared already. One on the CPU may not be, when a kernel is probed.
  if (tensor.is_cpu()) std::memset(tensor.data(), 0, tensor.numel() * SizeOf(dtype));
  return tensor;
}

// Filled on the host, so that a source that nvcc does not compile can ask for a CUDA tensor.
inline Tensor full(const std::vector<int64_t>& shape, double value,
                   DataType dtype = DataType::FLOAT32, Place place = CPUPlace()) {
  if (value == 0 && !std::signbit(value)) return zeros(shape, dtype, place);
  const Tensor tensor = empty(shape, dtype);
  const auto fill = [&](auto zero) {
    std::fill_n(tensor.data<decltype(zero)>(), tensor.numel(), decltype(zero)(value));
  };
  if (dtype == DataType::BOOL) fill(bool{});
  else if (dtype == DataType::FLOAT16) fill(float16{});
  else if (dtype == DataType::BFLOAT16) fill(bfloat16{});
  else PD_DISPATCH_FLOATING_AND_INTEGRAL_TYPES(dtype, "full", [&] { fill(data_t{}); });
  return place == PlaceType::kCPU ? tensor : tensor.copy_to(place);
}

inline Tensor empty_like(const Tensor& x, std::optional<DataType> dtype = {},
                         std::optional<Place> place = {}) {
  return empty(x.shape(), dtype.value_or(x.dtype()), place.value_or(x.place()));
}

inline Tensor full_like(const Tensor& x, double value, std::optional<DataType> dtype = {},
                        std::optional<Place> place = {}) {
  return full(x.shape(), value, dtype.value_or(x.dtype()), place.value_or(x.place()));
}

inline Tensor ones(const std::vector<int64_t>& shape, DataType dtype = DataType::FLOAT32,
                   Place place = CPUPlace()) {
  return full(shape, 1, dtype, place);
}
inline Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
inline Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

}  // namespace paddle

namespace phi {
using paddle::CPUPlace;
using paddle::GPUPlace;
using paddle::Place;
}  // namespace phi
