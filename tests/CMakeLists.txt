find_package(GTest REQUIRED)
include(GoogleTest)

# With no checkout's path in __FILE__ or in line tables, ccache's objects serve every checkout. A debugger
# finds the sources if it starts at the top of one.
add_compile_options("-ffile-prefix-map=${PROJECT_SOURCE_DIR}=/proc/self/cwd")

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE layerdiff_analyzer layerdiff_capture GTest::gtest_main)
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ${LAYERDIFF_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(unit_tests PRIVATE -O1)
gtest_discover_tests(unit_tests)

file(GLOB scenario_sources CONFIGURE_DEPENDS programs/*.cpp)
add_executable(scenarios ${scenario_sources})
target_link_libraries(scenarios PRIVATE libtorch::program Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(scenarios PRIVATE -O1 -g1)
# One unit, so that LibTorch's headers are parsed once.
set_target_properties(scenarios PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 BUILD_RPATH "$ORIGIN/standin")

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH directory)
  add_subdirectory("${directory}")
endforeach()

# One target, so that Make builds all of these at once.
add_custom_target(gpu_tests)
add_dependencies(gpu_tests layerdiff_backend layerdiff_arrays layerdiff_core layerdiff_shim scenarios standin suite_port)

# layerdiff compiles these itself, for each LibTorch. They are listed so that clang-tidy knows their flags.
add_library(libtorch_bound OBJECT EXCLUDE_FROM_ALL ../hook/backend/backend.cpp ../analyzer/engine/engine.cpp)
target_link_libraries(libtorch_bound PRIVATE layerdiff_options libtorch::program)
