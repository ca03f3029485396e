// phi::DenseTensor and its shape.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "opregistry/tensor.h"
#include "paddle/phi/core/enforce.h"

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

// With ONNX's numbers, where Paddle had its own.
enum class DataType {
  UNDEFINED,
  FLOAT32,
  UINT8,
  INT8,
  UINT16,
  INT16,
  INT32,
  INT64,
  BOOL = 9,
  FLOAT16,
  FLOAT64,
  BFLOAT16 = 16
};

class DDim {
 public:
  DDim(std::initializer_list<int64_t> sizes) : sizes_(sizes) {}
  explicit DDim(opregistry::Shape sizes) : sizes_(std::move(sizes)) {}

  int size() const { return static_cast<int>(sizes_.size()); }
  int64_t operator[](int axis) const { return sizes_.at(axis); }
  int64_t& operator[](int axis) { return sizes_.at(axis); }
  bool operator==(const DDim& other) const { return sizes_ == other.sizes_; }
  bool operator!=(const DDim& other) const { return sizes_ != other.sizes_; }
  const opregistry::Shape& sizes() const { return sizes_; }
  friend std::ostream& operator<<(std::ostream& stream, const DDim& dims) {
    return stream << opregistry::text(dims.sizes_);
  }

 private:
  opregistry::Shape sizes_;
};

inline DDim make_ddim(std::vector<int64_t> sizes) { return DDim(std::move(sizes)); }
inline int64_t product(const DDim& dims) { return opregistry::element_count(dims.sizes()); }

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
using phi::vectorize;
}  // namespace common
