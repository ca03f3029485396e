// A 2-D convolution in which each filter reads one channel.
#pragma once

#include "kernels/common/launcher.h"
#include "kernels/common/math.h"

namespace opregistry::kernels {

enum class Activation { None, Relu, Relu6, HardSwish };

// NaN stays NaN.
template <class V>
OPREGISTRY_INLINE V activated(Activation activation, V sum) {
  const bool is_gate = activation == Activation::HardSwish;
  const V most = splat<V>(activation == Activation::Relu ? INFINITY : 6);
  V bounded = sum + splat<V>(is_gate ? 3 : 0);
  bounded = bounded < 0 ? V{} : bounded;
  bounded = bounded > most ? most : bounded;
  if (is_gate) bounded = sum * (bounded * splat<V>(1.0 / 6));
  return activation == Activation::None ? sum : bounded;
}

struct Depthwise {
  struct Axis {
    int in, out, kernel, stride, pad, dilation;
  };
  struct Gradient {
    void* data = nullptr;  // null: not wanted
    bool add = false;
  };

  DType dtype;
  Layout layout;  // of x, y and their gradients
  int64_t batch;
  int channels, multiplier;
  Axis rows, columns;
  const void* x;
  const void* weight;
  // Forward only.
  const void* bias = nullptr;
  void* y = nullptr;
  Activation activation = Activation::None;
  // Backward only.
  const void* dy = nullptr;
  Gradient dx = {}, dw = {}, db = {};

  OPREGISTRY_INLINE int filters() const { return channels * multiplier; }
  OPREGISTRY_INLINE int taps() const { return rows.kernel * columns.kernel; }
  OPREGISTRY_INLINE bool channels_last() const { return layout == Layout::ChannelsLast; }
  OPREGISTRY_INLINE bool wants_filter_gradients() const { return dw.data || db.data; }
};

// Stores one total of the filters' gradients. A filter has one for each tap, and then its bias's.
template <class T>
OPREGISTRY_INLINE void store_filter_gradient(const Depthwise& p, int64_t index, Wide<T> total) {
  const int64_t filter = index / (p.taps() + 1), tap = index % (p.taps() + 1);
  const Depthwise::Gradient gradient = tap < p.taps() ? p.dw : p.db;
  if (!gradient.data) return;
  T& out = static_cast<T*>(gradient.data)[tap < p.taps() ? index - filter : filter];
  out = T(gradient.add ? Wide<T>(out) + total : total);
}

OPREGISTRY_DECLARE_LAUNCHER(depthwise_forward, Depthwise);
OPREGISTRY_DECLARE_LAUNCHER(depthwise_backward, Depthwise);

}  // namespace opregistry::kernels
