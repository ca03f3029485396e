# What is said differently to an ELF linker and to Apple's.
if(APPLE)
  set(own_folder "@loader_path")
else()
  set(own_folder "$ORIGIN")
  string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--no-undefined")
endif()

# Standard-library code that was compiled for AVX must not be lent to other libraries.
function(export_only_the_interface target)
  set(symbols "*10opregistry*" "*4nnvm*" "*5mxnet*" "opregistry_*")
  if(APPLE)
    list(TRANSFORM symbols PREPEND "LINKER:-exported_symbol,_")
    target_link_options(${target} PRIVATE ${symbols})
  else()
    file(CONFIGURE OUTPUT exports.map CONTENT "{ global: @symbols@; local: *; };\n" @ONLY)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
  endif()
endfunction()

# Apple's linker has no such option.
function(keep_loaded target)
  if(NOT APPLE)
    target_link_options(${target} PRIVATE "LINKER:-z,nodelete")
  endif()
endfunction()
