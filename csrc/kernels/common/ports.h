// Short forms for adapters whose outputs have sizes that depend on the data.
#pragma once

#include <string>

#include "opregistry/dim.h"
#include "opregistry/tensor.h"

namespace opregistry::kernels {

template <class T>
T* sized(Tensor& output, Shape shape) {
  output.resize(std::move(shape));
  return output.allocate<T>();
}

// In a pattern for `expect_shape`.
constexpr int64_t kAny = -1;

// `meaning` spells the pattern out for the user, as in "[images, boxes, 4]".
inline void expect_shape(const char* name, const Dims& shape, const Dims& pattern,
                         const char* meaning) {
  const auto fits = [](const Dim& size, const Dim& wanted) {
    return may_equal(wanted, kAny) || may_equal(size, wanted);
  };
  OPREGISTRY_CHECK(std::equal(shape.begin(), shape.end(), pattern.begin(), pattern.end(), fits),
                   name, " is ", shape, " but must be ", meaning);
}

}  // namespace opregistry::kernels
