set_source_files_properties(format1_test.cpp TARGET_DIRECTORY unit_tests
  PROPERTIES COMPILE_DEFINITIONS LAYERDIFF_CHECKOUT="${PROJECT_SOURCE_DIR}")
target_link_libraries(unit_tests PRIVATE layerdiff::xxhash)

# For scripts/sanitize.sh: the tests with threads, without the rest of the analyzer.
if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  file(GLOB threaded CONFIGURE_DEPENDS format_test.cpp meter_test.cpp round_trip_test.cpp writer*.cpp)
  add_executable(recorder_tests ${threaded})
  target_link_libraries(recorder_tests PRIVATE layerdiff_loading GTest::gtest_main)
endif()
