add_library(layerdiff_arrays MODULE reader_api.cpp writer_api.cpp)
target_link_libraries(layerdiff_arrays PRIVATE layerdiff_analyzer)
target_link_options(layerdiff_arrays PRIVATE
  LINKER:-z,defs "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(layerdiff_arrays PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${LAYERDIFF_HOME}")
install(TARGETS layerdiff_arrays LIBRARY DESTINATION lib/layerdiff)
