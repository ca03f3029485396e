// The element types, tensor options and storage orders of Caffe2 and ATen.
#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "caffe2/core/logging.h"
#include "opregistry/host.h"

#ifdef OPREGISTRY_PLUGIN
#include "opregistry/standard_library.h"
#endif

namespace at {

using Half = opregistry::Half;
using BFloat16 = opregistry::BFloat16;
using DeviceType = opregistry::Device;
using IntArrayRef = const opregistry::Shape&;
using IntList = IntArrayRef;

constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
constexpr auto kFloat = opregistry::DType::Float32, kDouble = opregistry::DType::Float64,
               kHalf = opregistry::DType::Float16, kInt = opregistry::DType::Int32,
               kLong = opregistry::DType::Int64, kByte = opregistry::DType::UInt8,
               kBool = opregistry::DType::Bool;

struct TensorOptions {
  opregistry::DType type;
  std::optional<DeviceType> place = {};

  TensorOptions device(DeviceType device) const { return {type, device}; }
};

inline TensorOptions dtype(opregistry::DType type) { return {type}; }

template <class T>
TensorOptions dtype() {
  return {opregistry::dtype_of<T>()};
}

}  // namespace at

namespace caffe2 {

using at::DeviceType;
using std::make_unique;
using std::set;
using std::string;
using std::to_string;
using std::unique_ptr;
using std::vector;
using float16 = at::Half;
using TIndex = int64_t;

class TypeMeta {
 public:
  TypeMeta(opregistry::DType dtype = {}) : dtype_(dtype) {}
  operator opregistry::DType() const { return dtype_; }

  template <class T>
  static TypeMeta Make() {
    return opregistry::dtype_of<T>();
  }
  template <class T>
  static opregistry::DType Id() {
    return opregistry::dtype_of<T>();
  }
  template <class T>
  bool Match() const {
    return dtype_ == opregistry::dtype_of<T>();
  }
  opregistry::DType id() const { return dtype_; }
  size_t itemsize() const { return opregistry::size_of(dtype_); }
  const char* name() const { return opregistry::name_of(dtype_); }
  friend std::ostream& operator<<(std::ostream& stream, TypeMeta meta) {
    return stream << meta.name();
  }

 private:
  opregistry::DType dtype_;
};

struct TensorProto {
  enum DataType : int {
    UNDEFINED = 0,
    FLOAT = 1,
    INT32 = 2,
    BYTE = 3,
    STRING = 4,
    BOOL = 5,
    UINT8 = 6,
    INT8 = 7,
    UINT16 = 8,
    INT16 = 9,
    INT64 = 10,
    FLOAT16 = 12,
    DOUBLE = 13
  };
};
using TensorProto_DataType = TensorProto::DataType;
constexpr auto TensorProto_DataType_UNDEFINED = TensorProto::UNDEFINED,
               TensorProto_DataType_FLOAT = TensorProto::FLOAT,
               TensorProto_DataType_INT32 = TensorProto::INT32,
               TensorProto_DataType_BYTE = TensorProto::BYTE,
               TensorProto_DataType_STRING = TensorProto::STRING,
               TensorProto_DataType_BOOL = TensorProto::BOOL,
               TensorProto_DataType_UINT8 = TensorProto::UINT8,
               TensorProto_DataType_INT8 = TensorProto::INT8,
               TensorProto_DataType_UINT16 = TensorProto::UINT16,
               TensorProto_DataType_INT16 = TensorProto::INT16,
               TensorProto_DataType_INT64 = TensorProto::INT64,
               TensorProto_DataType_FLOAT16 = TensorProto::FLOAT16,
               TensorProto_DataType_DOUBLE = TensorProto::DOUBLE;

constexpr std::pair<TensorProto::DataType, opregistry::DType> kDataTypes[] = {
    {TensorProto::UNDEFINED, opregistry::DType::Undefined},
    {TensorProto::FLOAT, opregistry::DType::Float32},
    {TensorProto::INT32, opregistry::DType::Int32},
    {TensorProto::BOOL, opregistry::DType::Bool},
    {TensorProto::UINT8, opregistry::DType::UInt8},
    {TensorProto::INT8, opregistry::DType::Int8},
    {TensorProto::UINT16, opregistry::DType::UInt16},
    {TensorProto::INT16, opregistry::DType::Int16},
    {TensorProto::INT64, opregistry::DType::Int64},
    {TensorProto::FLOAT16, opregistry::DType::Float16},
    {TensorProto::DOUBLE, opregistry::DType::Float64},
    {TensorProto::BYTE, opregistry::DType::UInt8}};

inline TensorProto::DataType TypeMetaToDataType(TypeMeta meta) {
  for (const auto& [number, dtype] : kDataTypes) {
    if (dtype == meta) return number;
  }
  return TensorProto::UNDEFINED;
}

inline TypeMeta DataTypeToTypeMeta(int wanted) {
  for (const auto& [number, dtype] : kDataTypes) {
    if (number == wanted) return dtype;
  }
  CAFFE_THROW("There is no data type ", wanted, ".");
}

constexpr DeviceType CPU = DeviceType::CPU;
constexpr DeviceType CUDA = DeviceType::CUDA;

template <class... Parts>
string MakeString(const Parts&... parts) {
  return opregistry::text(parts...);
}

enum StorageOrder { UNKNOWN = 0, NHWC = 1, NCHW = 2 };

inline StorageOrder StringToStorageOrder(const string& name) {
  if (name == "NCHW" || name == "nchw") return NCHW;
  return name == "NHWC" || name == "nhwc" ? NHWC : UNKNOWN;
}

}  // namespace caffe2

namespace c10 {
using namespace ::at;
}

#define DISABLE_COPY_AND_ASSIGN(Name) \
  Name(const Name&) = delete;         \
  Name& operator=(const Name&) = delete
#define C10_DISABLE_COPY_AND_ASSIGN DISABLE_COPY_AND_ASSIGN
#define C10_EXPORT
#define CAFFE2_API
#define TORCH_API
#define C10_UNUSED [[maybe_unused]]
#define C10_DECLARE_EXPORT_CAFFE2_OP_TO_C10(...)
#define C10_EXPORT_CAFFE2_OP_TO_C10_CPU(...)
#define C10_EXPORT_CAFFE2_OP_TO_C10_CUDA(...)
