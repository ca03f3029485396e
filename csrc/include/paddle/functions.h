// The common functions of Paddle's C++ tensor API. They compute on the host, so that any compiler
// builds them, and copy CUDA tensors there and back.
#pragma once

#include "paddle/tensor.h"

namespace paddle {

class IntArray : public std::vector<int64_t> {
 public:
  IntArray() = default;
  IntArray(std::initializer_list<int64_t> values) : vector(values) {}
  template <class T>
  IntArray(const std::vector<T>& values) : vector(values.begin(), values.end()) {}
  const std::vector<int64_t>& GetData() const { return *this; }
};

namespace detail {

// It holds every int64 exactly.
using Number = long double;

template <class Action>
void with_type(DataType dtype, Action action) {
  if (dtype == DataType::BOOL) action(bool{});
  else if (dtype == DataType::FLOAT16) action(float16{});
  else if (dtype == DataType::BFLOAT16) action(bfloat16{});
  else PD_DISPATCH_FLOATING_AND_INTEGRAL_TYPES(dtype, "the tensor API", [&] { action(data_t{}); });
}

struct Numbers {
  explicit Numbers(const Tensor& tensor) : shape(tensor.shape()) {
    const Tensor source = tensor.is_cpu() ? tensor : tensor.copy_to(CPUPlace());
    with_type(tensor.dtype(), [&](auto zero) {
      const auto* data = source.data<decltype(zero)>();
      values.assign(data, data + source.numel());
    });
  }

  int axis(int given) const {
    const int rank = shape.size();
    PD_CHECK(given >= -rank && given < rank, "The shape ", shape, " has no axis ", given, ".");
    return given < 0 ? given + rank : given;
  }
  int64_t count(size_t first, size_t last = SIZE_MAX) const {
    return product(slice_ddim(phi::DDim(shape), first, std::min(last, shape.size())));
  }

