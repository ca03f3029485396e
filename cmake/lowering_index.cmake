# What is read from the lowerings' signatures: the catalog's index, and the kernels' attributes.
set(index_folder "${PROJECT_BINARY_DIR}/lowering_index")
set(attributes_source "${PROJECT_BINARY_DIR}/kernel_attributes.cc")
add_custom_target(lowering_index ALL
  COMMAND ${CMAKE_COMMAND} -E rm -rf "${index_folder}"
  COMMAND Python::Interpreter -B -m tools.index_lowerings "${index_folder}" "${attributes_source}"
  BYPRODUCTS "${attributes_source}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
install(DIRECTORY "${index_folder}" DESTINATION opregistry)
