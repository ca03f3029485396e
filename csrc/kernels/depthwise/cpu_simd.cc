#include "kernels/depthwise/planes.h"
#include "kernels/depthwise/small_planes.h"

namespace opregistry::kernels {
namespace depthwise {
namespace {

template <class Real>
[[gnu::noinline]] void forward(const Cpu& cpu, const Depthwise& p, const Operands<Real>& operands) {
  if (p.channels_last()) pixels_forward(cpu, p, operands);
  else if (SmallPlanes<Real>::suits(p)) SmallPlanes<Real>(p, operands).forward(cpu);
  else planes_forward(cpu, p, operands);
}

template <class Real>
[[gnu::noinline]] void backward(const Cpu& cpu, const Depthwise& p,
                                const Operands<Real>& operands) {
  if (p.channels_last()) pixels_backward(cpu, p, operands);
  else if (SmallPlanes<Real>::suits(p)) SmallPlanes<Real>(p, operands).backward(cpu);
  else PlanesBackward<Real>(p, operands).run(cpu);
}

}  // namespace
}  // namespace depthwise

void depthwise_forward(const SimdCpu& cpu, const Depthwise& p) {
  visit_float(p.dtype, [&](auto zero) {
    depthwise::forward<Wide<decltype(zero)>>(cpu, p, {cpu, p, zero, p.y});
  });
}

void depthwise_backward(const SimdCpu& cpu, const Depthwise& p) {
  visit_float(p.dtype, [&](auto zero) {
    depthwise::backward<Wide<decltype(zero)>>(cpu, p, {cpu, p, zero, p.dy});
  });
}

}  // namespace opregistry::kernels
