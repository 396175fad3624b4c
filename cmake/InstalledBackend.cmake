# An installation carries the backend for the LibTorch that it was configured with.
if(NOT LIBTORCH_FOUND)
  message(STATUS "No LibTorch found (-DLIBTORCH=DIR names one); backends will be built on first use")
  return()
endif()

set(LAYERDIFF_BACKEND_CXX "${CMAKE_CXX_COMPILER}" CACHE STRING "The command that compiles and links the backend")
set(staging "${PROJECT_BINARY_DIR}/backend-cache")
add_custom_target(layerdiff_backend ALL
  COMMAND "${CMAKE_COMMAND}" -E env "LAYERDIFF_CACHE=${staging}" "CXX=${LAYERDIFF_BACKEND_CXX}"
          $<TARGET_FILE:layerdiff> hook-path --libtorch "${LIBTORCH_LIB_DIR}"
  DEPENDS layerdiff VERBATIM)
install(DIRECTORY "${staging}/${LAYERDIFF_SOURCE_ID}/" DESTINATION lib/layerdiff/built)
