// Expressions that only rearrange elements: broadcasts, transposes, slices and their kin.
#pragma once

#include "mshadow/expression.h"

namespace mshadow::expr {

template <class E, class = void>
struct DeviceOf {
  using Type = void;
};
template <class E>
struct DeviceOf<E, std::void_t<typename E::Device>> {
  using Type = typename E::Device;
};

template <int kRank>
struct Strides {
  MSHADOW_XINLINE int64_t& operator[](int axis) { return steps[axis]; }
  int64_t steps[kRank];
};

template <int kRank>
Strides<kRank> strides_of(const Shape<kRank>& shape) {
  Strides<kRank> strides;
  for (int axis = 0; axis < kRank; ++axis) strides[axis] = shape.ProdShape(axis + 1, kRank);
  return strides;
}

// Each axis steps through the source's elements by its own stride.
template <class E, int kRank>
struct ViewExp : RValueExp<ViewExp<E, kRank>, typename E::Element> {
  using Device = typename DeviceOf<E>::Type;
  static constexpr int kDim = kRank;

  ViewExp(const E& source, Shape<kRank> shape, Strides<kRank> strides, int64_t first = 0)
      : source(source), shape_(shape), strides(strides), first(first) {}
  ViewExp(const ViewExp&) = default;

  void operator=(const ViewExp& other) const { this->fill_from(other); }
  template <class Other>
  void operator=(const Other& other) const {
    this->fill_from(other);
  }

  MSHADOW_XINLINE auto at(int64_t i) const { return source.at(place(i)); }
  MSHADOW_XINLINE auto& reference(int64_t i) const { return source.reference(place(i)); }
  MSHADOW_XINLINE int64_t place(int64_t i) const {
    int64_t result = first;
    for (int axis = kRank - 1; axis > 0; i /= shape_[axis--])
      result += i % shape_[axis] * strides.steps[axis];
    return result + i * strides.steps[0];
  }

  E source;
  Shape<kRank> shape_;
  Strides<kRank> strides;
  int64_t first;
};

template <class E>
ViewExp<E, E::kDim> whole(const E& source) {
  return {source, source.shape_, strides_of(source.shape_)};
}

#define OPREGISTRY_SOURCE class E, class T, int kKind

template <OPREGISTRY_SOURCE, int kRank>
ViewExp<E, kRank> reshape(const Exp<E, T, kKind>& source, Shape<kRank> shape) {
  CHECK_EQ(source.self().shape_.Size(), shape.Size()) << "reshape must keep the size";
  return {source.self(), shape, strides_of(shape)};
}

template <int kAxis, OPREGISTRY_SOURCE, int kRank>
ViewExp<E, kRank> broadcast(const Exp<E, T, kKind>& source, Shape<kRank> shape) {
  static_assert(E::kDim == 1, "broadcast takes a vector");
  CHECK_EQ(source.self().shape_[0], shape[kAxis]) << "broadcast must keep the vector's size";
  Strides<kRank> strides = {};
  strides[kAxis] = 1;
  return {source.self(), shape, strides};
}

template <OPREGISTRY_SOURCE, int kRank>
ViewExp<E, kRank> broadcast_scalar(const Exp<E, T, kKind>& source, Shape<kRank> shape) {
  CHECK_EQ(source.self().shape_.Size(), 1) << "broadcast_scalar takes one element";
  return {source.self(), shape, {}};
}

template <OPREGISTRY_SOURCE>
auto repmat(const Exp<E, T, kKind>& source, index_t rows) {
  return broadcast<1>(source, Shape2(rows, source.self().shape_[0]));
}

// The new axis comes after `axis`, which may be -1.
template <OPREGISTRY_SOURCE>
auto broadcast_with_axis(const Exp<E, T, kKind>& source, int axis, index_t size) {
  CHECK(axis >= -1 && axis < E::kDim) << "there is no axis " << axis;
  auto old = whole(source.self());
  ViewExp<E, E::kDim + 1> view(old.source, {}, {});
  for (int from = 0; from < E::kDim; ++from) {
    const int to = from + (from > axis);
    view.shape_[to] = old.shape_[from], view.strides[to] = old.strides[from];
  }
  return view.shape_[axis + 1] = size, view;
}

template <OPREGISTRY_SOURCE, class Sizes>
auto broadcast_to(const Exp<E, T, kKind>& source, const Sizes& shape) {
  auto view = whole(source.self());
  for (int axis = 0; axis < E::kDim; ++axis) {
    if (view.shape_[axis] == shape[axis]) continue;
    CHECK_EQ(view.shape_[axis], 1) << "only an axis of size 1 can be broadcast";
    view.shape_[axis] = shape[axis], view.strides[axis] = 0;
  }
  return view;
}

template <OPREGISTRY_SOURCE>
auto broadcast_keepdim(const Exp<E, T, kKind>& source, int axis, index_t size) {
  CHECK(axis >= 0 && axis < E::kDim) << "there is no axis " << axis;
  auto shape = source.self().shape_;
  return shape[axis] = size, broadcast_to(source, shape);
}

template <OPREGISTRY_SOURCE>
auto transpose(const Exp<E, T, kKind>& source, Shape<E::kDim> axes) {
  auto old = whole(source.self()), view = old;
  for (int axis = 0; axis < E::kDim; ++axis)
    view.shape_[axis] = old.shape_[axes[axis]], view.strides[axis] = old.strides[axes[axis]];
  return view;
}

template <int kFirst, int kSecond, OPREGISTRY_SOURCE>
auto swapaxis(const Exp<E, T, kKind>& source) {
  auto view = whole(source.self());
  std::swap(view.shape_[kFirst], view.shape_[kSecond]);
  std::swap(view.strides[kFirst], view.strides[kSecond]);
  return view;
}

template <class E>
struct TransposeExp : Exp<TransposeExp<E>, typename E::Element> {
  static constexpr int kDim = 2;
  explicit TransposeExp(const E& exp) : exp(exp), shape_(Shape2(exp.shape_[1], exp.shape_[0])) {}
  MSHADOW_XINLINE auto at(int64_t i) const {
    return exp.at(i % shape_[1] * shape_[0] + i / shape_[1]);
  }
  const E& T() const { return exp; }

