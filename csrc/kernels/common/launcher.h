// Declares a kernel's two entry points, and picks the CPU's instruction set at run time.
#pragma once

#include "opregistry/host.h"

namespace opregistry::kernels {

enum class Isa { Baseline, Avx2, Avx512 };

// The widest that this processor has. The variable OPREGISTRY_CPU_ISA may ask for less.
OPREGISTRY_API Isa cpu_isa();
OPREGISTRY_API const char* name_of(Isa isa);

template <Isa>
struct CpuWith : Cpu {
  explicit CpuWith(const Cpu& cpu) : Cpu(cpu) {}
};

template <class Function>
void with_widest_isa(const Cpu& cpu, Function function) {
#if defined(__x86_64__)
  if (cpu_isa() == Isa::Avx512) return function(CpuWith<Isa::Avx512>(cpu));
  if (cpu_isa() == Isa::Avx2) return function(CpuWith<Isa::Avx2>(cpu));
#endif
  function(CpuWith<Isa::Baseline>(cpu));
}

}  // namespace opregistry::kernels

// Adapters call `name(context, args)`. A family's cuda.cu defines the Cuda overload. Its
// cpu_simd.cc, which is compiled once for each Isa, defines the overload for SimdCpu.
#define OPREGISTRY_DECLARE_LAUNCHER(name, Args)                            \
  void name(const Cuda&, const Args&);                                     \
  void name(const CpuWith<Isa::Baseline>&, const Args&);                   \
  void name(const CpuWith<Isa::Avx2>&, const Args&);                       \
  void name(const CpuWith<Isa::Avx512>&, const Args&);                     \
  inline void name(const Cpu& cpu, const Args& args) {                     \
    with_widest_isa(cpu, [&](const auto& chosen) { name(chosen, args); }); \
  }                                                                        \
  static_assert(true)

// For a function that a file named *_both.cc defines for ThisDevice.
#define OPREGISTRY_DECLARE_FOR_BOTH(name, ...) \
  void name(const Cpu&, __VA_ARGS__);          \
  void name(const Cuda&, __VA_ARGS__)
