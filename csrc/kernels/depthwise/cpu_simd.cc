#include "kernels/depthwise/definition.h"
#include "kernels/depthwise/groups.h"
#include "kernels/depthwise/pixels.h"
#include "kernels/depthwise/planes.h"

namespace opregistry::kernels {
namespace {

template <class T>
double tap_gradient_of_batch(const Depthwise& p, int filter, int tap) {
  double total = 0;
  for (int64_t n = 0; n < p.batch && total == total; ++n)
    total += tap_gradient<T>(p, n, filter, tap, {0, p.rows.in}, {0, p.columns.in});
  return total;
}

template <class T>
void add_up_filter_gradients(const Cpu& cpu, const Depthwise& p, PartialSums<Wide<T>> partials) {
  const int64_t parts = partials.parts, sums = int64_t{p.filters()} * (p.taps() + 1);
  cpu.parallel_for(sums, parts + 16, [&](int64_t begin, int64_t end, int) {
    std::vector<double> totals(end - begin);
    for (int64_t part = 0; part < parts; ++part) {
      const Wide<T>* row = partials.data + part * sums + begin;
      for (int64_t i = 0; i < end - begin; ++i) totals[i] += row[i];
    }
    for (int64_t i = begin; i < end; ++i) {
      double total = totals[i - begin];
      if (const int tap = i % (p.taps() + 1); total != total && p.dw.data && tap < p.taps())
        total = tap_gradient_of_batch<T>(p, i / (p.taps() + 1), tap);
      store_filter_gradient<T>(p, i, static_cast<Wide<T>>(total));
    }
  });
}

}  // namespace

void depthwise_forward(const SimdCpu& cpu, const Depthwise& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (p.channels_last()) pixels_forward<T>(cpu, p);
    else if (suits_groups<T>(p)) groups_forward<T>(cpu, p);
    else planes_forward<T>(cpu, p);
  });
}

void depthwise_backward(const SimdCpu& cpu, const Depthwise& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (suits_groups<T>(p)) {
      const PartialSums<Wide<T>> partials = groups_backward<T>(cpu, p);
      if (p.wants_filter_gradients()) add_up_filter_gradients<T>(cpu, p, partials);
      return;
    }
    if (p.wants_filter_gradients()) {
      add_up_filter_gradients<T>(cpu, p,
                                 p.channels_last() ? pixels_filter_gradients<T>(cpu, p)
                                                   : planes_filter_gradients<T>(cpu, p));
    }
    if (!p.dx.data || p.rows.in == 0 || p.columns.in == 0) return;
    if (p.channels_last()) pixels_data_gradient<T>(cpu, p);
    else planes_data_gradient<T>(cpu, p);
  });
}

}  // namespace opregistry::kernels
