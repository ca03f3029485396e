// Element types, and the step from a run-time type to a C++ one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <type_traits>
#include <vector>

#include "opregistry/error.h"
#include "opregistry/half.h"

namespace opregistry {

// The numbers are ONNX's.
enum class DType : int32_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  BFloat16 = 16,
};

OPREGISTRY_API size_t size_of(DType dtype);
OPREGISTRY_API const char* name_of(DType dtype);  // NumPy's spelling
OPREGISTRY_API const std::vector<DType>& all_dtypes();
OPREGISTRY_API const std::vector<DType>& float_dtypes();
OPREGISTRY_API std::ostream& operator<<(std::ostream& stream, DType dtype);

template <class T>
constexpr DType dtype_of() {
  using std::is_same_v;
  if constexpr (is_same_v<T, float>) return DType::Float32;
  else if constexpr (is_same_v<T, double>) return DType::Float64;
  else if constexpr (is_same_v<T, Half>) return DType::Float16;
  else if constexpr (is_same_v<T, BFloat16>) return DType::BFloat16;
  else if constexpr (is_same_v<T, bool>) return DType::Bool;
  else if constexpr (is_same_v<T, uint8_t>) return DType::UInt8;
  else if constexpr (is_same_v<T, int8_t>) return DType::Int8;
  else if constexpr (is_same_v<T, uint16_t>) return DType::UInt16;
  else if constexpr (is_same_v<T, int16_t>) return DType::Int16;
  else if constexpr (is_same_v<T, int32_t>) return DType::Int32;
  else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) == 8,
                  "not a tensor element type");
    return DType::Int64;
  }
}

// The type that sums and intermediate values of T are kept in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls `function` with a zero of the C++ type that `dtype` stands for.
template <class Function>
decltype(auto) visit_float(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::Float32: return function(float{});
    case DType::Float64: return function(double{});
    case DType::Float16: return function(Half{});
    case DType::BFloat16: return function(BFloat16{});
    default: throw Error(text("expected a floating-point tensor, got ", dtype));
  }
}

}  // namespace opregistry
