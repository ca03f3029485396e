#include <numeric>

#include "kernels/common/simd.h"

namespace opregistry::kernels {
namespace {

constexpr int kClassesPerRow = 1;
constexpr bool kRereadsCheaply = true;
// Sums are taken over pieces of this size, so the thread count does not change them.
constexpr int64_t kPiece = 1024;

typedef int32_t ManyLabels __attribute__((vector_size(kVectorBytes)));
typedef int32_t FewLabels __attribute__((vector_size(kVectorBytes / 2)));

template <class T>
struct VectorRun {
  using V = Vec<T>;

  OPREGISTRY_INLINE V load(const T* row) const { return kernels::load(row + at, count); }
  OPREGISTRY_INLINE void store(T* row, V value) const { kernels::store(row + at, value, count); }

  OPREGISTRY_INLINE V labels(const int32_t* row) const {
    using Labels = std::conditional_t<std::is_same_v<T, double>, FewLabels, ManyLabels>;
    if (count == kLanes<T>) return __builtin_convertvector(read_as<Labels>(row + at), V);
    V values = {};
    for (int i = 0; i < count; ++i) values[i] = row[at + i];
    return values;
  }

  int64_t at;
  int count;
};

template <class T, class Formula>
void sweep(const Cpu& cpu, int64_t rows, int64_t width, const Formula& shared, T* total) {
  const int64_t pieces = ceil_div(width, kPiece);
  std::vector<double> sums(rows * pieces);
  cpu.parallel_for(sums.size(), 4 * std::min(width, kPiece), [&](int64_t begin, int64_t end, int) {
    const Formula formula = shared;  // a copy that no store can alias
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index / pieces, first = index % pieces * kPiece;
      const int64_t last = std::min(first + kPiece, width);
      Vec<T> sum = {};
      for (int64_t at = first; at < last; at += kLanes<T>) {
        const int count = std::min<int64_t>(kLanes<T>, last - at);
        const Vec<T> share = formula(row, VectorRun<T>{at, count});
        sum += count == kLanes<T> ? share : first_lanes<Vec<T>>(count) ? share : Vec<T>{};
      }
      sums[index] = sum_lanes(sum);
    }
  });
  if (total) *total = T(static_cast<Wide<T>>(std::accumulate(sums.begin(), sums.end(), 0.0)));
}

template <class Body>
void for_each_index(const Cpu&, int64_t count, const Body& body) {
  for (int64_t index = 0; index < count; ++index) body(index);
}

}  // namespace
}  // namespace opregistry::kernels

#include "kernels/detectron_loss/formulas.h"

namespace opregistry::kernels {

void run_detectron(const SimdCpu& cpu, const SigmoidFocal& call) { run_any<Cpu>(cpu, call); }
void run_detectron(const SimdCpu& cpu, const GroupSoftmax& call) { run_any<Cpu>(cpu, call); }
void run_detectron(const SimdCpu& cpu, const SmoothL1& call) { run_any<Cpu>(cpu, call); }
void run_detectron(const SimdCpu& cpu, const SigmoidCrossEntropy& call) { run_any<Cpu>(cpu, call); }

void run_detectron(const SimdCpu& cpu, const SelectSmoothL1& call) {
  const Selection selection = selection_of(call);
  for (int64_t index = 0; index < call.target.count(); index += 4) {
    OPREGISTRY_CHECK(selection.element(index) >= 0, "location ", index / 4,
                     " is outside Y_hat, which is ", call.input.shape());
  }
  run_any<Cpu>(cpu, call);
}

}  // namespace opregistry::kernels
