// Expressions, and their assignment to tensors. Every expression has a rank `kDim`, which is 0 for
// a scalar, a `shape_`, and `at(i)`, its i-th element in row-major order. Operands are held by
// value, so that a whole expression is one argument of a CUDA kernel.
#pragma once

#include <limits>

#include "mshadow/base.h"
#include "opregistry/launch.h"

namespace mshadow {

#define OPREGISTRY_ARITHMETIC(Name, Saver, sign)  \
  namespace op {                                  \
  struct Name {                                   \
    template <class T>                            \
    MSHADOW_XINLINE static T Map(T a, T b) {      \
      return a sign b;                            \
    }                                             \
  };                                              \
  }                                               \
  namespace sv {                                  \
  struct Saver {                                  \
    template <class T>                            \
    MSHADOW_XINLINE static void Save(T& a, T b) { \
      a sign## = b;                               \
    }                                             \
  };                                              \
  }
OPREGISTRY_ARITHMETIC(plus, plusto, +)
OPREGISTRY_ARITHMETIC(minus, minusto, -)
OPREGISTRY_ARITHMETIC(mul, multo, *)
OPREGISTRY_ARITHMETIC(div, divto, /)
#undef OPREGISTRY_ARITHMETIC

namespace op {
struct identity {
  template <class T>
  MSHADOW_XINLINE static T Map(T a) {
    return a;
  }
};
struct right {
  template <class T>
  MSHADOW_XINLINE static T Map(T, T b) {
    return b;
  }
};
}  // namespace op

namespace sv {
struct saveto {
  template <class T>
  MSHADOW_XINLINE static void Save(T& a, T b) {
    a = b;
  }
};
}  // namespace sv

namespace expr {

namespace type {
constexpr int kRValue = 0, kMapper = 1, kChainer = 3, kComplex = 7;
}

// Sources name the kind in their signatures. It decides nothing here.
template <class Self, class T, int kKind = type::kMapper>
struct Exp {
  using Element = T;
  MSHADOW_XINLINE const Self& self() const { return static_cast<const Self&>(*this); }
};

template <class E, class T, int kKind>
std::true_type derives_from_exp(const Exp<E, T, kKind>*);
std::false_type derives_from_exp(const void*);
template <class E>
constexpr bool is_expression = decltype(derives_from_exp(static_cast<const E*>(nullptr)))::value;

template <class T>
struct ScalarExp : Exp<ScalarExp<T>, T> {
  static constexpr int kDim = 0;
  ScalarExp(T value) : scalar_(value) {}
  MSHADOW_XINLINE T at(int64_t) const { return scalar_; }

  T scalar_;
  Shape<1> shape_ = {};
};

template <class T>
ScalarExp<T> scalar(T value) {
  return value;
}

// A matrix product is no elementwise expression, and stores itself.
struct StoresItself {};

// An expression as it is, or a number as a scalar of the type T.
template <class T, class E>
auto operand(const E& value) {
  if constexpr (is_expression<E>) return value.self();
  else if constexpr (std::is_base_of_v<StoresItself, E>) return value;
  else return ScalarExp<T>(T(value));
}

template <class A, class B>
auto common_shape(const A& a, const B& b) {
  if constexpr (A::kDim > 0 && B::kDim > 0)
    CHECK(a.shape_ == b.shape_) << "The operands are " << a.shape_ << " and " << b.shape_;
  if constexpr (A::kDim > 0) return a.shape_;
  else return b.shape_;
}

template <class OP, class A, class T>
struct UnaryMapExp : Exp<UnaryMapExp<OP, A, T>, T> {
  static constexpr int kDim = A::kDim;
  explicit UnaryMapExp(const A& a) : a(a), shape_(a.shape_) {}
  MSHADOW_XINLINE T at(int64_t i) const { return OP::Map(T(a.at(i))); }

  A a;
  decltype(A::shape_) shape_;
};

template <class OP, class A, class B, class T>
struct BinaryMapExp : Exp<BinaryMapExp<OP, A, B, T>, T> {
  static constexpr int kDim = A::kDim ? A::kDim : B::kDim;
  BinaryMapExp(const A& a, const B& b) : a(a), b(b), shape_(common_shape(a, b)) {}
  MSHADOW_XINLINE T at(int64_t i) const { return OP::Map(a.at(i), b.at(i)); }

  A a;
  B b;
  Shape<kDim ? kDim : 1> shape_;
};

template <class OP, class A, class B, class C, class T>
struct TernaryMapExp : Exp<TernaryMapExp<OP, A, B, C, T>, T> {
  using Pair = BinaryMapExp<OP, A, B, T>;
  static constexpr int kDim = Pair::kDim ? Pair::kDim : C::kDim;
  TernaryMapExp(const A& a, const B& b, const C& c)
      : pair(a, b), c(c), shape_(common_shape(pair, c)) {}
  MSHADOW_XINLINE T at(int64_t i) const { return OP::Map(pair.a.at(i), pair.b.at(i), c.at(i)); }

