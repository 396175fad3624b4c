file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(layerdiff_ggml MODULE ${sources})
target_link_libraries(layerdiff_ggml PRIVATE layerdiff_calls ${CMAKE_DL_LIBS})
target_link_options(layerdiff_ggml PRIVATE
  LINKER:-z,defs "LINKER:--version-script=${PROJECT_SOURCE_DIR}/hook/core/exports.map")
set_target_properties(layerdiff_ggml PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${LAYERDIFF_HOME}" UNITY_BUILD ${LAYERDIFF_UNITY} UNITY_BUILD_BATCH_SIZE 0)
install(TARGETS layerdiff_ggml LIBRARY DESTINATION lib/layerdiff)
