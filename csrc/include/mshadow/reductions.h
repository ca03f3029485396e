// Reducers, and the expressions that reduce axes.
#pragma once

#include "mshadow/views.h"

namespace mshadow {
namespace red {
namespace limits {

// For floats these are finite.
template <class T>
MSHADOW_XINLINE T MaxValue() {
  if constexpr (half::is_half<T>) return 65504.f;
  else return std::numeric_limits<T>::max();
}
template <class T>
MSHADOW_XINLINE T MinValue() {
  if constexpr (half::is_half<T>) return -65504.f;
  else return std::numeric_limits<T>::lowest();
}

}  // namespace limits

#define OPREGISTRY_REDUCER(Name, start, combined, gradient)                                      \
  struct Name {                                                                                  \
    template <class T>                                                                           \
    MSHADOW_XINLINE static void Reduce(volatile T& a, const volatile T& b) {                     \
      a = combined;                                                                              \
    }                                                                                            \
    template <class T>                                                                           \
    MSHADOW_XINLINE static void SetInitValue(T& a) {                                             \
      a = start;                                                                                 \
    }                                                                                            \
    template <class T>                                                                           \
    MSHADOW_XINLINE static T PartialGrad([[maybe_unused]] T result, [[maybe_unused]] T source) { \
      return gradient;                                                                           \
    }                                                                                            \
  };
OPREGISTRY_REDUCER(sum, T(0), a + b, T(1))
OPREGISTRY_REDUCER(maximum, limits::MinValue<T>(), a != a || a > b ? a : b, T(result == source))
OPREGISTRY_REDUCER(minimum, limits::MaxValue<T>(), a != a || a < b ? a : b, T(result == source))
#undef OPREGISTRY_REDUCER

}  // namespace red

namespace expr {

// Long float sums are kept in double, and the others in their own type.
template <class Reducer, class T>
struct Total {
  static constexpr bool kIsSum = std::is_same_v<Reducer, red::sum>;

  MSHADOW_XINLINE Total() { Reducer::SetInitValue(value); }
  MSHADOW_XINLINE void add(T term) {
    if constexpr (kIsSum) value += decltype(value)(term);
    else Reducer::Reduce(value, term);
  }

  std::conditional_t<kIsSum && !std::is_integral_v<T>, double, T> value;
};

// The source is (outer, size, inner), and the middle axis stays.
template <class Reducer, class E>
struct AllButOneAxis {
  E source;
  int64_t outer, size, inner;

  MSHADOW_XINLINE auto operator()(int64_t i) const {
    Total<Reducer, typename E::Element> total;
    for (int64_t block = 0; block < outer; ++block) {
      for (int64_t j = 0; j < inner; ++j) total.add(source.at((block * size + i) * inner + j));
    }
    return total.value;
  }
};

// The source is (outer, size, inner), and the middle axis goes.
template <class Reducer, bool kGivesIndex, class E>
struct OneAxis {
  E source;
  int64_t size, inner;

  MSHADOW_XINLINE auto operator()(int64_t i) const {
    Total<Reducer, typename E::Element> total;
    int64_t last_change = 0;
    for (int64_t j = 0; j < size; ++j) {
      const auto before = total.value;
      total.add(source.at((i / inner * size + j) * inner + i % inner));
      if (before != total.value && before == before) last_change = j;
    }
    if constexpr (kGivesIndex) return last_change;
    else return total.value;
  }
};

template <int kAxis, class Reducer, OPREGISTRY_SOURCE>
auto reduce_except_dim(const Exp<E, T, kKind>& source) {
  const auto shape = source.self().shape_;
  return generated<T>(Shape1(shape[kAxis]),
                      AllButOneAxis<Reducer, E>{source.self(), shape.ProdShape(0, kAxis),
                                                shape[kAxis], shape.ProdShape(kAxis + 1, E::kDim)});
}

template <int kAxis, OPREGISTRY_SOURCE>
auto sumall_except_dim(const Exp<E, T, kKind>& source) {
  return reduce_except_dim<kAxis, red::sum>(source);
}

template <OPREGISTRY_SOURCE>
auto sum_rows(const Exp<E, T, kKind>& source) {
  return sumall_except_dim<E::kDim - 1>(source);
}

template <class Reducer, bool kGivesIndex, OPREGISTRY_SOURCE>
auto reduce_keepdim(const Exp<E, T, kKind>& source, int axis) {
  CHECK(axis >= 0 && axis < E::kDim) << "there is no axis " << axis;
  auto shape = source.self().shape_;
  const OneAxis<Reducer, kGivesIndex, E> function{source.self(), shape[axis],
                                                  shape.ProdShape(axis + 1, E::kDim)};
  return shape[axis] = 1, generated<T>(shape, function);
}

template <class Reducer, bool kGivesIndex, OPREGISTRY_SOURCE>
auto reduce_with_axis(const Exp<E, T, kKind>& source, int axis) {
  const auto kept = reduce_keepdim<Reducer, kGivesIndex>(source, axis);
  Shape<E::kDim - 1> shape;
  for (int to = 0; to < E::kDim - 1; ++to) shape[to] = kept.shape_[to + (to >= axis)];
  return generated<T>(shape, kept.function);
}

}  // namespace expr
}  // namespace mshadow
