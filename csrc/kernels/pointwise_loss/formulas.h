// The maths, for both devices. Include the device's elementwise driver first.
#pragma once

#include "kernels/common/quotient.h"
#include "kernels/pointwise_loss/pointwise_loss.h"

namespace opregistry::kernels {
namespace {

template <bool kLogTarget>
struct KlDivLoss {
  template <class V>
  OPREGISTRY_INLINE V operator()(V input, V target) const {
    if constexpr (kLogTarget) return math::exp(target) * (target - input);
    else return target <= 0 ? V{} : target * (math::log(target) - input);
  }
};

template <bool kLogTarget, class Real>
struct KlDivGradient {
  Real factor;

  template <class V>
  OPREGISTRY_INLINE V operator()(V target, V out_grad) const {
    if constexpr (kLogTarget) return -math::exp(target) * out_grad * factor;
    else return target <= 0 ? V{} : -target * out_grad * factor;
  }
};

constexpr double kCrossEntropyEpsilon = 1e-12;

template <class V>
OPREGISTRY_INLINE V nan_unless_probability(V input, V result) {
  return ((input >= 0) & (input <= 1)) ? result : splat<V>(NAN);
}

// log(p + epsilon), where `rest` is 1 - p and is the more exact of the two when it is small.
template <class V>
OPREGISTRY_INLINE V log_of_probability(V p, V rest) {
  constexpr auto kEpsilon = Lane<V>(kCrossEntropyEpsilon);
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<V, float>) {
    // The hardware's logarithm has too few digits near 1, where the series is short.
    const float d = rest - kEpsilon;
    float series = -1.0f / 6, fast;
    for (int k = 5; k > 0; --k) series = series * d - 1.0f / k;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(fast) : "f"(p + kEpsilon));
    return d < 0.125f ? series * d : fast * float(math::kLn2);
  }
#endif
  // THNN subtracts in double. Giving back what was rounded away keeps small inputs accurate.
  return math::log_of_normal(p + kEpsilon) + ((1 - p) - rest);
}

struct CrossEntropyLoss {
  template <class V>
  OPREGISTRY_INLINE V operator()(V input, V target, V weight) const {
    const V rest = 1 - input;
    const V likelihood =
        target * log_of_probability(input, rest) + (1 - target) * log_of_probability(rest, input);
    return nan_unless_probability(input, -likelihood * weight);
  }
};

template <class Real>
struct CrossEntropyGradient {
  Real factor;

  template <class V>
  OPREGISTRY_INLINE V operator()(V input, V target, V weight, V out_grad) const {
    constexpr auto kEpsilon = Lane<V>(kCrossEntropyEpsilon);
    const V slope = math::quotient(input - target, (1 - input + kEpsilon) * (input + kEpsilon));
    return nan_unless_probability(input, slope * weight * (out_grad * factor));
  }
};

template <class T, class Where, class Formula, class... Extra>
auto run_loss(const Where& where, const PointwiseLoss& loss, Formula formula, Extra... extra) {
  const T* input = static_cast<const T*>(loss.input);
  const T* target = static_cast<const T*>(loss.target);
  T* out = static_cast<T*>(loss.out);
  return loss.reduce
             ? sum_elements(where, loss.count, loss.factor, out, formula, input, target, extra...)
             : map_elements(where, loss.count, out, formula, input, target, extra...);
}

template <class Where>
void run_kl_div_forward(const Where& where, const KlDiv& loss) {
  visit_float(loss.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (loss.log_target) run_loss<T>(where, loss, KlDivLoss<true>{});
    else run_loss<T>(where, loss, KlDivLoss<false>{});
  });
}

template <class Where>
void run_kl_div_backward(const Where& where, const KlDiv& loss) {
  visit_float(loss.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto run = [&](auto formula) {
      map_elements(where, loss.count, static_cast<T*>(loss.out), formula,
                   static_cast<const T*>(loss.target), loss.out_grad);
    };
    if (loss.log_target) run(KlDivGradient<true, Wide<T>>{Wide<T>(loss.factor)});
    else run(KlDivGradient<false, Wide<T>>{Wide<T>(loss.factor)});
  });
}

template <class Where>
auto run_cross_entropy_forward(const Where& where, const BinaryCrossEntropy& loss) {
  return visit_float(loss.dtype, [&](auto zero) {
    return run_loss<decltype(zero)>(where, loss, CrossEntropyLoss{}, loss.weights);
  });
}

template <class Where>
auto run_cross_entropy_backward(const Where& where, const BinaryCrossEntropy& loss) {
  return visit_float(loss.dtype, [&](auto zero) {
    using T = decltype(zero);
    return map_elements(where, loss.count, static_cast<T*>(loss.out),
                        CrossEntropyGradient<Wide<T>>{Wide<T>(loss.factor)},
                        static_cast<const T*>(loss.input), static_cast<const T*>(loss.target),
                        loss.weights, loss.out_grad);
  });
}

}  // namespace
}  // namespace opregistry::kernels
