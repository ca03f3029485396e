#include "kernels/keypoints/keypoints.h"

namespace opregistry::kernels {

void find_keypoints(const Cpu& cpu, const Keypoints& p) {
  const int64_t cells = p.size * p.size;
  cpu.parallel_for(p.rois * p.keypoints, cells, [&](int64_t begin, int64_t end, int) {
    for (int64_t index = begin; index < end; ++index) {
      const float *map = p.maps + index * cells, *top = std::max_element(map, map + cells);
      double total = 0;
      for (int64_t i = 0; p.with_probability && i < cells; ++i) total += std::exp(map[i] - *top);
      store_peak(p, index, top - map, total);
    }
  });
}

}  // namespace opregistry::kernels
