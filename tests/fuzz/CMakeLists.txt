# scripts/fuzz.sh builds these, with Clang. Any other configuration only tells clang-tidy their flags.
add_executable(fuzz_seeds EXCLUDE_FROM_ALL fuzz_seeds.cpp)
target_link_libraries(fuzz_seeds PRIVATE layerdiff_recorder)
add_executable(fuzz_reader EXCLUDE_FROM_ALL fuzz_reader.cpp)
target_link_libraries(fuzz_reader PRIVATE layerdiff_recorder)

# The analyzer's other stages would take most of a sanitized build's time.
if(CMAKE_CXX_FLAGS MATCHES sanitize)
  file(GLOB_RECURSE loading CONFIGURE_DEPENDS ../../analyzer/tensor/*.cpp ../../analyzer/graph/*.cpp
    ../../analyzer/system/subprocess.cpp)
  add_library(layerdiff_loading STATIC EXCLUDE_FROM_ALL ${loading})
  layerdiff_unit_per_stage(layerdiff_loading)
  target_link_libraries(layerdiff_loading PUBLIC layerdiff_common layerdiff::fmt)
  target_link_libraries(fuzz_reader PRIVATE layerdiff_loading -fsanitize=fuzzer)
endif()
