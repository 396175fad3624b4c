protobuf_generate_cpp(generated_source generated_header model.proto)
add_library(layerdiff_onnx_file OBJECT ${generated_source})
target_include_directories(layerdiff_onnx_file SYSTEM PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(layerdiff_onnx_file PUBLIC protobuf::libprotobuf-lite)
set_target_properties(layerdiff_onnx_file PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # it is not ours to lint

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(layerdiff_onnx MODULE ${sources})
target_link_libraries(layerdiff_onnx PRIVATE layerdiff_onnx_file layerdiff_calls nlohmann_json::nlohmann_json)
target_link_options(layerdiff_onnx PRIVATE
  LINKER:-z,defs "LINKER:--version-script=${PROJECT_SOURCE_DIR}/hook/core/exports.map")
set_target_properties(layerdiff_onnx PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${LAYERDIFF_HOME}" UNITY_BUILD ${LAYERDIFF_UNITY} UNITY_BUILD_BATCH_SIZE 0)
install(TARGETS layerdiff_onnx LIBRARY DESTINATION lib/layerdiff)
