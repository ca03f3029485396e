# Sets `flags` to nvcc's options for the GPUs in the machine, or with none, for all that the toolkit has.
# Sets `why_not` if the machine's GPUs are all too old. The first two arguments are what
# `nvcc --list-gpu-code` and nvidia-smi's query of compute_cap print.
function(choose_gpu_targets in_toolkit in_machine flags why_not)
  string(REGEX MATCHALL "[0-9]+" known "${in_toolkit}")
  # The kernels use __grid_constant__, which came with Volta.
  list(FILTER known EXCLUDE REGEX "^[1-6].$")
  list(SORT known COMPARE NATURAL)
  list(GET known 0 oldest)
  string(REGEX MATCHALL "(^|\n)[0-9]+\\.[0-9]" wanted "${in_machine}")
  string(REGEX REPLACE "[.\n]" "" wanted "${wanted}")

  # The driver compiles PTX for its own GPU or any later one. Ampere's has instructions that the kernels
  # gain from.
  set(options "")
  if(NOT wanted)
    list(APPEND options "-gencode=arch=compute_${oldest},code=compute_${oldest}"
                        "-gencode=arch=compute_80,code=compute_80")
  endif()
  foreach(gpu IN LISTS wanted)
    if(gpu IN_LIST known)
      list(APPEND options "-gencode=arch=compute_${gpu},code=sm_${gpu}"
                          "-gencode=arch=compute_${gpu},code=compute_${gpu}")
    elseif(gpu GREATER 80)
      list(APPEND options "-gencode=arch=compute_80,code=compute_80")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES options)
  set(${flags} "${options}" PARENT_SCOPE)
  if(NOT options)
    list(JOIN wanted " and sm_" wanted)
    set(${why_not} "this machine has sm_${wanted}, and with this nvcc the oldest GPU is sm_${oldest}"
        PARENT_SCOPE)
  endif()
endfunction()