  opregistry::Shape shape;
  std::vector<Number> values;
};

// A tensor on the device of `like`, whose i-th element is element(i).
template <class Element>
Tensor computed(const Tensor& like, const opregistry::Shape& shape, DataType dtype,
                Element element) {
  const Tensor result = empty(shape, dtype);
  with_type(dtype, [&](auto zero) {
    auto* data = result.data<decltype(zero)>();
    for (int64_t i = 0, count = result.numel(); i < count; ++i)
      data[i] = decltype(zero)(element(i));
  });
  return like.is_cpu() ? result : result.copy_to(like.place());
}

template <class Function>
Tensor mapped(const Tensor& x, DataType dtype, Function function) {
  const Numbers a(x);
  return computed(x, a.shape, dtype, [&](int64_t i) { return function(a.values[i]); });
}

// Where element i of a tensor of the shape `to` lies in one that is broadcast to it.
inline int64_t broadcast_place(int64_t i, const opregistry::Shape& to,
                               const opregistry::Shape& from) {
  int64_t place = 0, stride = 1;
  for (size_t back = 1; back <= from.size(); i /= to[to.size() - back++]) {
    const int64_t size = from[from.size() - back];
    place += size == 1 ? 0 : i % size * stride;
    stride *= size;
  }
  return place;
}

template <class Function>
Tensor combined(const Tensor& x, const Tensor& y, DataType dtype, Function function) {
  PD_CHECK(x.dtype() == y.dtype(), "The operands are ", x.dtype(), " and ", y.dtype(), ".");
  const Numbers a(x), b(y);
  opregistry::Shape shape = a.shape.size() > b.shape.size() ? a.shape : b.shape;
  for (size_t back = 1; back <= std::min(a.shape.size(), b.shape.size()); ++back) {
    const int64_t m = a.shape.end()[-back], n = b.shape.end()[-back];
    PD_CHECK(m == n || m == 1 || n == 1, "The operands are ", a.shape, " and ", b.shape, ".");
    shape.end()[-back] = m == 1 ? n : m;
  }
  return computed(x, shape, dtype, [&](int64_t i) {
    return function(a.values[broadcast_place(i, shape, a.shape)],
                    b.values[broadcast_place(i, shape, b.shape)]);
  });
}

// No axes are all. `function` gets the elements that become one.
template <class Function>
Tensor reduced(const Tensor& x, const IntArray& axes, bool keeps_axes, DataType dtype,
               Function function) {
  const Numbers a(x);
  std::vector<bool> goes(a.shape.size(), axes.empty());
  for (int64_t axis : axes) goes[a.axis(axis)] = true;
  opregistry::Shape kept, squeezed;
  for (size_t axis = 0; axis < goes.size(); ++axis) {
    kept.push_back(goes[axis] ? 1 : a.shape[axis]);
    if (!goes[axis]) squeezed.push_back(a.shape[axis]);
  }
  std::vector<std::vector<Number>> groups(opregistry::element_count(kept));
  for (size_t i = 0; i < a.values.size(); ++i)
    groups[broadcast_place(i, a.shape, kept)].push_back(a.values[i]);
  return computed(x, keeps_axes ? kept : squeezed, dtype,
                  [&](int64_t i) { return function(groups[i]); });
}

// NaN comes after every number.
inline bool ascends(Number a, Number b) { return a < b || (a == a && b != b); }
inline bool descends(Number a, Number b) { return a > b || (a == a && b != b); }

inline auto extreme(const std::vector<Number>& values, bool (*order)(Number, Number)) {
  PD_CHECK(!values.empty(), "An empty tensor has no extreme.");
  return std::max_element(values.begin(), values.end(), order);
}

inline Tensor taken(const Tensor& x, int axis, const std::vector<Number>& indices) {
  const Numbers a(x);
  axis = a.axis(axis);
  const int64_t size = a.shape[axis], inner = a.count(axis + 1), count = indices.size();
  for (Number index : indices) PD_CHECK(index >= 0 && index < size, "An index is out of range.");
  opregistry::Shape shape = a.shape;
  shape[axis] = count;
  return computed(x, shape, x.dtype(), [&](int64_t i) {
    return a.values[(i / inner / count * size + int64_t(indices[i / inner % count])) * inner +
                    i % inner];
  });
}

}  // namespace detail

// Sources reach these through `experimental` too, and through their arguments' namespace.
#define OPREGISTRY_UNARY(name, expression)                                            \
  inline Tensor name(const Tensor& x) {                                               \
    return detail::mapped(x, x.dtype(), [](detail::Number a) { return expression; }); \
  }
#define OPREGISTRY_BINARY(name, dtype, expression)                                          \
  inline Tensor name(const Tensor& x, const Tensor& y) {                                    \
    return detail::combined(x, y, dtype,                                                    \
                            [](detail::Number a, detail::Number b) { return expression; }); \
  }
OPREGISTRY_UNARY(abs, std::abs(a))
OPREGISTRY_UNARY(exp, std::exp(a))
OPREGISTRY_UNARY(log, std::log(a))
OPREGISTRY_UNARY(sqrt, std::sqrt(a))
OPREGISTRY_UNARY(tanh, std::tanh(a))
OPREGISTRY_UNARY(sigmoid, 1 / (1 + std::exp(-a)))
OPREGISTRY_UNARY(relu, a < 0 ? 0 : a)
OPREGISTRY_UNARY(assign, a)
OPREGISTRY_BINARY(add, x.dtype(), a + b)
OPREGISTRY_BINARY(subtract, x.dtype(), a - b)
OPREGISTRY_BINARY(multiply, x.dtype(), (a * b))
OPREGISTRY_BINARY(divide, x.dtype(), a / b)
OPREGISTRY_BINARY(maximum, x.dtype(), std::max(a, b, detail::ascends))
OPREGISTRY_BINARY(minimum, x.dtype(), std::max(a, b, detail::descends))
OPREGISTRY_BINARY(equal, DataType::BOOL, a == b)
OPREGISTRY_BINARY(greater_than, DataType::BOOL, a > b)
OPREGISTRY_BINARY(less_than, DataType::BOOL, a < b)
#undef OPREGISTRY_UNARY
#undef OPREGISTRY_BINARY

inline Tensor operator+(const Tensor& x, const Tensor& y) { return add(x, y); }
inline Tensor operator-(const Tensor& x, const Tensor& y) { return subtract(x, y); }
inline Tensor operator*(const Tensor& x, const Tensor& y) { return multiply(x, y); }
inline Tensor operator/(const Tensor& x, const Tensor& y) { return divide(x, y); }

inline Tensor cast(const Tensor& x, DataType dtype) {
  return detail::mapped(x, dtype, [](detail::Number a) { return a; });
}

inline Tensor scale(const Tensor& x, double factor, double bias = 0, bool bias_comes_last = true) {
  return detail::mapped(x, x.dtype(), [=](detail::Number a) {
    return bias_comes_last ? a * factor + bias : (a + bias) * factor;
  });
}

// Integers are summed as int64.
inline Tensor sum(const Tensor& x, const IntArray& axes = {}, DataType dtype = DataType::UNDEFINED,
                  bool keeps_axes = false) {
  const bool widens = x.dtype() == DataType::BOOL || x.dtype() == DataType::INT32;
  if (dtype == DataType::UNDEFINED) dtype = widens ? DataType::INT64 : x.dtype();
  return detail::reduced(x, axes, keeps_axes, dtype, [](const auto& values) {
    return std::accumulate(values.begin(), values.end(), 0.0L);
  });
}

inline Tensor mean(const Tensor& x, const IntArray& axes = {}, bool keeps_axes = false) {
  return detail::reduced(x, axes, keeps_axes, x.dtype(), [](const auto& values) {
    return std::accumulate(values.begin(), values.end(), 0.0L) / values.size();
  });
}

inline Tensor max(const Tensor& x, const IntArray& axes = {}, bool keeps_axes = false) {
  return detail::reduced(x, axes, keeps_axes, x.dtype(), [](const auto& values) {
    return *detail::extreme(values, detail::ascends);
  });
}

inline Tensor min(const Tensor& x, const IntArray& axes = {}, bool keeps_axes = false) {
  return detail::reduced(x, axes, keeps_axes, x.dtype(), [](const auto& values) {
    return *detail::extreme(values, detail::descends);
  });
}

inline Tensor argmax(const Tensor& x, int64_t axis, bool keeps_axis = false, bool flattens = false,
                     DataType dtype = DataType::INT64) {
  return detail::reduced(
      x, flattens ? IntArray() : IntArray{axis}, keeps_axis, dtype,
      [](const auto& values) { return detail::extreme(values, detail::ascends) - values.begin(); });
}

// Until Paddle 2.6 the dtype was fluid's number: 2 for int32, and 3 for int64.
inline Tensor argmax(const Tensor& x, int64_t axis, bool keeps_axis, bool flattens, int dtype) {
  return argmax(x, axis, keeps_axis, flattens, dtype == 2 ? DataType::INT32 : DataType::INT64);
}

// The sorted values, and their indices.
inline std::tuple<Tensor, Tensor> argsort(const Tensor& x, int axis = -1, bool descending = false,
                                          bool /*stable*/ = true) {
  const detail::Numbers a(x);
  axis = a.axis(axis);
  const int64_t size = a.shape[axis], inner = a.count(axis + 1);
  std::vector<int64_t> sources(a.values.size()), line(size);
  for (int64_t each = 0; size && each < a.count(0) / size; ++each) {
    const int64_t first = each / inner * size * inner + each % inner;
    for (int64_t i = 0; i < size; ++i) line[i] = first + i * inner;
    std::stable_sort(line.begin(), line.end(), [&](int64_t i, int64_t j) {
      return detail::ascends(a.values[descending ? j : i], a.values[descending ? i : j]);
    });
    for (int64_t i = 0; i < size; ++i) sources[first + i * inner] = line[i];
  }
  return {detail::computed(x, a.shape, x.dtype(), [&](int64_t i) { return a.values[sources[i]]; }),
          detail::computed(x, a.shape, DataType::INT64,
                           [&](int64_t i) { return sources[i] / inner % size; })};
}

// It shares the memory.
inline Tensor reshape(const Tensor& x, IntArray shape) {
  int64_t known = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && x.numel() > 0) shape[axis] = x.shape().at(axis);
    if (shape[axis] != -1) known *= shape[axis];
  }
  std::replace(shape.begin(), shape.end(), int64_t{-1}, known ? x.numel() / known : 0);
  PD_CHECK(opregistry::element_count(shape) == x.numel(), x.shape(), " cannot become ",
           shape.GetData());
  return {opregistry::Tensor(x.data(), x.core().dtype(), shape), x.place()};
}

