// Fluid's Tensor, which is its LoDTensor too, and the functions that copy one.
#pragma once

#include "paddle/fluid/platform/device_context.h"

namespace paddle::framework {

using phi::DDim;
using phi::flatten_to_2d;
using phi::make_ddim;
using phi::product;
using phi::slice_ddim;
using phi::vectorize;

namespace proto {
struct VarType {
  enum Type { BOOL, INT16, INT32, INT64, FP16, FP32, FP64, LOD_TENSOR, UINT8 = 20, INT8 };
};
}  // namespace proto

constexpr std::pair<proto::VarType::Type, opregistry::DType> kVarTypes[] = {
    {proto::VarType::BOOL, opregistry::DType::Bool},
    {proto::VarType::INT16, opregistry::DType::Int16},
    {proto::VarType::INT32, opregistry::DType::Int32},
    {proto::VarType::INT64, opregistry::DType::Int64},
    {proto::VarType::FP16, opregistry::DType::Float16},
    {proto::VarType::FP32, opregistry::DType::Float32},
    {proto::VarType::FP64, opregistry::DType::Float64},
    {proto::VarType::UINT8, opregistry::DType::UInt8},
    {proto::VarType::INT8, opregistry::DType::Int8}};

// These two are not in Paddle.
inline opregistry::DType to_core(proto::VarType::Type wanted) {
  for (const auto& [type, dtype] : kVarTypes) {
    if (type == wanted) return dtype;
  }
  PD_THROW("there is no dtype with the number ", int(wanted));
}

inline proto::VarType::Type from_core(opregistry::DType wanted) {
  for (const auto& [type, dtype] : kVarTypes) {
    if (dtype == wanted) return type;
  }
  PD_THROW("it takes no tensor that is ", wanted);
}

inline size_t SizeOfType(proto::VarType::Type type) { return size_of(to_core(type)); }

template <class T>
using Vector = std::vector<T>;
using LoD = std::vector<Vector<size_t>>;

// Its memory lasts until the call ends.
class Tensor {
 public:
  Tensor() = default;

  const DDim& dims() const { return dims_; }
  int64_t numel() const { return product(dims_); }
  proto::VarType::Type type() const { return from_core(dtype_); }
  platform::Place place() const { return place_; }
  bool IsInitialized() const { return dtype_ != opregistry::DType::Undefined; }
  size_t memory_size() const { return capacity_; }
  Tensor& Resize(const DDim& dims) { return dims_ = dims, *this; }
  Tensor& ShareDataWith(const Tensor& other) { return *this = other; }

  template <class T>
  T* data() const {
    PADDLE_ENFORCE(IsInitialized() && bytes() <= capacity_,
                   "A tensor was read before it was written.");
    if constexpr (std::is_void_v<T>) return data_;
    else return const_cast<T*>(view().data<std::remove_const_t<T>>());
  }

  void* mutable_data(platform::Place place, proto::VarType::Type type) {
    const bool moves = !IsInitialized() || place != place_;
    dtype_ = to_core(type), place_ = place;
    if (moves || bytes() > capacity_)
      data_ = opregistry::scratch_on(place.kind, capacity_ = bytes());
    return data_;
  }
  template <class T>
  T* mutable_data(platform::Place place) {
    return static_cast<T*>(mutable_data(place, from_core(opregistry::dtype_of<T>())));
  }
  template <class T>
  T* mutable_data(const DDim& dims, platform::Place place) {
    return Resize(dims).mutable_data<T>(place);
  }

  Tensor Slice(int64_t begin, int64_t end) const {
    PADDLE_ENFORCE(0 <= begin && begin <= end && end <= dims_[0], "A slice is out of range.");
    Tensor part = *this;
    part.data_ = static_cast<char*>(data<void>()) + (begin ? bytes() / dims_[0] * begin : 0);
    part.dims_[0] = end - begin, part.capacity_ = part.bytes();
    return part;
  }

  // An empty LoD would often give another result, so one that is not known is an error.
  const LoD& lod() const {
    OPREGISTRY_CHECK(lod_, "it reads the LoD of ", port_,
                     ". In a direct call, give the lengths as ", opregistry::kLodPrefix, port_,
                     ", or [] for none");
    return *lod_;
  }
  void set_lod(const LoD& lod) { lod_ = lod; }

  // The rest is not in Paddle.
  Tensor(const opregistry::Tensor& input, platform::Place place, std::string port)
      : data_(const_cast<void*>(input.raw())),
        dtype_(input.dtype()),
        dims_(input.shape()),
        place_(place),
        capacity_(bytes()),
        lod_(),
        port_(std::move(port)) {}

  opregistry::Tensor view() const { return {data_, dtype_, dims_.sizes()}; }
  size_t bytes() const { return opregistry::element_count(dims_.sizes()) * size_of(dtype_); }

 private:
  void* data_ = nullptr;
  opregistry::DType dtype_ = opregistry::DType::Undefined;
  DDim dims_ = {0};
  platform::Place place_;
  size_t capacity_ = 0;
  std::optional<LoD> lod_ = LoD();
  std::string port_;
};

using LoDTensor = Tensor;

inline void TensorCopySync(const Tensor& from, platform::Place place, Tensor* to) {
  const Tensor source = from;
  memory::Copy(place, to->Resize(source.dims()).mutable_data(place, source.type()), source.place(),
               source.data<void>(), source.bytes());
}
inline void TensorCopy(const Tensor& from, platform::Place place, Tensor* to) {
  TensorCopySync(from, place, to);
}
inline void TensorCopy(const Tensor& from, platform::Place place, const platform::DeviceContext&,
                       Tensor* to) {
  TensorCopySync(from, place, to);
}

template <class T>
void TensorFromVector(const std::vector<T>& values, const platform::DeviceContext& context,
                      Tensor* to) {
  memory::Copy(context.GetPlace(),
               to->mutable_data<T>({int64_t(values.size())}, context.GetPlace()),
               platform::CPUPlace(), values.data(), values.size() * sizeof(T));
}

template <class T>
void TensorToVector(const Tensor& from, const platform::DeviceContext&, std::vector<T>* values) {
  values->resize(from.numel());
  memory::Copy(platform::CPUPlace(), values->data(), from.place(), from.data<T>(), from.bytes());
}

}  // namespace paddle::framework
