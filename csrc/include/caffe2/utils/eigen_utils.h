// Caffe2's names for Eigen's types. Eigen itself must be installed.
#pragma once

#include <Eigen/Core>

namespace caffe2 {

#define OPREGISTRY_EIGEN_MAPS(Name, ...)            \
  template <class T>                                \
  using Eigen##Name##Map = Eigen::Map<__VA_ARGS__>; \
  template <class T>                                \
  using ConstEigen##Name##Map = Eigen::Map<const __VA_ARGS__>;
OPREGISTRY_EIGEN_MAPS(Matrix, Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>)
OPREGISTRY_EIGEN_MAPS(Array, Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic>)
OPREGISTRY_EIGEN_MAPS(Vector, Eigen::Matrix<T, Eigen::Dynamic, 1>)
OPREGISTRY_EIGEN_MAPS(VectorArray, Eigen::Array<T, Eigen::Dynamic, 1>)
#undef OPREGISTRY_EIGEN_MAPS

template <class T>
using EArrXt = Eigen::Array<T, Eigen::Dynamic, 1>;
template <class T>
using EArrXXt = Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic>;
template <class T>
using ERArrXXt = Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <class T>
using ERMatXt = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using EArrXf = EArrXt<float>;
using EArrXi = EArrXt<int>;
using EArrXb = EArrXt<bool>;
using EArrXXf = EArrXXt<float>;
using ERArrXXf = ERArrXXt<float>;
using ERMatXf = ERMatXt<float>;

}  // namespace caffe2