inline Tensor cumsum(const Tensor& x, int axis = -1, bool flattens = false, bool exclusive = false,
                     bool reverse = false) {
  detail::Numbers a(flattens ? reshape(x, {-1}) : x);
  axis = a.axis(flattens ? 0 : axis);
  const int64_t size = a.shape[axis], inner = a.count(axis + 1);
  for (int64_t each = 0; size && each < a.count(0) / size; ++each) {
    detail::Number total = 0;
    for (int64_t i = 0; i < size; ++i) {
      auto& value =
          a.values[(each / inner * size + (reverse ? size - 1 - i : i)) * inner + each % inner];
      const detail::Number before = std::exchange(total, total + value);
      value = exclusive ? before : total;
    }
  }
  return detail::computed(x, a.shape, x.dtype(), [&](int64_t i) { return a.values[i]; });
}

inline Tensor gather(const Tensor& x, const Tensor& index, int axis = 0) {
  return detail::taken(x, axis, detail::Numbers(index).values);
}

inline Tensor masked_select(const Tensor& x, const Tensor& mask) {
  PD_CHECK(x.shape() == mask.shape(), "The mask is ", mask.shape(), " for ", x.shape(), ".");
  const detail::Numbers flags(mask);
  std::vector<detail::Number> indices;
  for (size_t i = 0; i < flags.values.size(); ++i) {
    if (flags.values[i] != 0) indices.push_back(i);
  }
  return detail::taken(reshape(x, {x.numel()}), 0, indices);
}

