// The gradients of the weights and biases on the CPU, from their sums over each part of the batch.
#pragma once

#include "kernels/depthwise/operands.h"

namespace opregistry::kernels::depthwise {
namespace {

// A part holds groups of `lanes` filters, and a group holds their sums for each tap in turn and
// then for the bias. The last group overlaps the one before, if there is one, so as to be full.
template <class Real>
class FilterSums {
 public:
  FilterSums(const Cpu& cpu, const Depthwise& p, int64_t parts, int lanes)
      : p_(p),
        parts_(parts),
        lanes_(lanes),
        groups_(ceil_div(p.filters(), lanes)),
        group_size_((p.taps() + 1) * lanes),
        space_(cpu, p.wants_filter_gradients() ? parts : 0, groups_ * group_size_) {}

  // Null if no sums are wanted.
  Real* at(int64_t part, int group) const {
    return p_.wants_filter_gradients() ? space_[part] + group * group_size_ : nullptr;
  }

  void store_gradients(const Cpu& cpu, const Operands<Real>& operands) const {
    if (!p_.wants_filter_gradients()) return;
    const int64_t taps = p_.taps();
    Real *weights = cpu.scratch<Real>((taps + 1) * p_.filters()),
         *biases = weights + taps * p_.filters();
    cpu.parallel_for(groups_, (parts_ + 4) * group_size_, [&](int64_t begin, int64_t end, int) {
      std::vector<double> totals(group_size_);
      for (int group = begin; group < end; ++group) {
        add_parts(group, totals.data());
        const int last = std::min((group + 1) * lanes_, p_.filters());
        for (int filter = group * lanes_; filter < last; ++filter) {
          const double* own = &totals[filter - std::max(last - lanes_, 0)];
          for (int tap = 0; tap < taps && operands.dw; ++tap) {
            const double total = own[tap * lanes_];
            weights[filter * taps + tap] =
                total == total ? total : plain_tap_gradient(p_, filter, tap);
          }
          biases[filter] = own[taps * lanes_];
        }
      }
    });
    put(cpu, weights, taps * p_.filters(), operands.dw, p_.dw.add);
    put(cpu, biases, p_.filters(), operands.db, p_.db.add);
  }

 private:
  void add_parts(int group, double* totals) const {
    std::fill_n(totals, group_size_, 0);
    for (int64_t part = 0; part < parts_; ++part) {
      const Real* from = at(part, group);
      int64_t i = 0;
      for (; i + 8 <= group_size_; i += 8) {
#pragma GCC unroll 8
        for (int k = 0; k < 8; ++k) totals[i + k] += from[i + k];
      }
      for (; i < group_size_; ++i) totals[i] += from[i];
    }
  }

  static void put(const Cpu& cpu, Real* sums, int64_t count, const Elements<Real>& gradient,
                  bool add) {
    if (!gradient) return;
    if (add) {
      Real* before = cpu.scratch<Real>(Elements<Real>::buffer_size(count));
      gradient.read(0, count, before);
      for (int64_t i = 0; i < count; ++i) sums[i] += before[i];
    }
    gradient.write(0, count, sums);
  }

  const Depthwise& p_;
  const int64_t parts_;
  const int lanes_;
  const int64_t groups_, group_size_;
  const ScratchSlices<Real> space_;
};

}  // namespace
}  // namespace opregistry::kernels::depthwise
