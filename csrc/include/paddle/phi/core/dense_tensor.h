// phi::DenseTensor and its shape.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "opregistry/tensor.h"
#include "paddle/phi/core/enforce.h"

#ifdef OPREGISTRY_PLUGIN
#include "opregistry/standard_library.h"

// Paddle's half types could be added to.
namespace opregistry {
#define OPREGISTRY_COMPOUND(op)                                                               \
  template <class T,                                                                          \
            class = std::enable_if_t<std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>>> \
  OPREGISTRY_INLINE T& operator op## = (T & a, float b) {                                     \
    return a = T(float(a) op b);                                                              \
  }
OPREGISTRY_COMPOUND(+)
OPREGISTRY_COMPOUND(-)
OPREGISTRY_COMPOUND(*)
OPREGISTRY_COMPOUND(/)
#undef OPREGISTRY_COMPOUND
}  // namespace opregistry
#endif

namespace paddle {

template <class T>
class optional : public std::optional<T> {
 public:
  using std::optional<T>::optional;
  const T& get() const { return this->value(); }
  const T* get_ptr() const { return this->has_value() ? &get() : nullptr; }
};

}  // namespace paddle

namespace phi {

namespace dtype {
using float16 = opregistry::Half;
using bfloat16 = opregistry::BFloat16;
}  // namespace dtype

using dtype::bfloat16;
using dtype::float16;
using paddle::optional;

// With the numbers of Paddle 2.5 and later.
enum class DataType {
  UNDEFINED,
  BOOL,
  UINT8,
  INT8,
  UINT16,
  INT16,
  UINT32,
  INT32,
  UINT64,
  INT64,
  FLOAT32,
  FLOAT64,
  FLOAT16 = 15,
  BFLOAT16
};

constexpr std::pair<DataType, opregistry::DType> kDataTypes[] = {
    {DataType::BOOL, opregistry::DType::Bool},
    {DataType::UINT8, opregistry::DType::UInt8},
    {DataType::INT8, opregistry::DType::Int8},
    {DataType::UINT16, opregistry::DType::UInt16},
    {DataType::INT16, opregistry::DType::Int16},
    {DataType::INT32, opregistry::DType::Int32},
    {DataType::INT64, opregistry::DType::Int64},
    {DataType::FLOAT32, opregistry::DType::Float32},
    {DataType::FLOAT64, opregistry::DType::Float64},
    {DataType::FLOAT16, opregistry::DType::Float16},
    {DataType::BFLOAT16, opregistry::DType::BFloat16}};

// These two are not in Paddle.
inline opregistry::DType to_core(DataType wanted) {
  for (const auto& [type, dtype] : kDataTypes) {
    if (type == wanted) return dtype;
  }
  PD_THROW("there is no dtype with the number ", int(wanted));
}

inline DataType from_core(opregistry::DType wanted) {
  for (const auto& [type, dtype] : kDataTypes) {
    if (dtype == wanted) return type;
  }
  return DataType::UNDEFINED;
}

inline size_t SizeOf(DataType type) { return size_of(to_core(type)); }
inline std::ostream& operator<<(std::ostream& stream, DataType type) {
  return stream << to_core(type);
}

// A list of strings reaches a kernel as one, with commas between. Not in Paddle.
inline std::vector<std::string> words_of(const std::string& list) {
  std::vector<std::string> words;
  std::istringstream stream(list);
  for (std::string word; std::getline(stream, word, ',');) words.push_back(word);
  return words;
}

class DDim {
 public:
  DDim() = default;
  DDim(std::initializer_list<int64_t> sizes) : sizes_(sizes) {}
  explicit DDim(opregistry::Shape sizes) : sizes_(std::move(sizes)) {}

  int size() const { return static_cast<int>(sizes_.size()); }
  int64_t operator[](int axis) const { return sizes_.at(axis); }
  int64_t& operator[](int axis) { return sizes_.at(axis); }
  int64_t at(int axis) const { return sizes_.at(axis); }
  const int64_t* Get() const { return sizes_.data(); }
  std::string to_str() const { return opregistry::text(sizes_); }
  bool operator==(const DDim& other) const { return sizes_ == other.sizes_; }
  bool operator!=(const DDim& other) const { return sizes_ != other.sizes_; }
  const opregistry::Shape& sizes() const { return sizes_; }
  friend std::ostream& operator<<(std::ostream& stream, const DDim& dims) {
    return stream << opregistry::text(dims.sizes_);
  }

 private:
  opregistry::Shape sizes_;
};

template <class Size = int64_t>
DDim make_ddim(const std::vector<Size>& sizes) {
  return DDim(opregistry::Shape(sizes.begin(), sizes.end()));
}
inline DDim make_ddim(std::initializer_list<int64_t> sizes) { return sizes; }

inline int64_t product(const DDim& dims) {
  int64_t result = 1;
  for (int64_t size : dims.sizes()) result *= size;
  return result;
}

inline DDim slice_ddim(const DDim& dims, int begin, int end) {
  opregistry::Shape sizes;
  for (int axis = begin; axis < end; ++axis) sizes.push_back(dims[axis]);
  return DDim(sizes);
}

inline DDim flatten_to_2d(const DDim& dims, int axis) {
  return {product(slice_ddim(dims, 0, axis)), product(slice_ddim(dims, axis, dims.size()))};
}

template <class T = int64_t>
std::vector<T> vectorize(const DDim& dims) {
  return {dims.sizes().begin(), dims.sizes().end()};
}

class DenseTensor : public opregistry::Tensor {
 public:
  DenseTensor() = default;
  explicit DenseTensor(opregistry::Tensor tensor) : opregistry::Tensor(std::move(tensor)) {}

  DDim dims() const { return DDim(shape()); }
  int64_t numel() const { return count(); }
  bool initialized() const { return has_data(); }
  DenseTensor& Resize(const DDim& dims) { return is_sized = true, resize(dims.sizes()), *this; }

  using opregistry::Tensor::data;

  template <class T>
  T* data() {
    return const_cast<T*>(opregistry::Tensor::data<T>());
  }

  // Paddle sized outputs before the kernel ran, by a function that is not in the kernel's source.
  bool is_sized = true;
};

}  // namespace phi

namespace common {
using phi::DDim;
using phi::make_ddim;
using phi::product;
using phi::slice_ddim;
using phi::vectorize;
}  // namespace common
