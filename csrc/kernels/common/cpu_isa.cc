#include <cstdlib>
#include <string>

#include "kernels/common/launcher.h"

namespace opregistry::kernels {
namespace {

Isa widest_supported() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::Baseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::Avx512 : Isa::Avx2;
#else
  return Isa::Baseline;
#endif
}

Isa choose() {
  const char* wanted = std::getenv("OPREGISTRY_CPU_ISA");
  if (!wanted || !*wanted) return widest_supported();
  for (Isa isa : {Isa::Baseline, Isa::Avx2, Isa::Avx512}) {
    if (std::string(wanted) == name_of(isa)) return std::min(isa, widest_supported());
  }
  throw Error(text("OPREGISTRY_CPU_ISA must be baseline, avx2 or avx512, got '", wanted, "'"));
}

}  // namespace

const char* name_of(Isa isa) {
  return isa == Isa::Avx512 ? "avx512" : isa == Isa::Avx2 ? "avx2" : "baseline";
}

Isa cpu_isa() {
  static const Isa chosen = choose();
  return chosen;
}

}  // namespace opregistry::kernels
