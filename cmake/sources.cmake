# How the sources of libopregistry are compiled. Operators register themselves, so a new file needs no
# entry here.

function(find_sources result)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${ARGN})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Most of a small file's time goes into its headers, and into templates that its neighbours use too.
# So `unit` includes all the FILES that no earlier unit took. Its paths are relative, which lets ccache
# serve several checkouts.
function(compile_together target unit)
  cmake_parse_arguments(PARSE_ARGV 2 "" "" "" "FILES;OPTIONS")
  find_sources(files ${_FILES})
  list(REMOVE_ITEM files ${taken})
  set(taken ${taken} ${files} PARENT_SCOPE)
  list(TRANSFORM files REPLACE ".+" "#include \"\\0\"\n")
  list(JOIN files "" includes)
  set(unit "${PROJECT_BINARY_DIR}/units/${unit}")
  file(CONFIGURE OUTPUT "${unit}" CONTENT "@includes@" @ONLY)
  # GCC takes a header that was precompiled with other options, and then crashes.
  set_source_files_properties("${unit}" PROPERTIES COMPILE_OPTIONS "${_OPTIONS}" SKIP_PRECOMPILE_HEADERS ON)
  target_sources(${target} PRIVATE "${unit}")
endfunction()

# Plain loops keep the default of -O3. Dispatch and code that is written in vectors gain nothing from it,
# and adapters only check and pass on.
set(moderate "$<$<CONFIG:Release>:-O2>")
set(light "$<$<CONFIG:Release>:-O1>")

find_sources(simd_sources csrc/kernels/*_simd.cc)
set(taken ${simd_sources})

# Which boxes survive can hang on the last bit, so no device may fuse a product into a sum there.
compile_together(opregistry kernels.cc FILES csrc/kernels/*.cc OPTIONS -ffp-contract=off)
compile_together(opregistry exported.cc FILES csrc/ops/exported_*.cc)
compile_together(opregistry core.cc FILES csrc/core/*.cc OPTIONS ${moderate})
compile_together(opregistry adapters.cc FILES csrc/ops/*.cc OPTIONS ${light})
target_sources(opregistry PRIVATE ${attributes_source})
set_source_files_properties(${attributes_source} PROPERTIES COMPILE_OPTIONS -O0)

if(WITH_CUDA)
  set(taken "")  # the files for both devices are compiled again
  compile_together(opregistry boxes.cu FILES csrc/kernels/nms/*.cu csrc/kernels/keypoints/*.cu
                   csrc/kernels/*_both.cc OPTIONS -fmad=false --extended-lambda)
  # A GPU that has no machine code compiles a whole unit at its first call, so the large stay apart.
  compile_together(opregistry strips.cu FILES csrc/kernels/depthwise/stream_strips.cu)
  compile_together(opregistry depthwise.cu FILES csrc/kernels/depthwise/*.cu)
  compile_together(opregistry p_norm.cu FILES csrc/kernels/p_norm/*.cu)
  compile_together(opregistry losses.cu FILES csrc/kernels/*_loss/*.cu)
  compile_together(opregistry others.cu FILES csrc/kernels/*.cu)
endif()

# The linker keeps the first copy of an inline function that it meets. These objects come last,
# narrowest first, so no processor is handed code that it cannot run.
function(add_instruction_set name)
  add_library(kernels_${name} OBJECT)
  set(taken "")
  compile_together(kernels_${name} nms.cc FILES csrc/kernels/nms/*_simd.cc OPTIONS -ffp-contract=off)
  # These have plain loops too, and the baseline copy of the regions serves float64 on every processor.
  compile_together(kernels_${name} sampling.cc FILES csrc/kernels/deformable_conv/*_simd.cc
    csrc/kernels/matmul/*_simd.cc csrc/kernels/regions/*_simd.cc OPTIONS "$<$<CONFIG:Release>:-O3>")
  list(REMOVE_ITEM simd_sources ${taken})
  target_sources(kernels_${name} PRIVATE ${simd_sources})
  target_compile_options(kernels_${name} PRIVATE ${moderate} ${ARGN})
  # A precompiled header would cost ccache its hits.
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER MATCHES ccache)
    target_precompile_headers(kernels_${name} PRIVATE csrc/kernels/common/simd.h)
  endif()
  target_link_libraries(opregistry PRIVATE "$<FILTER:$<TARGET_OBJECTS:kernels_${name}>,EXCLUDE,[.][gp]ch$>")
  add_dependencies(opregistry kernels_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Only a processor without AVX2 runs this copy.
  add_instruction_set(baseline ${light})
  set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 ${avx2})
  # GCC 12's own AVX-512 headers set off the warnings that are silenced here.
  add_instruction_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                      "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
else()
  add_instruction_set(baseline)
endif()
