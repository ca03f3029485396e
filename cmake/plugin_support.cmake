# The legacy include paths that a plugin builds against.

# Installs headers that only include `targets`.
function(forward_headers targets)
  list(TRANSFORM targets REPLACE ".+" "#include \"\\0\"\n")
  list(JOIN targets "" text)
  foreach(path IN LISTS ARGN)
    file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/forwarding/${path}" CONTENT "${text}")
  endforeach()
endfunction()

forward_headers(caffe2/core/operator.h caffe2/core/common.h caffe2/core/common_omp.h
                caffe2/core/export_caffe2_op_to_c10.h caffe2/proto/caffe2.pb.h caffe2/proto/caffe2_pb.h
                caffe2/utils/proto_utils.h caffe2/core/net.h caffe2/core/workspace.h caffe2/core/module.h
                caffe2/core/typeid.h caffe2/core/flags.h caffe2/utils/cpu_neon.h)
forward_headers(caffe2/operators/elementwise_op.h caffe2/operators/elementwise_ops.h)
forward_headers(caffe2/core/context_gpu.h caffe2/core/common_gpu.h caffe2/utils/GpuAtomics.cuh)
forward_headers("caffe2/core/operator.h;caffe2/core/context_gpu.h" caffe2/operators/operator_fallback_gpu.h)

forward_headers(paddle/extension.h paddle/phi/api/all.h)
forward_headers(paddle/phi/core/dense_tensor.h paddle/phi/core/ddim.h paddle/common/ddim.h
                paddle/phi/common/float16.h paddle/phi/common/bfloat16.h paddle/phi/common/data_type.h
                paddle/common/errors.h paddle/phi/core/errors.h)
forward_headers(paddle/phi/core/kernel_registry.h paddle/phi/backends/all_context.h)
forward_headers(opregistry/checks.h glog/logging.h dmlc/logging.h)

# MXNet's operators reach these by relative paths, from src/operator or a folder in it.
set(in_tree mxnet_op.h mshadow_op.h operator_common.h elemwise_op_common.h tensor/init_op.h)
list(TRANSFORM in_tree PREPEND mxnet/src/operator/)
forward_headers(mxnet/operator_util.h ${in_tree} mxnet/base.h mxnet/operator.h mxnet/tuple.h
                dmlc/optional.h mshadow/base.h nnvm/op_attr_types.h nnvm/tuple.h)

install(DIRECTORY "${PROJECT_BINARY_DIR}/forwarding/" DESTINATION opregistry/include)
install(FILES cmake/opregistryConfig.cmake DESTINATION opregistry/cmake)
