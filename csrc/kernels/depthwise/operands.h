// The convolution's tensors as the CPU's passes see them. The passes are compiled for
// float and double only, and reach the half types through the few functions here.
#pragma once

#include "kernels/common/scratch_slices.h"
#include "kernels/depthwise/runs.h"

namespace opregistry::kernels::depthwise {
namespace {

// Part of a tensor, or a copy of that part. The tensor's element i is data[origin + i].
template <class Real>
struct Window {
  Real* data;
  int64_t origin;
};

// A tensor of any element type, read and written as Real.
template <class Real>
class Elements {
  static constexpr int kCount = kLanes<Real>;

 public:
  template <class T>
  Elements(T, const void* data, int64_t size)
      : data_(static_cast<char*>(const_cast<void*>(data))),
        size_(size),
        bytes_(sizeof(T)),
        read_(widen<T>),
        write_(narrow<T>) {}

  explicit operator bool() const { return data_; }
  void* at(int64_t index) const { return data_ + index * bytes_; }
  // Null where the type is narrower than Real.
  Real* in_place() const {
    return bytes_ == sizeof(Real) ? reinterpret_cast<Real*>(data_) : nullptr;
  }

  // Fills whole vectors.
  void read(int64_t first, int64_t count, Real* to) const { read_(at(first), count, to); }
  void write(int64_t first, int64_t count, const Real* from,
             Activation activation = Activation::None) const {
    write_(at(first), count, from, activation);
  }

  // Elements `first` to first + count, counted from `base`, with a vector's length of anything on
  // either side. The buffer is used if the tensor itself will not do.
  Window<const Real> readable(int64_t base, int64_t first, int64_t count, Real* buffer) const {
    if (in_place() && base + first >= kCount && base + first + count + kCount <= size_)
      return {in_place(), base};
    read(base + first, count, buffer + kCount);
    return {buffer, kCount - first};
  }
  static int64_t buffer_size(int64_t count) { return round_up(count, kCount) + 2 * kCount; }

  Lookahead lookahead(int64_t first, int64_t per_tick) const {
    return {reinterpret_cast<uintptr_t>(data_) + first * bytes_,
            static_cast<uintptr_t>(per_tick * bytes_)};
  }

 private:
  template <class T>
  static void widen(const void* from, int64_t count, Real* to) {
    for_each_vector<T>(0, count, [=](int64_t at, auto lanes) {
      store(to + at, load(static_cast<const T*>(from) + at, lanes));
    });
  }
  template <class T>
  static void narrow(void* to, int64_t count, const Real* from, Activation activation) {
    for_each_vector<T>(0, count, [=](int64_t at, auto lanes) {
      store(static_cast<T*>(to) + at, activated(activation, load(from + at, lanes)), lanes);
    });
  }

  char* data_;
  int64_t size_, bytes_;
  void (*read_)(const void*, int64_t, Real*);
  void (*write_)(void*, int64_t, const Real*, Activation);
};

template <class Real>
struct Operands {
  // In the backward pass, `y` is its gradient.
  template <class T>
  Operands(const Cpu& cpu, const Depthwise& p, T zero, const void* y)
      : in_size(int64_t{p.rows.in} * p.columns.in),
        out_size(int64_t{p.rows.out} * p.columns.out),
        x(zero, p.x, p.batch * p.channels * in_size),
        y(zero, y, p.batch * p.filters() * out_size),
        dx(zero, p.dx.data, p.batch * p.channels * in_size),
        dw(zero, p.dw.data, int64_t{p.filters()} * p.taps()),
        db(zero, p.db.data, p.filters()) {
    widen_filters(cpu, p, {zero, p.weight, int64_t{p.filters()} * p.taps()},
                  {zero, p.bias, p.filters()});
  }

  const int64_t in_size, out_size;  // of a plane
  const Elements<Real> x, y, dx, dw, db;
  // The weights have a zero before them and a vector of zeros after them. Missing biases are zeros.
  Real *weights, *biases;

  bool weights_are_finite() const {
    Bits<Vec<Real>> nans = {};
    for (const Real* at = weights; at + kLanes<Real> < biases; at += kLanes<Real>)
      nans |= bit_cast<decltype(nans)>(load(at) - load(at));
    return sum_lanes(bit_cast<Vec<Real>>(nans)) == 0;
  }

 private:
  [[gnu::noinline]] void widen_filters(const Cpu& cpu, const Depthwise& p,
                                       const Elements<Real>& weight, const Elements<Real>& bias) {
    const int64_t count = int64_t{p.filters()} * p.taps();
    weights = cpu.scratch<Real>(count + p.filters() + 3 * kLanes<Real>) + kLanes<Real>;
    biases = weights + count + kLanes<Real>;
    weights[-1] = 0;
    weight.read(0, count, weights);
    store(weights + count, Vec<Real>{});
    if (bias) bias.read(0, p.filters(), biases);
    else std::fill_n(biases, p.filters(), 0);
  }
};

}  // namespace
}  // namespace opregistry::kernels::depthwise
