find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(unit_tests
  unit/analysis_test.cpp unit/format_test.cpp unit/storage_tracker_test.cpp unit/values_test.cpp)
target_link_libraries(unit_tests PRIVATE layerdiff_analyzer layerdiff_capture GTest::gtest_main)
gtest_discover_tests(unit_tests)

add_executable(scenarios programs/main.cpp programs/hosts.cpp programs/networks.cpp programs/tensors.cpp)
target_link_libraries(scenarios PRIVATE libtorch::program Threads::Threads)
target_compile_options(scenarios PRIVATE -O1 -g1)
# One unit, so that LibTorch's headers are parsed once.
set_target_properties(scenarios PROPERTIES UNITY_BUILD ON)

add_subdirectory(fault_suite)

# layerdiff compiles these itself, for each LibTorch. They are listed so that clang-tidy knows their flags.
add_library(libtorch_bound OBJECT EXCLUDE_FROM_ALL ../hook/backend/backend.cpp ../analyzer/engine/engine.cpp)
target_link_libraries(libtorch_bound PRIVATE layerdiff_options libtorch::program)
