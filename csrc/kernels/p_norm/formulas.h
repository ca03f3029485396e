// The maths of each kind of order, for both devices.
//
// Forward: finish(combine(term(x), ...)), starting from kStart.
// Backward: slope(x, a, b), where factors() makes a and b once for each norm.
#pragma once

#include "kernels/common/quotient.h"
#include "kernels/p_norm/p_norm.h"

namespace opregistry::kernels {
namespace {

template <class V>
struct Factors {
  V a, b;
};

template <class Real>
struct Summed {
  static constexpr Real kStart = 0;
  static constexpr bool kSharesTies = false, kReadsNorm = false;

  template <class V>
  OPREGISTRY_INLINE V operator()(V a, V b) const {
    return a + b;
  }
  OPREGISTRY_INLINE Real finish(Real total) const { return total; }
};

// Orders 0 and 1.
template <class Real>
struct LinearNorm : Summed<Real> {
  bool counts;

  template <class V>
  OPREGISTRY_INLINE V term(V x, V) const {
    return counts ? (x != 0 ? splat<V>(1) : V{}) : math::abs(x);
  }
  template <class V>
  OPREGISTRY_INLINE Factors<V> factors(V, V gradient, V) const {
    return {V{}, counts ? V{} : gradient};
  }
  template <class V>
  OPREGISTRY_INLINE V slope(V x, Factors<V> f) const {
    return math::sign(x) * f.b;
  }
};

template <class Real>
struct SquareNorm : Summed<Real> {
  template <class V>
  OPREGISTRY_INLINE V term(V x, V) const {
    return x * x;
  }
  OPREGISTRY_INLINE Real finish(Real total) const { return std::sqrt(total); }
  template <class V>
  OPREGISTRY_INLINE Factors<V> factors(V norm, V gradient, V) const {
    return {V{}, norm == 0 ? V{} : math::quotient(gradient, norm)};
  }
  template <class V>
  OPREGISTRY_INLINE V slope(V x, Factors<V> f) const {
    return x * f.b;
  }
};

template <class Real>
struct PowerNorm : Summed<Real> {
  Real order;

  template <class V>
  OPREGISTRY_INLINE V term(V x, V) const {
    return math::power(math::abs(x), order);
  }
  OPREGISTRY_INLINE Real finish(Real total) const { return std::pow(total, 1 / order); }
  template <class V>
  OPREGISTRY_INLINE Factors<V> factors(V norm, V gradient, V) const {
    return {norm == 0 ? splat<V>(1) : math::quotient(splat<V>(1), norm),
            norm == 0 ? V{} : gradient};
  }
  template <class V>
  OPREGISTRY_INLINE V slope(V x, Factors<V> f) const {
    return slope_from_power(x, math::power(math::abs(x) * f.a, order - 1), f.b);
  }
  template <class V>
  OPREGISTRY_INLINE V slope_from_power(V x, V power, V gradient) const {
    const V size = power * gradient;
    const auto is_flat = (x == 0) | (gradient == 0);
#ifdef __CUDACC__
    // Given the bits, nvcc branches around the power of every element.
    return is_flat ? V{} : x < 0 ? -size : size;
#else
    const auto sign = bit_cast<Bits<V>>(x) & math::Format<V>::kSign;
    return is_flat ? V{} : bit_cast<V>(bit_cast<Bits<V>>(size) ^ sign);
#endif
  }
};

// The infinite orders, as the largest of sign * |x|.
template <class Real>
struct ExtremeNorm {
  static constexpr Real kStart = -INFINITY;
  static constexpr bool kSharesTies = true, kReadsNorm = false;
  Real sign;

  template <class V>
  OPREGISTRY_INLINE V term(V x, V) const {
    return math::abs(x) * sign;
  }
  template <class V>
  OPREGISTRY_INLINE V operator()(V a, V b) const {
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<V, float>) {
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      return a;
    }
#endif
    return ((a > b) | (a != a)) ? a : b;
  }
  OPREGISTRY_INLINE Real finish(Real total) const { return total * sign; }
  template <class V>
  OPREGISTRY_INLINE Factors<V> factors(V norm, V gradient, V ties) const {
    return {norm, math::quotient(gradient, ties)};
  }
  template <class V>
  OPREGISTRY_INLINE V slope(V x, Factors<V> f) const {
    return (math::abs(x) == f.a ? math::sign(x) : V{}) * f.b;
  }
};

// How many elements share an infinite order's gradient.
template <class Real>
struct TieCount : Summed<Real> {
  static constexpr bool kReadsNorm = true;

  template <class V>
  OPREGISTRY_INLINE V term(V x, V norm) const {
    return math::abs(x) == norm ? splat<V>(1) : V{};
  }
};

// Calls function(zero of the element type, kind of order).
template <class Function>
void visit_norm(const PNorm& p, Function function) {
  visit_float(p.dtype, [&](auto zero) {
    using Real = Wide<decltype(zero)>;
    const Real order = static_cast<Real>(p.order);
    // The norm of nothing is 0 for every order.
    if (order == 0 || order == 1 || p.length == 0) function(zero, LinearNorm<Real>{{}, order == 0});
    else if (order == 2) function(zero, SquareNorm<Real>{});
    else if (std::isinf(order)) function(zero, ExtremeNorm<Real>{Real(order > 0 ? 1 : -1)});
    else function(zero, PowerNorm<Real>{{}, order});
  });
}

}  // namespace
}  // namespace opregistry::kernels
