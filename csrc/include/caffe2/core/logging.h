// Caffe2's checks. A failure is an opregistry::Error.
#pragma once

#include "opregistry/checks.h"

#define CAFFE_THROW(...) throw ::opregistry::Error(::opregistry::text(__VA_ARGS__))
#define CAFFE_NOT_IMPLEMENTED CAFFE_THROW("not implemented on this device")

#define CAFFE_ENFORCE(condition, ...) \
  OPREGISTRY_CHECK(condition, "check failed: " #condition ". ", ##__VA_ARGS__)

#define OPREGISTRY_CAFFE_COMPARE(op, a, b, ...)                                              \
  do {                                                                                       \
    const auto& enforce_left = (a);                                                          \
    const auto& enforce_right = (b);                                                         \
    OPREGISTRY_CHECK(enforce_left op enforce_right, "check failed: " #a " " #op " " #b " (", \
                     enforce_left, " against ", enforce_right, "). ", ##__VA_ARGS__);        \
  } while (false)

#define CAFFE_ENFORCE_WITH_CALLER CAFFE_ENFORCE
#define CAFFE_ENFORCE_EQ_WITH_CALLER CAFFE_ENFORCE_EQ
#define CAFFE_ENFORCE_GE_WITH_CALLER CAFFE_ENFORCE_GE
#define AT_ASSERT CAFFE_ENFORCE
#define AT_ASSERTM CAFFE_ENFORCE
#define TORCH_CHECK CAFFE_ENFORCE
#define TORCH_CHECK_EQ CHECK_EQ
#define TORCH_CHECK_NE CHECK_NE
#define TORCH_CHECK_LT CHECK_LT
#define TORCH_CHECK_LE CHECK_LE
#define TORCH_CHECK_GT CHECK_GT
#define TORCH_CHECK_GE CHECK_GE
#define TORCH_DCHECK_EQ CHECK_EQ
#define TORCH_DCHECK_NE CHECK_NE
#define TORCH_DCHECK_LT CHECK_LT
#define TORCH_DCHECK_LE CHECK_LE
#define TORCH_DCHECK_GT CHECK_GT
#define TORCH_DCHECK_GE CHECK_GE

#define CAFFE_ENFORCE_EQ(...) OPREGISTRY_CAFFE_COMPARE(==, __VA_ARGS__)
#define CAFFE_ENFORCE_NE(...) OPREGISTRY_CAFFE_COMPARE(!=, __VA_ARGS__)
#define CAFFE_ENFORCE_LT(...) OPREGISTRY_CAFFE_COMPARE(<, __VA_ARGS__)
#define CAFFE_ENFORCE_LE(...) OPREGISTRY_CAFFE_COMPARE(<=, __VA_ARGS__)
#define CAFFE_ENFORCE_GT(...) OPREGISTRY_CAFFE_COMPARE(>, __VA_ARGS__)
#define CAFFE_ENFORCE_GE(...) OPREGISTRY_CAFFE_COMPARE(>=, __VA_ARGS__)
