cmake_minimum_required(VERSION 3.24)
project(opregistry LANGUAGES NONE)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/compiler.cmake)
find_package(Python REQUIRED COMPONENTS Interpreter)
include(cmake/lowering_index.cmake)
if(NOT WITH_CORE)
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")

include(cmake/cuda.cmake)
add_compile_definitions(OPREGISTRY_WITH_CUDA=$<BOOL:${WITH_CUDA}>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-fno-math-errno>")

# Operators register themselves, so a new file needs no entry here.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS csrc/core/*.cc csrc/kernels/*.cc csrc/ops/*.cc)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS csrc/kernels/*_simd.cc)
file(GLOB_RECURSE both_sources CONFIGURE_DEPENDS csrc/kernels/*_both.cc)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS csrc/kernels/*.cu)

# Adapters only check and pass on, and there are many: this halves their share of the build.
file(GLOB_RECURSE adapter_sources CONFIGURE_DEPENDS csrc/ops/*.cc)
list(FILTER adapter_sources EXCLUDE REGEX "/exported_")  # these hold their own loops
set_source_files_properties(${adapter_sources} ${attributes_source}
                            PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O1>")

# Which boxes survive can hang on the last bit, so no device may fuse a product into a sum here.
file(GLOB box_sources csrc/kernels/nms/*.c[cu] csrc/kernels/keypoints/*.c[cu])
set(both_on_cuda "${PROJECT_BINARY_DIR}/both_on_cuda.cu")
set_source_files_properties(${box_sources} ${both_sources} ${both_on_cuda} PROPERTIES COMPILE_OPTIONS
  "$<IF:$<COMPILE_LANGUAGE:CUDA>,-fmad=false;--extended-lambda,-ffp-contract=off>")

add_library(opregistry SHARED ${core_sources} ${attributes_source})
add_dependencies(opregistry lowering_index)
target_include_directories(opregistry PUBLIC csrc/include PRIVATE csrc)
target_link_libraries(opregistry PRIVATE ${CMAKE_DL_LIBS})
target_link_options(opregistry PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/core/exports.map" "LINKER:--no-undefined")

# The linker keeps the first copy of an inline function that it meets. These objects come after the
# baseline ones, narrowest first, so no processor is handed code that it cannot run.
function(add_instruction_set name)
  add_library(kernels_${name} OBJECT ${simd_sources})
  target_include_directories(kernels_${name} PRIVATE csrc csrc/include)
  target_compile_options(kernels_${name} PRIVATE -mavx2 -mfma -mf16c ${ARGN})
  target_link_libraries(opregistry PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
  add_dependencies(opregistry kernels_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2)
  # GCC 12's own AVX-512 headers set off the warnings that are silenced here.
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl
                      "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
endif()

file(GLOB ort_sources CONFIGURE_DEPENDS onnx_ops/*.cc)
add_library(opregistry_ort SHARED ${ort_sources})
target_link_libraries(opregistry_ort PRIVATE opregistry)
# onnxruntime unloads the library after its last session, which would leak its domains each time.
target_link_options(opregistry_ort PRIVATE "LINKER:-z,nodelete" "LINKER:--no-undefined")

if(WITH_CUDA)
  # One file includes all that are compiled for both devices, as nvcc is slow to start.
  list(TRANSFORM both_sources REPLACE ".*/csrc/(.*)" "#include \"\\1\"\n" OUTPUT_VARIABLE includes)
  list(JOIN includes "" includes)
  file(CONFIGURE OUTPUT "${both_on_cuda}" CONTENT "@includes@" @ONLY)
  target_sources(opregistry PRIVATE ${cuda_sources} ${both_on_cuda})
  # Static, so that the libraries load where there is no toolkit or driver.
  target_link_libraries(opregistry PRIVATE CUDA::cudart_static)
  target_link_libraries(opregistry_ort PRIVATE CUDA::cudart_static)
  target_link_options(opregistry_ort PRIVATE "LINKER:--exclude-libs,ALL")
endif()

install(TARGETS opregistry opregistry_ort LIBRARY DESTINATION opregistry)
install(DIRECTORY csrc/include DESTINATION opregistry)
include(cmake/plugin_support.cmake)

option(OPREGISTRY_PYTHON "Build the Python module" ON)
if(OPREGISTRY_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  find_package(OpenMP COMPONENTS CXX)
  file(GLOB python_sources CONFIGURE_DEPENDS csrc/python/*.cc)
  pybind11_add_module(_core NO_EXTRAS ${python_sources})
  target_include_directories(_core PRIVATE csrc)
  target_link_libraries(_core PRIVATE opregistry $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
  set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/..")
  install(TARGETS _core LIBRARY DESTINATION opregistry/core)
endif()
