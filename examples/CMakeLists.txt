add_executable(resnet_infer resnet/infer.cpp)
target_link_libraries(resnet_infer PRIVATE libtorch::program)
target_compile_options(resnet_infer PRIVATE -O1 -g1)  # line tables let findings name a source line
set_target_properties(resnet_infer PROPERTIES OUTPUT_NAME infer)

add_executable(train train/train.cpp)
target_link_libraries(train PRIVATE libtorch::program)
target_compile_options(train PRIVATE -O1 -g1)

if(TARGET onnxruntime::library)
  add_executable(onnx_infer onnx/infer.cpp)
  target_link_libraries(onnx_infer PRIVATE onnxruntime::library)
  set_target_properties(onnx_infer PROPERTIES OUTPUT_NAME infer RUNTIME_OUTPUT_DIRECTORY onnx)
endif()
