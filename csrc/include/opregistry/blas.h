// A host that has a BLAS may lend it to kernels, by deriving from Blas as well as from Host.
#pragma once

#include "opregistry/dtype.h"

namespace opregistry {

// A batch of matrices, with strides in elements.
struct Matrices {
  const void* data;
  int64_t batch_stride, row_stride, column_stride;
};

// out = a b, or out += a b, for each matrix of the batch. `depth` is the axis that is summed.
struct MatrixProduct {
  DType dtype;
  int64_t batch, rows, columns, depth;
  Matrices a, b, out;
  bool add;
};

class OPREGISTRY_API Blas {
 public:
  virtual ~Blas() = default;

  // On the call's stream, for matrices in its scratch memory. False leaves the product undone.
  virtual bool multiply(const MatrixProduct& product) = 0;
};

}  // namespace opregistry
