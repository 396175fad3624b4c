add_executable(replay_nodes replay_nodes.cpp)
target_link_libraries(replay_nodes PRIVATE layerdiff_analyzer layerdiff::own_runtime)
target_compile_options(replay_nodes PRIVATE -O1)
set_target_properties(replay_nodes PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")  # to find its engine

if(TARGET onnxruntime::library)
  # One program, which links the runtime, or opens it, or is a plugin that links it.
  add_library(onnx_host_code OBJECT host.cpp)
  target_link_libraries(onnx_host_code PUBLIC onnxruntime::headers Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(onnx_host_code PRIVATE -O1)
  add_executable(onnx_linking_host entry.cpp)
  add_executable(onnx_opening_host entry.cpp)
  add_library(onnx_plugin MODULE entry.cpp)
  target_compile_definitions(onnx_opening_host PRIVATE OPENS="${ONNXRUNTIME_LIBRARY}")
  target_link_libraries(onnx_opening_host PRIVATE onnx_host_code)
  target_link_libraries(onnx_linking_host PRIVATE onnx_host_code onnxruntime::library)
  target_link_libraries(onnx_plugin PRIVATE onnx_host_code onnxruntime::library)
endif()
