cmake_minimum_required(VERSION 3.22)
project(layerdiff VERSION 0.1.0 LANGUAGES CXX)

option(LAYERDIFF_TESTS "Build the tests and examples, which need LibTorch and GoogleTest" OFF)
option(LAYERDIFF_UNITY "Compile a directory as one unit: faster from scratch, slower after a small change" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/Dependencies.cmake)

add_library(layerdiff_options INTERFACE)
target_include_directories(layerdiff_options INTERFACE "${PROJECT_SOURCE_DIR}")
target_compile_options(layerdiff_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -fvisibility=hidden -fvisibility-inlines-hidden)
target_compile_definitions(layerdiff_options INTERFACE LAYERDIFF_VERSION="${PROJECT_VERSION}")

# The build tree has the layout of an installation, so that both find their files in the same way.
set(LAYERDIFF_HOME "${PROJECT_BINARY_DIR}/lib/layerdiff")
include(cmake/ShippedSources.cmake)

add_subdirectory(recorder)
add_subdirectory(common)
add_subdirectory(hook)
add_subdirectory(analyzer)

if(NOT SKBUILD)  # a wheel must serve whichever LibTorch it later meets
  include(cmake/LibTorch.cmake)
  include(cmake/InstalledBackend.cmake)
endif()

if(LAYERDIFF_TESTS)
  if(NOT LIBTORCH_FOUND)
    message(FATAL_ERROR "The tests need LibTorch: install PyTorch, or pass -DLIBTORCH=DIR")
  endif()
  include(cmake/OnnxRuntime.cmake)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
