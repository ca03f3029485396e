// broadcast::Reduce. Its namespace hides mshadow's broadcast<>, so only those who ask get it.
#pragma once

#include "mxnet/tensor_kernels.h"

namespace mxnet::op {

template <class A, class B>
MSHADOW_XINLINE float MaxAbs(A a, B b) {
  return std::fmax(std::fabs(float(a)), std::fabs(float(b)));
}

// MXNet merged axes here, to have fewer ranks. `Reduce` takes any.
inline void BroadcastReduceShapeCompact(const TShape& big, const TShape& small, TShape* new_big,
                                        TShape* new_small) {
  *new_big = big;
  *new_small = small.Size() == 1 ? TShape(big.ndim()) : small;
}

template <class xpu, class T>
size_t ConfigReduce(Stream<xpu>*, const TShape& big, const TShape& small, TShape* new_big,
                    TShape* new_small) {
  return BroadcastReduceShapeCompact(big, small, new_big, new_small), 0;
}

namespace broadcast {

template <int kRank, class T, class... Arguments>
size_t ReduceWorkspaceSize(const Arguments&...) {
  return 0;
}

constexpr int kMostAxes = 8;

template <class Reducer, class OP, class T>
struct Reduction {
  // Where the index-th position of `shape` lies in the source.
  OPREGISTRY_BOTH int64_t place(int64_t index, const Shape<kMostAxes>& shape) const {
    return mxnet_op::dot(mxnet_op::unravel(index, shape), strides);
  }

  OPREGISTRY_BOTH void operator()(int64_t i) const {
    expr::Total<Reducer, T> total;
    const T* first = source + place(i, kept);
    for (int64_t j = 0; j < reduced.Size(); ++j) total.add(OP::Map(first[place(j, reduced)]));
    KERNEL_ASSIGN(out[i], req, T(total.value));
  }

  Shape<kMostAxes> kept, reduced, strides;
  const T* source;
  T* out;
  OpReqType req;
};

template <class Reducer, int kRank, class T, class OP, bool kAccumulatesWide = false, class xpu>
void Reduce(Stream<xpu>*, const TBlob& small, OpReqType req,
            const Tensor<xpu, 1, char>& /*workspace*/, const TBlob& big) {
  CHECK(small.ndim() == big.ndim() && big.ndim() <= kMostAxes) << "Reduce got other ranks";
  Reduction<Reducer, OP, T> body{{}, {}, {}, big.dptr<T>(), small.dptr<T>(), req};
  for (int axis = 0; axis < kMostAxes; ++axis) {
    const index_t size = axis < big.ndim() ? big.size(axis) : 1;
    body.kept[axis] = axis < big.ndim() ? small.size(axis) : 1;
    CHECK(body.kept[axis] == size || body.kept[axis] == 1) << "Reduce got shapes that do not fit";
    body.reduced[axis] = body.kept[axis] == size ? 1 : size;
    body.strides[axis] = big.shape_.ProdShape(axis + 1, big.ndim());
  }
  for_each_index(ExecutorOf<xpu>(opregistry::running_host()), small.Size(), body.reduced.Size(),
                 body);
}

}  // namespace broadcast
}  // namespace mxnet::op
