// The inner loop of hard NMS on the CPU, which is compiled for each instruction set.
#pragma once

#include "kernels/nms/formulas.h"

namespace opregistry::kernels {

// Room for the five columns of this many kept boxes, each padded to whole vectors.
inline int64_t scan_column_size(int64_t count) { return round_up(count, 16); }

struct NmsScan {
  DType dtype;
  const void* boxes;  // Box<T>, ranked
  int64_t count;
  Measure measure;
  HardNms method;  // with a limit that is at most `count`
  void* columns;   // 5 * scan_column_size(limit) zeros
  int64_t* kept;   // positions in `boxes`
  int64_t* kept_count;
};

OPREGISTRY_DECLARE_LAUNCHER(scan_ranked_boxes, NmsScan);

}  // namespace opregistry::kernels
