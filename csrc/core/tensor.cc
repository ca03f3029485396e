#include "opregistry/tensor.h"

namespace opregistry {

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (int64_t size : shape) {
    OPREGISTRY_CHECK(size >= 0 && !__builtin_mul_overflow(count, size, &count),
                     "no tensor can have the shape ", shape);
  }
  return count;
}

Tensor Tensor::output(Host& host, size_t index) {
  Tensor tensor = temporary(host);
  tensor.role_ = Role::Output;
  tensor.index_ = index;
  return tensor;
}

Tensor Tensor::temporary(Host& host) {
  Tensor tensor;
  tensor.role_ = Role::Temporary;
  tensor.host_ = &host;
  return tensor;
}

int64_t Tensor::size(int axis) const {
  OPREGISTRY_CHECK(axis >= -rank() && axis < rank(), "the shape ", shape_, " has no axis ", axis);
  return shape_[axis < 0 ? axis + rank() : axis];
}

void Tensor::resize(Shape shape) {
  if (shape == shape_) return;
  const bool same_count = element_count(shape) == count();
  OPREGISTRY_CHECK(role_ != Role::View || same_count, "an input cannot be resized");
  OPREGISTRY_CHECK(role_ != Role::Output || !allocated_, "output ", index_, " was written as ",
                   shape_, " and cannot become ", shape);
  allocated_ = allocated_ && same_count;
  shape_ = std::move(shape);
}

void* Tensor::allocate(DType dtype) {
  if (!present() || (has_data() && dtype == dtype_)) return data_;
  OPREGISTRY_CHECK(role_ == Role::Temporary || !has_data(), "a ", dtype_, " tensor was written as ",
                   dtype);
  int64_t bytes = 0;
  OPREGISTRY_CHECK(!__builtin_mul_overflow(count(), size_of(dtype), &bytes),
                   "no tensor can have the shape ", shape_);
  data_ = role_ == Role::Output ? host_->allocate_output(index_, dtype, shape_)
                                : host_->allocate_scratch(std::max<size_t>(bytes, 1));
  dtype_ = dtype;
  allocated_ = true;
  return data_;
}

}  // namespace opregistry
