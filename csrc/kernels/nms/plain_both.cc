#include "kernels/common/any_float.h"
#include "kernels/common/ports.h"
#include "kernels/nms/lists.h"
#include "kernels/nms/nms.h"

namespace opregistry::kernels {
namespace {

template <class T>
void plain_nms_of(Arena<ThisDevice> arena, const PlainNms& nms) {
  const T *boxes = nms.boxes.data<T>(), *scores = static_cast<const T*>(nms.scores);
  const bool is_hard = std::holds_alternative<HardNms>(nms.method);
  Lists<T> list = full_lists<T>(arena, 1, nms.boxes.size(0), [=] OPREGISTRY_BODY(int, int i) {
    const T score = scores ? scores[i] : 0;
    return Candidate<T>{is_hard && score != score ? T(INFINITY) : score, i};
  });
  if (scores && is_hard) rank(arena, list, {});
  suppress(arena, list, {boxes, 4, {nms.plus_one}}, nms.method);

  const int64_t count = total_size(arena, list);
  int64_t* kept = sized<int64_t>(nms.kept, {count});
  T* rows = nms.detections ? sized<T>(*nms.detections, {count, 5}) : nullptr;
  for_each(arena, count, [=] OPREGISTRY_BODY(int64_t i) {
    const Candidate<T> found = list[0][i];
    kept[i] = found.index;
    if (rows) copy_row(boxes + 4 * kept[i], 4, rows + 5 * i), rows[5 * i + 4] = found.score;
  });
}

}  // namespace

void plain_nms(const ThisDevice& device, const PlainNms& nms) {
  visit_wide(nms.boxes.dtype(),
             [&](auto zero) { plain_nms_of<decltype(zero)>(Arena(device), nms); });
}

}  // namespace opregistry::kernels
