# Sets `flags` to nvcc's options for the GPUs in the machine, or with none, for each generation that the
# toolkit has. Sets `why_not` if the machine's GPUs are all too old. The first two arguments are what
# `nvcc --list-gpu-code` and nvidia-smi's query of compute_cap print.
function(choose_gpu_targets in_toolkit in_machine flags why_not)
  string(REGEX MATCHALL "[0-9]+" known "${in_toolkit}")
  # The kernels use __grid_constant__, which came with Volta.
  list(FILTER known EXCLUDE REGEX "^[1-6].$")
  list(SORT known COMPARE NATURAL)
  list(GET known 0 oldest)
  string(REGEX MATCHALL "(^|\n)[0-9]+\\.[0-9]" wanted "${in_machine}")
  string(REGEX REPLACE "[.\n]" "" wanted "${wanted}")

  if(NOT wanted)
    # Machine code runs on the later GPUs of its generation too.
    set(generations "")
    foreach(gpu IN LISTS known)
      math(EXPR generation "${gpu} / 10")
      if(NOT generation IN_LIST generations)
        list(APPEND generations ${generation})
        list(APPEND wanted ${gpu})
      endif()
    endforeach()
  endif()

  # From Ampere on, all share one pass of the front end. The driver compiles its PTX for any other GPU.
  set(options "")
  foreach(gpu IN LISTS wanted)
    if(gpu GREATER_EQUAL 80)
      list(APPEND options "-gencode=arch=compute_80,code=compute_80")
    endif()
    if(gpu IN_LIST known AND gpu GREATER_EQUAL 80)
      list(APPEND options "-gencode=arch=compute_80,code=sm_${gpu}")
    elseif(gpu IN_LIST known)
      list(APPEND options "-gencode=arch=compute_${gpu},code=sm_${gpu}")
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
