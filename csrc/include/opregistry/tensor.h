// A dense tensor in memory that the host owns.
#pragma once

#include <cstdint>
#include <utility>

#include "opregistry/host.h"

namespace opregistry {

OPREGISTRY_API int64_t element_count(const Shape& shape);

class OPREGISTRY_API Tensor {
 public:
  // An optional input that was left out, or an output that nobody wants.
  Tensor() = default;
  // A view of an input.
  Tensor(const void* data, DType dtype, Shape shape)
      : data_(const_cast<void*>(data)),
        dtype_(dtype),
        shape_(std::move(shape)),
        role_(Role::View) {}

  // These two get their memory at the first `allocate`, so resizing before that is free.
  static Tensor output(Host& host, size_t index);
  static Tensor temporary(Host& host);

  bool present() const { return role_ != Role::Absent; }
  bool has_data() const { return role_ == Role::View || allocated_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size(int axis) const;  // a negative axis counts from the end
  int64_t count() const { return element_count(shape_); }
  const void* raw() const { return data_; }

  template <class T>
  const T* data() const {
    OPREGISTRY_CHECK(dtype_ == dtype_of<T>(), "a ", dtype_, " tensor was read as ", dtype_of<T>());
    return static_cast<const T*>(data_);
  }

  void resize(Shape shape);
  // Null for an absent tensor.
  void* allocate(DType dtype);

  template <class T>
  T* allocate() {
    return static_cast<T*>(allocate(dtype_of<T>()));
  }

 private:
  enum class Role { Absent, View, Output, Temporary };

  void* data_ = nullptr;
  DType dtype_ = DType::Undefined;
  Shape shape_;
  Role role_ = Role::Absent;
  bool allocated_ = false;
  Host* host_ = nullptr;
  size_t index_ = 0;
};

}  // namespace opregistry
