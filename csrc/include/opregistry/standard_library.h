// Legacy sources use these without including them, because their frameworks did.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <queue>
#include <random>
#include <set>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#if __has_include(<cuda_runtime.h>) && (MXNET_USE_CUDA || defined(PADDLE_WITH_CUDA))
#include <cuda_runtime.h>
#endif

#if __CUDACC_VER_MAJOR__ >= 13
// CUB had these until CUDA 13.
namespace cub {
using Sum = std::plus<>;
struct Max {
  template <class T>
  __host__ __device__ T operator()(const T& a, const T& b) const {
    return b > a ? b : a;
  }
};
struct Min {
  template <class T>
  __host__ __device__ T operator()(const T& a, const T& b) const {
    return b < a ? b : a;
  }
};
}  // namespace cub
#endif
