// The inner loops over interleaved planes. Each walks down a strip that is a few outputs wide.
#pragma once

#include "kernels/depthwise/correlate.h"
#include "kernels/depthwise/depthwise.h"

namespace opregistry::kernels {
namespace {

// Pointers are to the strip's first column. Tap (i, j) is at i * across.kernel + j.
template <class V>
struct Strip {
  Depthwise::Axis down, across;
  int rows, pitch;  // rows of output, and the padded input's width
  const V* weights;
  const V* x;
  V* y;       // in the backward pass, its gradient
  V* dx;      // null: not wanted
  V* totals;  // of the taps and then the bias. Null: not wanted
  V bias;
};

// K taps in a row at stride S, for kWidth outputs. Calls body(input, tap, output) for all that meet
// at one input, between before(input) and after(input).
template <int K, int S, int kWidth, class Before, class Body, class After>
OPREGISTRY_INLINE void for_each_meeting(Before before, Body body, After after) {
#pragma GCC unroll 32
  for (int input = 0; input < (kWidth - 1) * S + K; ++input) {
    auto value = before(input);
#pragma GCC unroll 8
    for (int k = 0; k < kWidth; ++k) {
      if (input >= k * S && input < k * S + K) body(value, input - k * S, k);
    }
    after(input, value);
  }
}

// Calls body(offset in the input, first tap, stride) for each run of K taps under a row of output.
// K = 1 stands for any geometry, whose stride is not a constant.
template <int K, class V, class Body>
OPREGISTRY_INLINE void for_each_run(const Strip<V>& s, int row, Body body) {
  int at = row * s.down.stride * s.pitch;
  for (int i = 0; i < s.down.kernel; ++i, at += s.down.dilation * s.pitch) {
    if constexpr (K > 1) {
      body(at, i * K, 1);
    } else {
      for (int j = 0; j < s.across.kernel; ++j)
        body(at + j * s.across.dilation, i * s.across.kernel + j, s.across.stride);
    }
  }
}

template <int K, int S, int kWidth, class V>
void forward_strip(const Strip<V> s) {
  for (int row = 0; row < s.rows; ++row) {
    V sums[kWidth];
#pragma GCC unroll 8
    for (V& sum : sums) sum = s.bias;
    for_each_run<K>(s, row, [&](int at, int tap, int step) __attribute__((always_inline)) {
      V w[K];
#pragma GCC unroll 8
      for (int j = 0; j < K; ++j) w[j] = s.weights[tap + j];
      for_each_meeting<K, S, kWidth>([&](int input) { return in_register(s.x[at + input * step]); },
                                     [&](V value, int j, int k) { sums[k] += w[j] * value; },
                                     [](int, V) {});
    });
#pragma GCC unroll 8
    for (int k = 0; k < kWidth; ++k) s.y[row * s.across.out + k] = sums[k];
  }
}

// The data's gradient is scattered, so that a stride needs no case of its own.
template <int K, int S, int kWidth, class V>
void backward_strip(const Strip<V> s) {
  for (int row = 0; row < s.rows; ++row) {
    V dy[kWidth];
#pragma GCC unroll 8
    for (int k = 0; k < kWidth; ++k) dy[k] = s.y[row * s.across.out + k];
    if (s.dx) {
      for_each_run<K>(s, row, [&](int at, int tap, int step) __attribute__((always_inline)) {
        V w[K];
#pragma GCC unroll 8
        for (int j = 0; j < K; ++j) w[j] = s.weights[tap + j];
        for_each_meeting<K, S, kWidth>([&](int input) { return s.dx[at + input * step]; },
                                       [&](V& sum, int j, int k) { sum += w[j] * dy[k]; },
                                       [&](int input, V sum) { s.dx[at + input * step] = sum; });
      });
    }
    if (!s.totals) continue;
    V bias = dy[0];
#pragma GCC unroll 8
    for (int k = 1; k < kWidth; ++k) bias += dy[k];
    s.totals[s.down.kernel * s.across.kernel] += bias;
    for_each_run<K>(s, row, [&](int at, int tap, int step) __attribute__((always_inline)) {
      V sums[K];
      for_each_meeting<K, S, kWidth>(
          [&](int input) { return in_register(s.x[at + input * step]); },
          [&](V value, int j, int k) { sums[j] = k ? sums[j] + dy[k] * value : dy[k] * value; },
          [](int, V) {});
#pragma GCC unroll 8
      for (int j = 0; j < K; ++j) s.totals[tap + j] += sums[j];
    });
  }
}

// Cuts the rows of output into strips, each with the loops that suit it.
template <class V>
class Strips {
 public:
  explicit Strips(const Depthwise::Axis& across) {
    if constexpr (std::is_same_v<Lane<V>, float>) {
      if (attempt<3, 1>(across) || attempt<3, 2>(across) || attempt<5, 1>(across) ||
          attempt<5, 2>(across) || attempt<7, 1>(across) || attempt<7, 2>(across))
        return;
    }
    cut<1, 1>(across.out);
  }

  void forward(const Strip<V>& whole) const {
    for (const Loops& each : loops_) each.forward(at_column(whole, each.column));
  }
  void backward(const Strip<V>& whole) const {
    for (const Loops& each : loops_) each.backward(at_column(whole, each.column));
  }

 private:
  struct Loops {
    int column;
    void (*forward)(Strip<V>), (*backward)(Strip<V>);
  };

  template <int K, int S>
  bool attempt(const Depthwise::Axis& across) {
    return across.kernel == K && across.stride == S && across.dilation == 1 &&
           (cut<K, S>(across.out), true);
  }

  // Widths of 7, 5 and 4 add up to any width but 1, 2, 3 and 6.
  template <int K, int S>
  void cut(int width) {
    for (int column = 0; column < width;) {
      const int left = width - column;
      if (left >= 7 && left != 8 && left != 9 && left != 10 && left != 13) add<K, S, 7>(column);
      else if (left >= 5 && left != 8) add<K, S, 5>(column);
      else if (left >= 4) add<K, S, 4>(column);
      else add<1, 1, 1>(column);
    }
  }

  template <int K, int S, int kWidth>
  void add(int& column) {
    loops_.push_back({column, forward_strip<K, S, kWidth, V>, backward_strip<K, S, kWidth, V>});
    column += kWidth;
  }

  static Strip<V> at_column(Strip<V> strip, int column) {
    strip.x += column * strip.across.stride, strip.y += column;
    if (strip.dx) strip.dx += column * strip.across.stride;
    return strip;
  }

  std::vector<Loops> loops_;
};

}  // namespace
}  // namespace opregistry::kernels
