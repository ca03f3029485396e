# The catalog's index of lowerings, read from their signatures.
set(index_folder "${PROJECT_BINARY_DIR}/lowering_index")
add_custom_target(lowering_index ALL
  COMMAND ${CMAKE_COMMAND} -E rm -rf "${index_folder}"
  COMMAND Python::Interpreter -B -m tools.index_lowerings "${index_folder}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
install(DIRECTORY "${index_folder}" DESTINATION opregistry)
