#include "kernels/depthwise/pixels.h"
#include "kernels/depthwise/planes.h"

namespace opregistry::kernels {
namespace {

template <class T>
void filter_gradients(const Cpu& cpu, const Depthwise& p) {
  int64_t parts = 0;
  const Rows<Wide<T>> partials = p.channels_last() ? pixels_filter_gradients<T>(cpu, p, parts)
                                                   : planes_filter_gradients<T>(cpu, p, parts);
  cpu.parallel_for(partials.pitch, parts + 16, [&](int64_t begin, int64_t end, int) {
    std::vector<double> totals(end - begin);
    for (int64_t part = 0; part < parts; ++part) {
      const Wide<T>* row = partials.data + part * partials.pitch + begin;
      for (int64_t i = 0; i < end - begin; ++i) totals[i] += row[i];
    }
    for (int64_t i = begin; i < end; ++i)
      store_filter_gradient<T>(p, i, static_cast<Wide<T>>(totals[i - begin]));
  });
}

}  // namespace

void depthwise_forward(const SimdCpu& cpu, const Depthwise& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (p.channels_last()) pixels_forward<T>(cpu, p);
    else planes_forward<T>(cpu, p);
  });
}

void depthwise_backward(const SimdCpu& cpu, const Depthwise& p) {
  visit_float(p.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (p.wants_filter_gradients()) filter_gradients<T>(cpu, p);
    if (!p.dx.data || p.rows.in == 0 || p.columns.in == 0) return;
    if (p.channels_last()) pixels_data_gradient<T>(cpu, p);
    else planes_data_gradient<T>(cpu, p);
  });
}

}  // namespace opregistry::kernels
