# The legacy include paths that a plugin builds against.

# One that an earlier build left would be installed over the real header that has taken its place.
file(REMOVE_RECURSE "${PROJECT_BINARY_DIR}/forwarding")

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
forward_headers(caffe2/operators/softmax_utils.h caffe2/operators/softmax_shared.h)
forward_headers(caffe2/operators/elementwise_op.h caffe2/operators/elementwise_ops.h)
forward_headers(caffe2/core/context_gpu.h caffe2/core/common_gpu.h caffe2/utils/GpuAtomics.cuh)
forward_headers("caffe2/core/operator.h;caffe2/core/context_gpu.h" caffe2/operators/operator_fallback_gpu.h)

forward_headers(paddle/extension.h paddle/phi/api/all.h paddle/include/experimental/ext_all.h
                paddle/phi/api/ext/op_meta_info.h paddle/phi/common/place.h)
forward_headers(paddle/phi/core/dense_tensor.h paddle/phi/core/ddim.h paddle/common/ddim.h
                paddle/phi/common/float16.h paddle/phi/common/bfloat16.h paddle/phi/common/data_type.h
                paddle/common/errors.h paddle/phi/core/errors.h)
forward_headers(paddle/phi/core/kernel_registry.h paddle/phi/backends/all_context.h)
set(fluid framework/eigen.h framework/tensor_util.h framework/lod_tensor.h framework/ddim.h
          framework/data_type.h framework/mixed_vector.h framework/op_version_registry.h memory/memory.h
          memory/memcpy.h memory/malloc.h platform/cuda_primitives.h platform/cuda_device_function.h
          platform/enforce.h platform/float16.h platform/for_range.h platform/gpu_info.h
          platform/hostdevice.h platform/place.h platform/transform.h)
list(TRANSFORM fluid PREPEND paddle/fluid/)
forward_headers(paddle/fluid/framework/op_registry.h ${fluid})
forward_headers(paddle/fluid/operators/math/math_function.h paddle/fluid/operators/math/blas.h)
forward_headers(opregistry/checks.h glog/logging.h)

# MXNet's operators reach these by relative paths, from src/operator or a folder in it.
set(common mxnet_op.h mshadow_op.h operator_common.h elemwise_op_common.h math_functions-inl.h
           tensor/init_op.h tensor/sort_op.h ../common/cuda_utils.h ../common/utils.h ../engine/openmp.h)
set(kernels linalg.h nn/im2col.h tensor/indexing_op.h tensor/control_flow_op.h
            tensor/elemwise_binary_op.h tensor/elemwise_unary_op.h tensor/matrix_op-inl.h
            tensor/util/tensor_util-inl.h)
list(TRANSFORM common PREPEND mxnet/src/operator/)
list(TRANSFORM kernels PREPEND mxnet/src/operator/)
forward_headers(mxnet/broadcast_reduce.h mxnet/src/operator/tensor/broadcast_reduce_op.h
                mxnet/src/operator/quantization/quantization_utils.h)
forward_headers(mxnet/tensor_kernels.h ${kernels})
forward_headers(mxnet/operator_util.h ${common} mxnet/base.h mxnet/io.h mxnet/engine.h mxnet/resource.h
                nnvm/op_attr_types.h nnvm/tuple.h dmlc/optional.h dmlc/any.h dmlc/common.h)
forward_headers(opregistry/checks.h dmlc/logging.h dmlc/base.h)
forward_headers(mxnet/src/operator/omp.h dmlc/omp.h)
forward_headers(mshadow/tensor.h mshadow/extension.h mshadow/packet-inl.h mshadow/dot_engine-inl.h
                mshadow/cuda/reduce.cuh mshadow/cuda/tensor_gpu-inl.cuh)

install(DIRECTORY "${PROJECT_BINARY_DIR}/forwarding/" DESTINATION opregistry/include)
install(FILES cmake/opregistryConfig.cmake DESTINATION opregistry/cmake)
