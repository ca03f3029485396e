#include "kernels/box_coding/coders.h"
#include "kernels/common/any_float.h"
#include "kernels/nms/lists.h"

namespace opregistry::kernels {
namespace {

template <class T>
void code_boxes_in(const ThisDevice& device, const BoxCoder p) {
  const T *priors = static_cast<const T*>(p.priors), *targets = static_cast<const T*>(p.targets),
          *variances = static_cast<const T*>(p.variances), one = p.plus_one;
  for_each(device, p.rows, p.columns, [=] OPREGISTRY_BODY(int64_t row, int64_t column) {
    const int64_t prior = p.has_prior_for_each_row ? row : column,
                  at = (row * p.columns + column) * 4;
    const Centred<T> anchor = centred(read_four(priors + prior * 4), one);
    T factors[4], *out = static_cast<T*>(p.out) + at;
    for (int i = 0; i < 4; ++i)
      factors[i] = variances ? variances[prior * 4 + i] : p.shared_variance[i];
    if (p.encodes) {
      const Deltas<T> deltas = encode(anchor, centred_evenly(read_four(targets + row * 4), one));
      for (int i = 0; i < 4; ++i) out[i] = deltas[i] / factors[i];
    } else {
      const Centred<T> box = decode(anchor, scaled(read_four(targets + at), factors));
      copy_row(corners(box, one).data(), 4, out);
    }
  });
}

template <class T>
void make_priors_in(Arena<ThisDevice> arena, const PriorGrid p, const PriorSizes& given) {
  const std::array<float, 2>* sizes = on_device(arena, given);
  const int64_t per_cell = given.size();
  const T width = p.image_width, height = p.image_height;
  const bool spreads = p.step_x == 0 || p.step_y == 0;
  const T step_x = spreads ? width / p.columns : p.step_x,
          step_y = spreads ? height / p.rows : p.step_y;
  for_each(arena, p.rows, p.columns, [=] OPREGISTRY_BODY(int64_t row, int64_t column) {
    const T x = (column + p.offset) * step_x, y = (row + p.offset) * step_y;
    for (int64_t k = 0, at = (row * p.columns + column) * per_cell * 4; k < per_cell; ++k) {
      Corners<T> prior = corners<T>({x, y, sizes[k][0], sizes[k][1]}, 0);
      for (int i = 0; i < 4; ++i) prior[i] /= i % 2 ? height : width;
      if (p.clips) prior = clipped<T>(prior, 1, 1);
      for (int i = 0; i < 4; ++i, ++at)
        static_cast<T*>(p.boxes)[at] = prior[i], static_cast<T*>(p.variances)[at] = p.variance[i];
    }
  });
}

}  // namespace

void decode_rois(const ThisDevice& device, const RoiDecoding& given) {
  const RoiDecoding p = given;
  const int columns = p.transform.columns, stride = columns + p.is_indexed;
  for (int64_t row = 0; kChecksData && p.is_indexed && row < p.rows; ++row) {
    const float image = p.rois[row * stride];
    OPREGISTRY_CHECK(image >= 0 && image < p.images, "roi ", row, " is of image ", image,
                     ", but im_info has ", p.images);
  }
  // Caffe2 counts each image's rois, and then takes them to be in the order of the images.
  Arena arena(device);
  const Lists<float> by_image = select<float>(
      arena, p.images, p.rows, [=] OPREGISTRY_BODY(int image, int row, Candidate<float>& found) {
        const float named = p.is_indexed ? p.rois[int64_t{row} * stride] : 0;
        found = {0, row};
        return named >= image && named < image + 1;
      });
  for_each(arena, p.images,
           [=] OPREGISTRY_BODY(int64_t image) { p.batch_splits[image] = by_image.size(image); });

  for_each(arena, p.rows, p.classes, [=] OPREGISTRY_BODY(int64_t row, int64_t label) {
    const int64_t at = (row * p.classes + label) * columns;
    int64_t image = 0, counted = 0;
    for (int64_t i = 0; i < p.images; ++i) image += (counted += by_image.size(i)) <= row;
    BoxAndAngle box = {NAN, NAN, NAN, NAN, NAN};
    if (counted == p.rows) {
      const float *info = p.image_info + image * 3, scale = info[2];
      const float* roi = p.rois + row * stride + p.is_indexed;
      BoxAndAngle anchor = {}, deltas = {};
      for (int i = 0; i < 4; ++i)
        anchor[i] = roi[i] / scale, deltas[i] = p.deltas[at + i] / p.weights[i];
      if (columns == 5) anchor[4] = roi[4], deltas[4] = p.deltas[at + 4];
      box = p.transform(anchor, deltas, std::trunc(info[0] / scale + 0.5),
                        std::trunc(info[1] / scale + 0.5));
      for (int i = 0; i < 4; ++i) box[i] *= p.scales_back ? scale : 1;
    }
    copy_row(box.data(), columns, p.boxes + at);
  });
}

void code_boxes(const ThisDevice& device, const BoxCoder& p) {
  visit_wide(p.dtype, [&](auto zero) { code_boxes_in<decltype(zero)>(device, p); });
}

void make_priors(const ThisDevice& device, const PriorGrid& p, const PriorSizes& sizes) {
  visit_wide(p.dtype, [&](auto zero) { make_priors_in<decltype(zero)>(Arena(device), p, sizes); });
}

}  // namespace opregistry::kernels
