// The maths, for both devices. A formula is called with a row of a grid and a `run` of that row:
// one element on CUDA, one vector on the CPU. It returns its share of the loss.
//
// The including file defines, in this namespace, kClassesPerRow, kRereadsCheaply and
//   sweep<T>(where, rows, width, formula, total)   total, if not null, gets the sum of the shares
//   for_each_index(where, count, body)             in order on the CPU
#pragma once

#include <limits>

#include "kernels/common/any_float.h"
#include "kernels/common/math.h"
#include "kernels/detectron_loss/detectron_loss.h"
#include "kernels/relayout/relayout.h"

namespace opregistry::kernels {
namespace {

template <class T>
struct Operands {
  explicit Operands(const DetectronCall& call)
      : input(call.input.data<T>()),
        out_grad(static_cast<const T*>(call.out_grad.raw())),
        out(static_cast<T*>(call.out)),
        is_backward(call.out_grad.present()) {}

  T* loss() const { return is_backward ? nullptr : out; }

  // The gradient of a loss is scaled by that of the output.
  OPREGISTRY_INLINE Wide<T> scaled(Wide<T> factor) const {
    return is_backward ? factor * Wide<T>(*out_grad) : factor;
  }

  const T *input, *out_grad;
  T* out;
  bool is_backward;
};

template <class V>
OPREGISTRY_INLINE V at_least(V value, Lane<V> least) {
  return value < least ? splat<V>(least) : value;
}

// The sigmoid of z and of -z, and their logarithms, with no overflow or cancellation.
template <class V>
struct Sigmoid {
  OPREGISTRY_INLINE explicit Sigmoid(V z) {
    const V small = math::exp(-math::abs(z)), sum = 1 + small, large = 1 / sum;
    const V log_sum = math::log_of_normal(sum) + (small - (sum - 1)) * large;
    p = z >= 0 ? large : small * large;
    q = z >= 0 ? small * large : large;
    log_p = (z >= 0 ? V{} : z) - log_sum;
    log_q = (z >= 0 ? -z : V{}) - log_sum;
  }

  V p, q, log_p, log_q;
};

template <class T>
struct SigmoidFocalFormula : Operands<T> {
  using Real = Wide<T>;

  // A row is some classes of one anchor of one image.
  template <class Run>
  OPREGISTRY_INLINE auto operator()(int64_t row, const Run& run) const {
    using V = typename Run::V;
    constexpr Real kLogOfSmallestFloat = -126 * math::kLn2;
    const int64_t anchor = row / parts;
    const int first = static_cast<int>(row - anchor * parts) * kClassesPerRow;
    const V label = run.labels(labels + anchor * pixels);
    const Real factor = this->scaled(scale / at_least<Real>(*normalizer, 1));
    const V of_negative = label == -1 ? V{} : splat<V>((1 - alpha) * factor);
    V total = {};
    for (int index = first; index < first + kClassesPerRow && index < classes; ++index) {
      const int64_t plane = (anchor * classes + index) * pixels;
      const V logit = run.load(this->input + plane);
      const auto is_positive = label == Real(index + 1);
      const Sigmoid<V> s(is_positive ? logit : -logit);
      const V log_p = is_positive ? at_least(s.log_p, kLogOfSmallestFloat) : s.log_p;
      const V focus = gamma == 2 ? s.q * s.q : math::exp(s.log_q * gamma);
      const V weight = focus * (is_positive ? splat<V>(alpha * factor) : of_negative);
      if (this->is_backward) {
        const V slope = weight * (s.p * log_p * gamma - s.q);
        run.store(this->out + plane, is_positive ? slope : -slope);
      }
      total -= weight * log_p;
    }
    return total;
  }

