// dot, batch_dot and BatchGEMM, on the core's matrix product.
#pragma once

#include "mshadow/tensor.h"
#include "mshadow/views.h"
#include "opregistry/gemm.h"

namespace mshadow {
namespace expr {

// The core has a half type of its own, with the same bits.
template <class T>
using Stored = std::conditional_t<half::is_half<T>, opregistry::Half, T>;

// A matrix, or a batch of them, that is perhaps transposed.
template <class T>
struct Factor {
  template <class xpu, int kRank>
  Factor(const Tensor<xpu, kRank, T>& tensor, bool flips = false)
      : data(reinterpret_cast<Stored<T>*>(tensor.dptr_)),
        batch(kRank == 3 ? tensor.size(0) : 1),
        rows(kRank == 1 ? 1 : tensor.size(kRank - 2)),
        columns(tensor.size(kRank - 1)),
        row_stride(kRank == 1 ? columns : tensor.stride_),
        batch_stride(rows * row_stride),
        flips(flips) {
    if (flips) std::swap(rows, columns);
  }
  template <class E>
  Factor(const TransposeExp<E>& transposed) : Factor(transposed.exp, true) {}

  template <class Pointee>
  opregistry::Matrix<Pointee> matrix() const {
    return {data, row_stride, flips, batch_stride};
  }

  Stored<T>* data;
  int64_t batch, rows, columns, row_stride, batch_stride;
  bool flips;
};

template <class xpu, class T>
void multiply(const Factor<T>& out, const Factor<T>& a, const Factor<T>& b, double alpha,
              double beta) {
  CHECK(a.columns == b.rows && out.rows == a.rows && out.columns == b.columns &&
        a.batch == out.batch && b.batch == out.batch)
      << "the sizes of a matrix product do not fit";
  using S = Stored<T>;
  opregistry::gemm<ExecutorOf<xpu>, S>(out.batch, out.rows, out.columns, a.columns, alpha,
                                       a.template matrix<const S>(), b.template matrix<const S>(),
                                       beta, out.template matrix<S>());
}

template <class T>
struct DotExp : StoresItself {
  DotExp(Factor<T> a, Factor<T> b, double scale = 1) : a(a), b(b), scale(scale) {}

  friend DotExp operator*(const DotExp& e, double by) { return {e.a, e.b, e.scale * by}; }
  friend DotExp operator*(double by, const DotExp& e) { return e * by; }

  template <class Saver, class Target>
  void store(const Target& target) const {
    constexpr bool kReplaces = std::is_same_v<Saver, sv::saveto>,
                   kSubtracts = std::is_same_v<Saver, sv::minusto>;
    static_assert(kReplaces || kSubtracts || std::is_same_v<Saver, sv::plusto>);
    multiply<typename Target::Device, T>(target, a, b, kSubtracts ? -scale : scale, !kReplaces);
  }

  Factor<T> a, b;
  double scale;
};

template <class A, class B, class T, int kA, int kB>
DotExp<T> dot(const Exp<A, T, kA>& a, const Exp<B, T, kB>& b) {
  return {a.self(), b.self()};
}

template <bool kFlipsA, bool kFlipsB, class xpu, class T>
DotExp<T> batch_dot(const Tensor<xpu, 3, T>& a, const Tensor<xpu, 3, T>& b) {
  return {{a, kFlipsA}, {b, kFlipsB}};
}

}  // namespace expr

template <bool kFlipsA, bool kFlipsB, class xpu, class T>
void BatchGEMM(Tensor<xpu, 3, T> out, const Tensor<xpu, 3, T>& a, const Tensor<xpu, 3, T>& b,
               std::common_type_t<T> alpha, std::common_type_t<T> beta,
               Tensor<xpu, 1, T*> /*workspace*/) {
  expr::multiply<xpu, T>(out, {a, kFlipsA}, {b, kFlipsB}, alpha, beta);
}

template <class xpu, class T>
void VectorDot(Tensor<xpu, 1, T> out, const Tensor<xpu, 1, T>& a, const Tensor<xpu, 1, T>& b) {
  expr::multiply<xpu, T>(out.Slice(0, 1), a, {b, true}, 1, 0);
}

}  // namespace mshadow
