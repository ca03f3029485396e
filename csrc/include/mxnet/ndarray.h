// Enough of NDArray for a source's sparse code to compile. Every tensor here is dense, so
// FComputeEx is never called, and no NDArray can be made.
#pragma once

#include "mxnet/op_attr_types.h"

namespace mxnet {

enum NDArrayStorageType { kUndefinedStorage = -1, kDefaultStorage, kRowSparseStorage, kCSRStorage };
enum class DispatchMode { kUndefined = -1, kFCompute, kFComputeEx, kFComputeFallback, kVariable };

namespace csr {
enum { kIndPtr, kIdx };
}
namespace rowsparse {
enum { kIdx };
}

class NDArray {
 public:
  NDArray() = delete;

  NDArrayStorageType storage_type() const { return kDefaultStorage; }
  bool storage_initialized() const { return true; }
  const TBlob& data() const { return blob_; }
  const TShape& shape() const { return blob_.shape_; }
  const TShape& storage_shape() const { return shape(); }
  int dtype() const { return blob_.type_flag_; }

  TBlob aux_data(size_t) const { refuse(); }
  TShape aux_shape(size_t) const { refuse(); }
  int aux_type(size_t) const { refuse(); }
  void set_aux_shape(size_t, const TShape&) const { refuse(); }
  void CheckAndAlloc(const ShapeVector&) const { refuse(); }
  void CheckAndAllocData(const TShape&) const { refuse(); }
  void CheckAndAllocAuxData(size_t, const TShape&) const { refuse(); }

  [[noreturn]] static void refuse() { throw opregistry::Error("there are no sparse tensors"); }

 private:
  TBlob blob_;
};

using FComputeEx =
    std::function<void(const NodeAttrs&, const OpContext&, const std::vector<NDArray>&,
                       const std::vector<OpReqType>&, const std::vector<NDArray>&)>;
using FInferStorageType = std::function<bool(const NodeAttrs&, int dev_mask, DispatchMode*,
                                             std::vector<int>*, std::vector<int>*)>;

// What storage inference and sparse kernels call.
#define OPREGISTRY_SPARSE_ONLY(name) \
  template <class... Arguments>      \
  bool name(const Arguments&...) {   \
    NDArray::refuse();               \
  }

namespace common {
OPREGISTRY_SPARSE_ONLY(ContainsOnlyStorage)
}

namespace op {

OPREGISTRY_SPARSE_ONLY(storage_type_assign)
OPREGISTRY_SPARSE_ONLY(dispatch_fallback)
OPREGISTRY_SPARSE_ONLY(dispatch_mode_assign)
OPREGISTRY_SPARSE_ONLY(LogUnimplementedOp)
OPREGISTRY_SPARSE_ONLY(CheckAllRowsPresent)
OPREGISTRY_SPARSE_ONLY(FillDnsZerosRspImpl)
OPREGISTRY_SPARSE_ONLY(FillZerosCsrImpl)
OPREGISTRY_SPARSE_ONLY(FillZerosRspImpl)

template <int kInputs, int kOutputs, bool...>
bool ElemwiseStorageType(const NodeAttrs&, int, DispatchMode*, std::vector<int>*,
                         std::vector<int>*) {
  NDArray::refuse();
}

}  // namespace op
}  // namespace mxnet

#undef OPREGISTRY_SPARSE_ONLY
#define STORAGE_TYPE_ASSIGN_CHECK(...) ::mxnet::NDArray::refuse();
#define DISPATCH_MODE_ASSIGN_CHECK(...) ::mxnet::NDArray::refuse();
