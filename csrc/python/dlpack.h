// The part of DLPack's binary interface, major version 1, that lends a view of a tensor.
#pragma once

#include <cstdint>

namespace opregistry::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2 };
enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kBool = 6 };

struct View {
  char* data;
  DeviceType device_type;
  int32_t device_index, rank;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t *shape, *strides;  // in elements; the tensor owns them
  uint64_t byte_offset;
};

// What the capsule `__dlpack_c_exchange_api__` of a tensor type points to.
struct ExchangeApi {
  uint32_t major, minor;
  void *older_api, *allocate, *export_tensor, *import_tensor;
  // Returns 0, or else sets a Python exception.
  int (*view)(void* tensor, View* out);
};

}  // namespace opregistry::dlpack
