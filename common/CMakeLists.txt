add_library(layerdiff_common STATIC installation.cpp options.cpp)
target_link_libraries(layerdiff_common PUBLIC layerdiff_recorder)
set_source_files_properties(installation.cpp PROPERTIES
  COMPILE_DEFINITIONS LAYERDIFF_SOURCE_ID="${LAYERDIFF_SOURCE_ID}")