  const int32_t* labels;
  const T* normalizer;
  int64_t pixels, parts;
  int classes;
  Real gamma, alpha, scale;
};

template <class T>
struct GroupSoftmaxFormula : Operands<T> {
  template <class Run>
  OPREGISTRY_INLINE auto operator()(int64_t anchor, const Run& run) const {
    using V = typename Run::V;
    const int64_t begin = anchor * classes * pixels, end = begin + classes * pixels;
    V sum = {};
    if (this->is_backward) {
      for (int64_t at = begin; at < end; at += pixels) {
        sum += run.load(this->input + at) * run.load(this->out_grad + at);
      }
      for (int64_t at = begin; at < end; at += pixels) {
        run.store(this->out + at,
                  run.load(this->input + at) * (run.load(this->out_grad + at) - sum));
      }
      return sum;
    }
    V largest = splat<V>(std::numeric_limits<Lane<V>>::lowest());
    if constexpr (kRereadsCheaply && std::is_same_v<T, Wide<T>>) {
      // The output holds the exponentials until their sum is known, so each is taken once.
      for (int64_t at = begin; at < end; at += pixels) {
        const V score = run.load(this->input + at);
        largest = score > largest ? score : largest;
      }
      for (int64_t at = begin; at < end; at += pixels) {
        const V power = math::exp(run.load(this->input + at) - largest);
        run.store(this->out + at, power);
        sum += power;
      }
      const V share = 1 / sum;
      for (int64_t at = begin; at < end; at += pixels) {
        run.store(this->out + at, run.load(this->out + at) * share);
      }
      return sum;
    }
    // The sum follows the running maximum, which saves a pass.
    for (int64_t at = begin; at < end; at += pixels) {
      const V score = run.load(this->input + at), ratio = math::exp(-math::abs(score - largest));
      sum = score > largest ? sum * ratio + 1 : sum + ratio;
      largest = score > largest ? score : largest;
    }
    const V share = 1 / sum;
    for (int64_t at = begin; at < end; at += pixels) {
      run.store(this->out + at, math::exp(run.load(this->input + at) - largest) * share);
    }
    return sum;
  }

  int64_t pixels;
  int classes;
};

template <class V>
OPREGISTRY_INLINE V smooth_l1(V error, Lane<V> beta, bool wants_slope) {
  const V size = math::abs(error), ratio = error / beta;
  if (wants_slope) return size < beta ? ratio : math::sign(error);
  return size < beta ? error * ratio / 2 : size - beta / 2;
}

template <class T>
struct SmoothL1Formula : Operands<T> {
  template <class Run>
  OPREGISTRY_INLINE auto operator()(int64_t, const Run& run) const {
    const auto inner = run.load(inside), error = (run.load(this->input) - run.load(target)) * inner;
    const auto result =
        smooth_l1(error, beta, this->is_backward) * run.load(outside) * this->scaled(factor);
    if (this->is_backward) run.store(this->out, result * inner);
    return result;
  }

  const T *target, *inside, *outside;
  Wide<T> beta, factor;
};

struct LabelCount {
  template <class Run>
  OPREGISTRY_INLINE auto operator()(int64_t, const Run& run) const {
    using V = typename Run::V;
    return run.labels(labels) == -1 ? V{} : splat<V>(1);
  }

  const int32_t* labels;
};

template <class T>
struct CrossEntropyFormula : Operands<T> {
  template <class Run>
  OPREGISTRY_INLINE auto operator()(int64_t, const Run& run) const {
    using V = typename Run::V;
    const Wide<T> factor = this->scaled(count ? scale / at_least<Wide<T>>(*count, 1e-5) : scale);
    const V label = run.labels(labels);
    const Sigmoid<V> s(run.load(this->input));
    const V each = this->is_backward ? (1 - label) * s.p - label * s.q
                                     : (label - 1) * s.log_q - label * s.log_p;
    const V result = label == -1 ? V{} : each * factor;
    if (this->is_backward) run.store(this->out, result);
    return result;
  }

  const int32_t* labels;
  const Wide<T>* count;
  Wide<T> scale;
};

// The elements that the locations name, four for each.
struct Selection {
  // -1 for a location outside the input.
  OPREGISTRY_INLINE int64_t element(int64_t index) const {
    int64_t at = 0;
    for (int axis = 0; axis < 4; ++axis) {
      const double place = load_as<double>(dtype, locations, index / 4 * 4 + axis);
      if (!(place > -1 && place < sizes[axis] - (axis == 1 ? 3 : 0))) return -1;
      at = at * sizes[axis] + static_cast<int64_t>(place) + (axis == 1 ? index % 4 : 0);
    }
    return at;
  }

  // Caffe2 assigned to each element, so one that is named twice counts once. This picks whose it
  // is.
  OPREGISTRY_INLINE void operator()(int64_t index) const {
    if (const int64_t at = element(index); at >= 0) owners[at] = static_cast<int32_t>(index);
  }

