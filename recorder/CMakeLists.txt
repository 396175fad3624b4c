file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(layerdiff_recorder STATIC ${sources})
target_link_libraries(layerdiff_recorder
  PUBLIC layerdiff_options Threads::Threads
  PRIVATE layerdiff::zstd layerdiff::xxhash nlohmann_json::nlohmann_json)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(hash_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()

if(LAYERDIFF_TESTS)
  add_library(codec_driver MODULE EXCLUDE_FROM_ALL ../benchmarks/codec_driver.cpp)
  target_link_libraries(codec_driver PRIVATE layerdiff_recorder)
endif()
