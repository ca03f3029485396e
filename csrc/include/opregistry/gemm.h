// BLAS's general matrix product, row-major, which each framework wraps in its own way.
#pragma once

#include "opregistry/launch.h"
#include "opregistry/running_call.h"

enum CBLAS_TRANSPOSE { CblasNoTrans = 111, CblasTrans = 112 };

namespace opregistry {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  bool is_transposed = false;
  int64_t batch_stride = 0;

  Matrices strided() const {
    return {data, batch_stride, is_transposed ? 1 : row_stride, is_transposed ? row_stride : 1};
  }
};

namespace detail {

// to = alpha from + beta to. A factor of 0 hides a NaN, as in BLAS.
template <class To, class From>
struct Blend {
  Matrix<To> to;
  Matrices from;
  int64_t rows, columns;
  Wide<To> alpha, beta;

  OPREGISTRY_BOTH void operator()(int64_t at) const {
    const int64_t batch = at / columns / rows, row = at / columns % rows, column = at % columns;
    To& out = to.data[batch * to.batch_stride + row * to.row_stride + column];
    const Wide<To> in = static_cast<const From*>(
        from.data)[batch * from.batch_stride + row * from.row_stride + column * from.column_stride];
    out = To((alpha == 0 ? 0 : alpha * in) + (beta == 0 ? 0 : beta * Wide<To>(out)));
  }
};

template <class T, class Where>
Matrix<Wide<T>> widened(const Where& where, Matrix<const T> matrix, int64_t batch, int64_t rows,
                        int64_t columns) {
  const int64_t count = batch * rows * columns;
  const Matrix<Wide<T>> wide{
      static_cast<Wide<T>*>(workspace_on(Where::kDevice, count * sizeof(Wide<T>))), columns, false,
      rows * columns};
  for_each_index(where, count, 1, Blend<Wide<T>, T>{wide, matrix.strided(), rows, columns, 1, 0});
  return wide;
}

}  // namespace detail

// c = alpha a b + beta c, where c is m by n, and k is the axis that is summed.
template <class Where, class T>
void gemm(int64_t batch, int64_t m, int64_t n, int64_t k, double alpha, Matrix<const T> a,
          Matrix<const T> b, double beta, Matrix<T> c) {
  using Real = Wide<T>;
  const Where where(running_host());
  if (batch * m * n == 0) return;
  MatrixProduct product{dtype_of<Real>(), batch,       m,           n,        k,
                        a.strided(),      b.strided(), c.strided(), beta != 0};
  if constexpr (std::is_same_v<T, Real>) {
    if (alpha == 1 && (beta == 0 || beta == 1)) return multiply_on(Where::kDevice, product);
  } else {
    product.a = detail::widened(where, a, batch, m, k).strided();
    product.b = detail::widened(where, b, batch, k, n).strided();
  }
  product.out = {workspace_on(Where::kDevice, batch * m * n * sizeof(Real)), m * n, n, 1};
  product.add = false;
  multiply_on(Where::kDevice, product);
  for_each_index(where, batch * m * n, 1,
                 detail::Blend<T, Real>{c, product.out, m, n, Real(alpha), Real(beta)});
}

}  // namespace opregistry
