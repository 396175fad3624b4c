# For the example and the tests' hosts. layerdiff itself needs neither the headers nor the library.
set(ONNXRUNTIME "" CACHE PATH "An unpacked release of ONNX Runtime, or a conda prefix that has it")
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h
  HINTS "${ONNXRUNTIME}/include" PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime HINTS "${ONNXRUNTIME}/lib")
if(NOT ONNXRUNTIME_INCLUDE_DIR OR NOT ONNXRUNTIME_LIBRARY)
  return()
endif()

add_library(onnxruntime::headers INTERFACE IMPORTED)
target_include_directories(onnxruntime::headers INTERFACE "${ONNXRUNTIME_INCLUDE_DIR}")
# conda's build needs the libstdc++ beside it.
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH directory)
target_link_options(onnxruntime::headers INTERFACE "LINKER:-rpath,${directory},--allow-shlib-undefined")
add_library(onnxruntime::library INTERFACE IMPORTED)
target_link_libraries(onnxruntime::library INTERFACE onnxruntime::headers "${ONNXRUNTIME_LIBRARY}")
