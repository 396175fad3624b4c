# Finds LibTorch without find_package(Torch), which demands a CUDA toolkit on CUDA wheels.
#
# Looks in LIBTORCH, then CMAKE_PREFIX_PATH, then the torch that Python imports. Sets LIBTORCH_FOUND,
# LIBTORCH_LIB_DIR and LIBTORCH_INCLUDE_DIR, and defines libtorch::program for executables. With
# libtorch::cpu_program, an executable starts faster, since it loads no CUDA kernels.
include_guard(GLOBAL)

set(LIBTORCH "" CACHE PATH "An unpacked LibTorch zip, or the directory of the torch Python package")

find_package(Python3 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE python_torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

# CMAKE_PREFIX_PATH often names <torch>/share/cmake, as torch.utils.cmake_prefix_path does.
find_library(LIBTORCH_CPU torch_cpu NO_CACHE NO_DEFAULT_PATH
             PATHS ${LIBTORCH} ${CMAKE_PREFIX_PATH} ${python_torch} PATH_SUFFIXES lib ../../lib)
if(NOT LIBTORCH_CPU)
  set(LIBTORCH_FOUND FALSE)
  return()
endif()

set(LIBTORCH_FOUND TRUE)
# In a conda package it is a link, and finds the libraries that it needs only beside its target.
file(REAL_PATH "${LIBTORCH_CPU}" LIBTORCH_CPU)
cmake_path(GET LIBTORCH_CPU PARENT_PATH LIBTORCH_LIB_DIR)
cmake_path(REPLACE_FILENAME LIBTORCH_LIB_DIR include OUTPUT_VARIABLE LIBTORCH_INCLUDE_DIR)

# Wheels before 2.7 use the pre-C++11 std::string, which shows in mangled names.
file(STRINGS "${LIBTORCH_LIB_DIR}/libc10.so" new_abi REGEX "^_ZN3c10.*__cxx11" LIMIT_COUNT 1)
string(COMPARE NOTEQUAL "${new_abi}" "" new_abi)

add_library(libtorch::cpu_program INTERFACE IMPORTED GLOBAL)
target_compile_features(libtorch::cpu_program INTERFACE cxx_std_20)
target_compile_definitions(libtorch::cpu_program INTERFACE _GLIBCXX_USE_CXX11_ABI=${new_abi})
target_include_directories(libtorch::cpu_program INTERFACE
  "${LIBTORCH_INCLUDE_DIR}" "${LIBTORCH_INCLUDE_DIR}/torch/csrc/api/include")
target_link_libraries(libtorch::cpu_program INTERFACE
  "${LIBTORCH_CPU}" "${LIBTORCH_LIB_DIR}/libc10.so" -Wl,--allow-shlib-undefined)

add_library(libtorch::program INTERFACE IMPORTED GLOBAL)
# Only libtorch.so pulls in CUDA, and nothing refers to it by symbol.
target_link_libraries(libtorch::program INTERFACE
  -Wl,--push-state,--no-as-needed "${LIBTORCH_LIB_DIR}/libtorch.so" -Wl,--pop-state libtorch::cpu_program)