  E exp;
  Shape<2> shape_;
};

template <class E, int kRank>
void narrow(ViewExp<E, kRank>& view, int axis, int64_t begin, int64_t end) {
  CHECK(0 <= begin && begin <= end && end <= view.shape_[axis]) << "a slice is out of range";
  view.first += begin * view.strides[axis];
  view.shape_[axis] = end - begin;
}

template <int kAxis, OPREGISTRY_SOURCE>
auto slice(const Exp<E, T, kKind>& source, int64_t begin, int64_t end) {
  auto view = whole(source.self());
  return narrow(view, kAxis, begin, end), view;
}

template <OPREGISTRY_SOURCE>
auto slice(const Exp<E, T, kKind>& source, Shape<E::kDim> begin, Shape<E::kDim> end) {
  auto view = whole(source.self());
  for (int axis = 0; axis < E::kDim; ++axis) narrow(view, axis, begin[axis], end[axis]);
  return view;
}

template <OPREGISTRY_SOURCE>
auto crop(const Exp<E, T, kKind>& source, Shape<2> size, int64_t top, int64_t left) {
  auto view = whole(source.self());
  narrow(view, E::kDim - 2, top, top + size[0]);
  return narrow(view, E::kDim - 1, left, left + size[1]), view;
}

template <OPREGISTRY_SOURCE>
auto crop(const Exp<E, T, kKind>& source, Shape<2> size) {
  const auto shape = source.self().shape_;
  return crop(source, size, (shape[E::kDim - 2] - size[0]) / 2, (shape[E::kDim - 1] - size[1]) / 2);
}

template <OPREGISTRY_SOURCE>
auto flip(const Exp<E, T, kKind>& source, int axis) {
  auto view = whole(source.self());
  view.first = (view.shape_[axis] - 1) * view.strides[axis];
  return view.strides[axis] *= -1, view;
}

template <OPREGISTRY_SOURCE>
auto mirror(const Exp<E, T, kKind>& source) {
  return flip(source, E::kDim - 1);
}

template <class A, class B>
struct ConcatExp : RValueExp<ConcatExp<A, B>, typename A::Element> {
  using Device = typename DeviceOf<A>::Type;
  static constexpr int kDim = A::kDim;