  Pair pair;
  C c;
  Shape<kDim ? kDim : 1> shape_;
};

template <class OP, class A, class T, int kA>
auto F(const Exp<A, T, kA>& a) {
  return UnaryMapExp<OP, A, T>(a.self());
}
template <class OP, class A, class B, class T, int kA, int kB>
auto F(const Exp<A, T, kA>& a, const Exp<B, T, kB>& b) {
  return BinaryMapExp<OP, A, B, T>(a.self(), b.self());
}
template <class OP, class A, class B, class C, class T, int kA, int kB, int kC>
auto F(const Exp<A, T, kA>& a, const Exp<B, T, kB>& b, const Exp<C, T, kC>& c) {
  return TernaryMapExp<OP, A, B, C, T>(a.self(), b.self(), c.self());
}
template <class OP, class A, class T, int kA, class N, class = std::enable_if_t<half::is_number<N>>>
auto F(const Exp<A, T, kA>& a, N b) {
  return F<OP>(a, ScalarExp<T>(T(b)));
}
template <class OP, class B, class T, int kB, class N, class = std::enable_if_t<half::is_number<N>>>
auto F(N a, const Exp<B, T, kB>& b) {
  return F<OP>(ScalarExp<T>(T(a)), b);
}

template <class To, class A, class T, int kA>
auto tcast(const Exp<A, T, kA>& a) {
  return UnaryMapExp<op::identity, A, To>(a.self());
}

template <class A, class B>
using IfOperands =
    std::enable_if_t<(is_expression<A> && (is_expression<B> || half::is_number<B>)) ||
                     (half::is_number<A> && is_expression<B>)>;

#define OPREGISTRY_EXPRESSION_OPERATOR(sign, Name)      \
  template <class A, class B, class = IfOperands<A, B>> \
  auto operator sign(const A& a, const B& b) {          \
    return F<op::Name>(a, b);                           \
  }
OPREGISTRY_EXPRESSION_OPERATOR(+, plus)
OPREGISTRY_EXPRESSION_OPERATOR(-, minus)
OPREGISTRY_EXPRESSION_OPERATOR(*, mul)
OPREGISTRY_EXPRESSION_OPERATOR(/, div)
#undef OPREGISTRY_EXPRESSION_OPERATOR

template <class xpu>
using ExecutorOf = std::conditional_t<xpu::kDevCPU, opregistry::Cpu, opregistry::Cuda>;

template <class Saver, class Target, class E>
struct Assignment {
  Target target;
  E source;
  OPREGISTRY_BOTH void operator()(int64_t i) const {
    Saver::Save(target.reference(i), typename Target::Element(source.at(i)));
  }
};

template <class Saver, class Target, class E>
void assign(const Target& target, const E& source) {
  if constexpr (std::is_base_of_v<StoresItself, E>) {
    source.template store<Saver>(target);
  } else {
    common_shape(target, source);
    // Each byte of an expression stands for some work, which tells when threads are worth it.
    for_each_index(ExecutorOf<typename Target::Device>(opregistry::running_host()),
                   target.shape_.Size(), 1 + sizeof(E) / 64,
                   Assignment<Saver, Target, E>{target, source});
  }
}

// What may stand left of an assignment. It has a `Device`, and `reference(i)`.
template <class Self, class DType>
struct RValueExp : Exp<Self, DType, type::kRValue> {
#define OPREGISTRY_ASSIGNMENT(name, Saver)                                        \
  template <class E>                                                              \
  const Self& name(const E& source) const {                                       \
    return assign<sv::Saver>(this->self(), operand<DType>(source)), this->self(); \
  }
  OPREGISTRY_ASSIGNMENT(fill_from, saveto)
  OPREGISTRY_ASSIGNMENT(operator+=, plusto)
  OPREGISTRY_ASSIGNMENT(operator-=, minusto)
  OPREGISTRY_ASSIGNMENT(operator*=, multo)
  OPREGISTRY_ASSIGNMENT(operator/=, divto)
#undef OPREGISTRY_ASSIGNMENT
};

// How hand-written CUDA kernels read an expression: as a matrix whose columns are the last axis.
template <class E, class T>
struct Plan {
  MSHADOW_XINLINE T Eval(int64_t row, int64_t column) const {
    return source.at(index(row, column));
  }
  MSHADOW_XINLINE T& REval(int64_t row, int64_t column) const {
    return source.reference(index(row, column));
  }
  MSHADOW_XINLINE int64_t index(int64_t row, int64_t column) const {
    return row * source.shape_[E::kDim ? E::kDim - 1 : 0] + column;
  }

  E source;
};

template <class E, class T, int kKind>
Plan<E, T> MakePlan(const Exp<E, T, kKind>& source) {
  return {source.self()};
}

}  // namespace expr
}  // namespace mshadow
