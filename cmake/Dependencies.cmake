# Each of these may also come from a prefix on CMAKE_PREFIX_PATH.
find_package(Threads REQUIRED)
find_package(nlohmann_json 3.10 QUIET)
find_library(ZSTD_LIBRARY zstd)
find_path(ZSTD_INCLUDE_DIR zstd.h)
find_library(ZIP_LIBRARY zip)
find_path(ZIP_INCLUDE_DIR zip.h)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp)
find_path(FMT_INCLUDE_DIR fmt/format.h)

foreach(found nlohmann_json_FOUND ZSTD_LIBRARY ZSTD_INCLUDE_DIR XXHASH_INCLUDE_DIR CLI11_INCLUDE_DIR
              FMT_INCLUDE_DIR ZIP_LIBRARY ZIP_INCLUDE_DIR)
  if(NOT ${found})
    message(FATAL_ERROR "A library that layerdiff needs is missing (${found}). On Debian or Ubuntu:\n"
                        "  sudo apt-get install libzstd-dev libxxhash-dev nlohmann-json3-dev libcli11-dev libfmt-dev "
                        "libzip-dev")
  endif()
endforeach()

find_package(Protobuf QUIET)
if(NOT Protobuf_FOUND OR NOT Protobuf_PROTOC_EXECUTABLE)
  set(Protobuf_FOUND FALSE)
  message(WARNING "Without protobuf, this build cannot record ONNX Runtime. On Debian or Ubuntu:\n"
                  "  sudo apt-get install libprotobuf-dev protobuf-compiler")
endif()

foreach(name zstd xxhash cli11 fmt zip)
  string(TOUPPER ${name} upper)
  add_library(layerdiff::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(layerdiff::${name} INTERFACE "${${upper}_INCLUDE_DIR}")
endforeach()
target_link_libraries(layerdiff::zstd INTERFACE "${ZSTD_LIBRARY}")
target_link_libraries(layerdiff::zip INTERFACE "${ZIP_LIBRARY}")

# As headers alone, fmt doubles the time that the analyzer takes to compile. Its shared library would load the
# system's libstdc++ (see below), so the release that Debian 12 and Ubuntu 24.04 have is compiled here, once.
file(STRINGS "${FMT_INCLUDE_DIR}/fmt/core.h" is_fmt_9 REGEX "^#define FMT_VERSION 9....$")
if(is_fmt_9)
  add_library(layerdiff_fmt STATIC cmake/fmt_library.cpp)
  target_include_directories(layerdiff_fmt SYSTEM PRIVATE "${FMT_INCLUDE_DIR}")
  target_link_libraries(layerdiff::fmt INTERFACE layerdiff_fmt)
else()
  target_compile_definitions(layerdiff::fmt INTERFACE FMT_HEADER_ONLY)
endif()

# conda's LibTorch needs conda's libstdc++, which a program cannot load once it has loaded the system's.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ HAVE_STATIC_LIBSTDCXX)
add_library(layerdiff::own_runtime INTERFACE IMPORTED GLOBAL)
if(HAVE_STATIC_LIBSTDCXX)
  target_link_options(layerdiff::own_runtime INTERFACE -static-libstdc++)
endif()
