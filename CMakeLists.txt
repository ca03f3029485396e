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

include(cmake/cuda.cmake)
add_compile_definitions(OPREGISTRY_WITH_CUDA=$<BOOL:${WITH_CUDA}>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-psabi;-fno-math-errno>")
# Looking for warnings takes a tenth of the time, and only developers read them.
if(NOT SKBUILD_STATE STREQUAL "wheel")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>"
                      "$<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:-Wno-unused-private-field>")
endif()
include_directories(csrc/include csrc "${PROJECT_SOURCE_DIR}")

add_library(opregistry SHARED)
add_dependencies(opregistry lowering_index)
target_link_libraries(opregistry PRIVATE ${CMAKE_DL_LIBS})
include(cmake/sources.cmake)

add_library(opregistry_ort SHARED)
compile_together(opregistry_ort ort.cc FILES onnx_ops/*.cc OPTIONS ${moderate})
target_link_libraries(opregistry_ort PRIVATE opregistry)

if(APPLE)
  # Its linker refuses undefined symbols unasked, and its loader binds each symbol to one library.
  set(own_folder "@loader_path")
else()
  set(own_folder "$ORIGIN")
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(_LIBCPP_VERSION cstddef WITH_LIBCXX)
  if(WITH_LIBCXX)
    # onnxruntime makes libstdc++ global, which would take over a part of libc++'s exception handling,
    # and break it. So the core holds that runtime, under a version that the other libraries bind to.
    target_link_options(opregistry PRIVATE -nostdlib++ "LINKER:--default-symver")
    target_link_libraries(opregistry PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,:libc++.a,:libunwind.a>")
  else()
    target_link_options(opregistry PRIVATE
                        "LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/core/exports.map")
  endif()
  target_link_options(opregistry PRIVATE "LINKER:--no-undefined")
  # onnxruntime unloads the library after its last session, which would leak its domains each time.
  target_link_options(opregistry_ort PRIVATE "LINKER:-z,nodelete" "LINKER:--no-undefined")
endif()

if(WITH_CUDA)
  # Static, so that the libraries load where there is no toolkit or driver.
  target_link_libraries(opregistry PRIVATE CUDA::cudart_static)
  target_link_libraries(opregistry_ort PRIVATE CUDA::cudart_static)
  target_link_options(opregistry_ort PRIVATE "LINKER:--exclude-libs,ALL")
endif()

set_target_properties(opregistry opregistry_ort PROPERTIES INSTALL_RPATH "${own_folder}" SUFFIX .so)
install(TARGETS opregistry opregistry_ort LIBRARY DESTINATION opregistry)
install(DIRECTORY csrc/include DESTINATION opregistry)
include(cmake/plugin_support.cmake)

option(OPREGISTRY_PYTHON "Build the Python module" ON)
if(OPREGISTRY_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  find_package(OpenMP COMPONENTS CXX)
  pybind11_add_module(_core NO_EXTRAS)
  compile_together(_core python.cc FILES csrc/python/*.cc OPTIONS ${moderate})
  target_link_libraries(_core PRIVATE opregistry $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
  set_target_properties(_core PROPERTIES INSTALL_RPATH "${own_folder}/..")
  install(TARGETS _core LIBRARY DESTINATION opregistry/core)
endif()
