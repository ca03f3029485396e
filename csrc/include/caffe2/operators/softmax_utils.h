// The softmax of each row, in its spellings before and after 2019.
#pragma once

#include "caffe2/core/operator.h"
#include "caffe2/utils/math.h"

namespace caffe2 {
namespace softmax_utils {

template <class T>
void SoftmaxCPU(int rows, int size, bool logarithmic, const T* x, T* y, T* /*scratch*/,
                CPUContext* context) {
  for_each_index(*context, size ? rows : 0, 16 * size, [=](int64_t row) {
    const T* in = x + row * size;
    const T most = *std::max_element(in, in + size);
    T total = 0;
    for (int i = 0; i < size; ++i) total += std::exp(in[i] - most);
    for (int i = 0; i < size; ++i)
      y[row * size + i] =
          logarithmic ? in[i] - most - std::log(total) : std::exp(in[i] - most) / total;
  });
}

}  // namespace softmax_utils

inline void SoftmaxCPU(CPUContext& context, int rows, int size, const float* x, float* y,
                       float* scratch, const float* /*ones*/, bool logarithmic,
                       float* /*scratch*/) {
  softmax_utils::SoftmaxCPU(rows, size, logarithmic, x, y, scratch, &context);
}

}  // namespace caffe2
