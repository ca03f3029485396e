#include "opregistry/dtype.h"

#include <ostream>

namespace opregistry {
namespace {

struct Traits {
  const char* name;
  size_t size;
};

Traits traits_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return {"float32", 4};
    case DType::Float64: return {"float64", 8};
    case DType::Float16: return {"float16", 2};
    case DType::BFloat16: return {"bfloat16", 2};
    case DType::UInt8: return {"uint8", 1};
    case DType::Int8: return {"int8", 1};
    case DType::UInt16: return {"uint16", 2};
    case DType::Int16: return {"int16", 2};
    case DType::Int32: return {"int32", 4};
    case DType::Int64: return {"int64", 8};
    case DType::Bool: return {"bool", 1};
    default: return {"an unsupported type", 0};
  }
}

}  // namespace

size_t size_of(DType dtype) { return traits_of(dtype).size; }
const char* name_of(DType dtype) { return traits_of(dtype).name; }
std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << name_of(dtype); }

const std::vector<DType>& all_dtypes() {
  static const std::vector<DType> list{
      DType::Float32, DType::Float64, DType::Float16, DType::BFloat16, DType::UInt8, DType::Int8,
      DType::UInt16,  DType::Int16,   DType::Int32,   DType::Int64,    DType::Bool};
  return list;
}

const std::vector<DType>& float_dtypes() {
  static const std::vector<DType> list{DType::Float32, DType::Float64, DType::Float16,
                                       DType::BFloat16};
  return list;
}

}  // namespace opregistry
