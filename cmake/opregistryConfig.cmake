# find_package(opregistry) gives the target opregistry::plugin. Link a MODULE library to it.
get_filename_component(opregistry_root "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)
set(opregistry_headers "${opregistry_root}/include")

if(NOT TARGET opregistry::plugin)
  add_library(opregistry::plugin SHARED IMPORTED)
  set_target_properties(opregistry::plugin PROPERTIES IMPORTED_LOCATION "${opregistry_root}/libopregistry.so")
  target_include_directories(opregistry::plugin INTERFACE "${opregistry_headers}"
    "${opregistry_headers}/mxnet/src/operator" "${opregistry_headers}/mxnet/src/operator/tensor"
    "${opregistry_headers}/mxnet/src/operator/tensor/util")
  target_compile_features(opregistry::plugin INTERFACE cxx_std_17)
  target_compile_definitions(opregistry::plugin INTERFACE OPREGISTRY_PLUGIN)
  target_compile_options(opregistry::plugin INTERFACE "SHELL:-include opregistry/plugin.h"
    "$<$<COMPILE_LANGUAGE:CXX>:-fvisibility=hidden>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fvisibility=hidden;--extended-lambda;--expt-relaxed-constexpr>")
endif()