inline Tensor transpose(const Tensor& x, const std::vector<int>& order) {
  const detail::Numbers a(x);
  PD_CHECK(order.size() == a.shape.size(), "The order of the axes has the wrong length.");
  opregistry::Shape shape, strides;
  for (int axis : order)
    shape.push_back(a.shape[a.axis(axis)]), strides.push_back(a.count(a.axis(axis) + 1));
  return detail::computed(x, shape, x.dtype(), [&](int64_t i) {
    int64_t place = 0;
    for (size_t axis = shape.size(); axis-- > 0; i /= shape[axis])
      place += i % shape[axis] * strides[axis];
    return a.values.at(place);
  });
}

inline Tensor concat(const std::vector<Tensor>& tensors, int axis = 0) {
  const std::vector<detail::Numbers> parts(tensors.begin(), tensors.end());
  axis = parts.at(0).axis(axis);
  opregistry::Shape shape = parts[0].shape;
  int64_t total = 0;
  for (const detail::Numbers& part : parts) {
    total += shape[axis] = part.shape.at(axis);
    PD_CHECK(shape == part.shape, "concat cannot join ", parts[0].shape, " and ", part.shape, ".");
  }
  shape[axis] = total;
  std::vector<detail::Number> joined;
  for (int64_t block = 0; block < parts[0].count(0, axis); ++block) {
    for (const detail::Numbers& part : parts) {
      const auto first = part.values.begin() + block * part.count(axis);
      joined.insert(joined.end(), first, first + part.count(axis));
    }
  }
  return detail::computed(tensors[0], shape, tensors[0].dtype(),
                          [&](int64_t i) { return joined[i]; });
}

inline Tensor Tensor::cast(DataType dtype) const { return paddle::cast(*this, dtype); }

// It shares the memory.
inline Tensor Tensor::slice(int64_t begin, int64_t end) const {
  std::vector<int64_t> sizes = shape();
  PD_CHECK(0 <= begin && begin <= end && end <= sizes.at(0), "A slice is out of range.");
  const int64_t skipped = begin ? numel() / sizes[0] * begin * SizeOf(dtype()) : 0;
  sizes[0] = end - begin;
  return {opregistry::Tensor(static_cast<char*>(data()) + skipped, core().dtype(), sizes), place()};
}

namespace experimental {
using namespace ::paddle;
}

}  // namespace paddle
