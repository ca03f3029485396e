// Runs a formula over flat tensors on the CPU. A source is a `const T*` or an Operand.
// Both drivers return whether the formula gave a NaN, which is the caller's cue to check its data.
#pragma once

#include <atomic>
#include <numeric>

#include "kernels/common/operand.h"
#include "kernels/common/simd.h"

namespace opregistry::kernels {
namespace {

// Sums are taken in chunks of this size, so the thread count does not change them.
constexpr int64_t kChunk = 4096;

template <class T>
OPREGISTRY_INLINE Vec<T> read(const T* source, int64_t at, int count) {
  return load(source + at, count);
}

template <class T>
OPREGISTRY_INLINE Vec<T> read(const Operand& source, int64_t at, int count) {
  const T* data = static_cast<const T*>(source.data);
  if (source.kind == Operand::Kind::Ones) return splat<Vec<T>>(1);
  if (source.kind == Operand::Kind::Single) return splat<Vec<T>>(*data);
  if (source.kind == Operand::Kind::Dense) return load(data + at, count);
  T gathered[kLanes<T>] = {};
  source.gather(at, count, gathered);
  return load(gathered);
}

template <class T, class Formula, class... Sources>
bool map_elements(const Cpu& cpu, int64_t count, T* out, Formula formula, Sources... sources) {
  std::atomic<bool> saw_nan = false;
  cpu.parallel_for(ceil_div(count, kChunk), kChunk, [=, &saw_nan](int64_t begin, int64_t end, int) {
    Vec<T> checksum = {};
    const auto body = [=, &checksum](int64_t at, auto lanes) {
      const Vec<T> value = formula(read<T>(sources, at, lanes)...);
      checksum += value;
      store(out + at, value, lanes);
    };
    for_each_vector<T>(begin * kChunk, std::min(count, end * kChunk), body);
    if (std::isnan(sum_lanes(checksum))) saw_nan = true;
  });
  return saw_nan;
}

template <class T, class Formula, class... Sources>
bool sum_elements(const Cpu& cpu, int64_t count, double factor, T* out, Formula formula,
                  Sources... sources) {
  std::vector<double> partials(ceil_div(count, kChunk));
  cpu.parallel_for(partials.size(), kChunk, [=, &partials](int64_t begin, int64_t end, int) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      Vec<T> total = {};
      const auto body = [=, &total](int64_t at, auto lanes) {
        const Vec<T> value = formula(read<T>(sources, at, lanes)...);
        total += lanes == kLanes<T> ? value : first_lanes<Vec<T>>(lanes) ? value : Vec<T>{};
      };
      for_each_vector<T>(chunk * kChunk, std::min(count, (chunk + 1) * kChunk), body);
      partials[chunk] = sum_lanes(total);
    }
  });
  const double total = std::accumulate(partials.begin(), partials.end(), 0.0);
  *out = T(static_cast<Wide<T>>(total * factor));
  return std::isnan(total);
}

}  // namespace
}  // namespace opregistry::kernels
