set_source_files_properties(format1_test.cpp TARGET_DIRECTORY unit_tests
  PROPERTIES COMPILE_DEFINITIONS LAYERDIFF_CHECKOUT="${PROJECT_SOURCE_DIR}")
target_link_libraries(unit_tests PRIVATE layerdiff::xxhash)
