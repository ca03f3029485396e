// convert::To, which Caffe2 needed for its half type.
#pragma once

#include "caffe2/core/types.h"

namespace caffe2::convert {

template <class From, class Result>
OPREGISTRY_INLINE Result To(From value) {
  return static_cast<Result>(value);
}

template <class Result, class From>
OPREGISTRY_INLINE Result Get(From value) {
  return static_cast<Result>(value);
}

}  // namespace caffe2::convert
