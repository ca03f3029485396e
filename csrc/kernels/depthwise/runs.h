// The innermost step of all the CPU's loops: a run of taps meets a block of results.
#pragma once

#include "kernels/common/shuffle.h"
#include "kernels/depthwise/cpu_plan.h"

// For a lambda that works on a block's registers.
#define OPREGISTRY_INLINED __attribute__((always_inline))

namespace opregistry::kernels::depthwise {
namespace {

// Every form is slow to compile, so only float has them, and not on x86 processors without AVX2.
#if defined(__x86_64__) && !defined(__AVX2__)
template <class T>
constexpr bool kHasForms = false;
#else
template <class T>
constexpr bool kHasForms = std::is_same_v<T, float>;
#endif

// A run of K taps that move on by S taps from one result to the next, so that a loaded vector
// serves several.
template <int K, int S>
struct Form {
  static constexpr bool kGeneral = K == 0;
  static constexpr int kTaps = kGeneral ? 1 : K, kStep = S;

  // Calls product(source's vector, tap, result) for all that meet. The run's sources are read(at),
  // read(at + step) and so on, where `present` has their bit.
  template <class Read, class Product>
  OPREGISTRY_INLINE static void for_each_product(unsigned present, int64_t at, int64_t step,
                                                 Read read, Product product) {
    present = opaque(present);
#pragma GCC unroll 32
    for (int i = 0; i < (kBlock - 1) * S + kTaps; ++i, at = opaque(at + step)) {
      if (__builtin_expect(!(present & 1u << i), false)) continue;
      // Otherwise the compiler loads the vector again for each product.
      const auto value = kGeneral ? read(at) : in_register(read(at));
#pragma GCC unroll 8
      for (int t = 0; t < kTaps; ++t) {
        if (i >= t && (i - t) % S == 0 && (i - t) / S < kBlock) product(value, t, (i - t) / S);
      }
    }
  }

 private:
  // Keeps the compiler from working out every offset and test beforehand, and spilling them.
  template <class Integer>
  OPREGISTRY_INLINE static Integer opaque(Integer value) {
    asm volatile("" : "+r"(value));
    return value;
  }
};

// For any geometry: each tap is a run of its own.
using GeneralForm = Form<0, 1>;

// Calls function(form) and returns true if one of these forms suits the phase.
template <int S, int... K, class Function>
bool visit_form(const Phase& phase, Function function) {
  return phase.source_step == S * phase.spacing &&
         ((phase.taps == K && (function(Form<K, S>{}), true)) || ...);
}

// A block is read across its rows or pixels, an order that the processor's prefetcher does not
// follow. So each block asks for its share of what lies ahead in memory.
struct Lookahead {
  template <int kBytes>
  OPREGISTRY_INLINE void tick() {
    prefetch<kBytes>(reinterpret_cast<const char*>(address), 0);
    address += pace;
  }

  uintptr_t address, pace;
};

}  // namespace
}  // namespace opregistry::kernels::depthwise