  DType dtype;
  const void* locations;
  int64_t sizes[4];
  int32_t* owners;
};

inline Selection selection_of(const SelectSmoothL1& call) {
  const Shape& shape = call.input.shape();
  return {
      call.locations.dtype(), call.locations.raw(), {shape[0], shape[1], shape[2], shape[3]}, {}};
}

// Each row is one element.
template <class T>
struct SelectFormula : Operands<T> {
  using Real = Wide<T>;

  template <class Run>
  OPREGISTRY_INLINE auto operator()(int64_t index, const Run&) const {
    const int64_t at = selection.element(index);
    Real result = at < 0 ? NAN : 0;
    const bool is_owner = at >= 0 && selection.owners[at] == index;
    if (is_owner) {
      result = smooth_l1(Real(this->input[at]) - Real(target[index]), beta, this->is_backward) *
               this->scaled(scale / at_least<Real>(*normalizer, 1));
    }
    if (this->is_backward && (is_owner || at < 0)) this->out[at < 0 ? 0 : at] = T(result);
    return splat<typename Run::V>(result);
  }

  Selection selection;
  const T *target, *normalizer;
  Real beta, scale;
};

template <class T, class Where>
void run_typed(const Where& where, const SigmoidFocal& call) {
  using Real = Wide<T>;
  const Operands<T> operands(call);
  const int64_t pixels = call.input.size(2) * call.input.size(3);
  const int64_t anchors = call.input.size(0) * call.input.size(1) / call.classes;
  const int64_t parts = ceil_div<int64_t>(call.classes, kClassesPerRow);
  sweep<T>(where, anchors * parts, pixels,
           SigmoidFocalFormula<T>{operands, call.labels.data<int32_t>(), call.normalizer.data<T>(),
                                  pixels, parts, call.classes, Real(call.gamma), Real(call.alpha),
                                  Real(call.scale)},
           operands.loss());
}

template <class T, class Where>
void run_typed(const Where& where, const GroupSoftmax& call) {
  const int64_t pixels = call.input.size(2) * call.input.size(3);
  sweep<T>(where, call.input.size(0) * call.input.size(1) / call.classes, pixels,
           GroupSoftmaxFormula<T>{Operands<T>(call), pixels, call.classes},
           static_cast<T*>(nullptr));
}

template <class T, class Where>
void run_typed(const Where& where, const SmoothL1& call) {
  const Operands<T> operands(call);
  sweep<T>(where, 1, call.input.count(),
           SmoothL1Formula<T>{operands, call.target.data<T>(), call.inside.data<T>(),
                              call.outside.data<T>(), Wide<T>(call.beta),
                              Wide<T>(call.scale / call.input.size(0))},
           operands.loss());
}

template <class T, class Where>
void run_typed(const Where& where, const SigmoidCrossEntropy& call) {
  const Operands<T> operands(call);
  const int32_t* labels = call.labels.data<int32_t>();
  Wide<T>* count = call.normalize ? where.template scratch<Wide<T>>(1) : nullptr;
  if (count) sweep<Wide<T>>(where, 1, call.input.count(), LabelCount{labels}, count);
  sweep<T>(where, 1, call.input.count(),
           CrossEntropyFormula<T>{operands, labels, count, Wide<T>(call.scale)}, operands.loss());
}

template <class T, class Where>
void run_typed(const Where& where, const SelectSmoothL1& call) {
  const Operands<T> operands(call);
  const int64_t count = call.target.count();
  if (operands.is_backward && call.input.count() == 0) return;
  if (operands.is_backward) fill_zeros(where, call.out, call.input.count() * sizeof(T));
  Selection selection = selection_of(call);
  selection.owners = where.template scratch<int32_t>(call.input.count());
  for_each_index(where, count, selection);
  sweep<T>(where, count, 1,
           SelectFormula<T>{operands, selection, call.target.data<T>(), call.normalizer.data<T>(),
                            Wide<T>(call.beta), Wide<T>(call.scale)},
           operands.loss());
}

template <class Where, class Call>
void run_any(const Where& where, const Call& call) {
  visit_float(call.input.dtype(), [&](auto zero) { run_typed<decltype(zero)>(where, call); });
}

}  // namespace
}  // namespace opregistry::kernels