  ConcatExp(const A& a, const B& b, int axis)
      : a(a),
        b(b),
        shape_(a.shape_),
        run_a(a.shape_.ProdShape(axis, kDim)),
        run_b(b.shape_.ProdShape(axis, kDim)) {
    shape_[axis] = b.shape_[axis];
    CHECK(shape_ == b.shape_) << "concat cannot join " << a.shape_ << " and " << b.shape_;
    shape_[axis] += a.shape_[axis];
  }
  template <class Other>
  void operator=(const Other& other) const {
    this->fill_from(other);
  }

  MSHADOW_XINLINE auto at(int64_t i) const {
    const int64_t run = i / (run_a + run_b), within = i % (run_a + run_b);
    return within < run_a ? a.at(run * run_a + within) : b.at(run * run_b + within - run_a);
  }
  MSHADOW_XINLINE auto& reference(int64_t i) const {
    const int64_t run = i / (run_a + run_b), within = i % (run_a + run_b);
    return within < run_a ? a.reference(run * run_a + within)
                          : b.reference(run * run_b + within - run_a);
  }

  A a;
  B b;
  Shape<kDim> shape_;
  int64_t run_a, run_b;
};

template <int kAxis, class A, class B, class T, int kA, int kB>
ConcatExp<A, B> concat(const Exp<A, T, kA>& a, const Exp<B, T, kB>& b) {
  return {a.self(), b.self(), kAxis};
}

// An expression whose elements a function object gives.
template <class Function, int kRank, class T>
struct GeneratedExp : Exp<GeneratedExp<Function, kRank, T>, T> {
  static constexpr int kDim = kRank;
  GeneratedExp(Shape<kRank> shape, Function function) : shape_(shape), function(function) {}
  MSHADOW_XINLINE T at(int64_t i) const { return function(i); }

  Shape<kRank> shape_;
  Function function;
};

template <class T, class Function, int kRank>
GeneratedExp<Function, kRank, T> generated(Shape<kRank> shape, Function function) {
  return {shape, function};
}

template <class T>
struct Counting {
  T start, step;
  int repeat;
  MSHADOW_XINLINE T operator()(int64_t i) const { return start + T(i / repeat) * step; }
};

template <class T = float>
auto range(std::common_type_t<T> start, std::common_type_t<T> stop, std::common_type_t<T> step = 1,
           int repeat = 1) {
  const index_t count = std::ceil((double(stop) - double(start)) / double(step));
  return generated<T>(Shape1(count * repeat), Counting<T>{start, step, repeat});
}

template <class E, class T>
struct OneHot {
  E index;
  int64_t choices;
  MSHADOW_XINLINE T operator()(int64_t i) const {
    return T(int64_t(index.at(i / choices)) == i % choices);
  }
};

template <class Result = float, OPREGISTRY_SOURCE>
auto one_hot_encode(const Exp<E, T, kKind>& index, index_t choices) {
  return generated<Result>(Shape2(index.self().shape_[0], choices),
                           OneHot<E, Result>{index.self(), choices});
}

template <class E, class Index>
struct RowElement {
  E source;
  Index index;
  MSHADOW_XINLINE auto operator()(int64_t i) const {
    return source.at(i * source.shape_[1] + int64_t(index.at(i)));
  }
};

template <OPREGISTRY_SOURCE, class Index>
auto mat_choose_row_element(const Exp<E, T, kKind>& source, const Index& index) {
  return generated<T>(index.shape_, RowElement<E, Index>{source.self(), index});
}

template <class E, class Index>
struct Rows {
  E source;
  Index index;
  MSHADOW_XINLINE auto operator()(int64_t i) const {
    const int64_t width = source.shape_[1];
    return source.at(int64_t(index.at(i / width)) * width + i % width);
  }
};

template <class Index, OPREGISTRY_SOURCE, class = std::enable_if_t<is_expression<Index>>>
auto take(const Index& index, const Exp<E, T, kKind>& source) {
  return generated<T>(Shape2(index.shape_[0], source.self().shape_[1]),
                      Rows<E, Index>{source.self(), index});
}

}  // namespace mshadow::expr
