add_executable(ports
  checkpoint.cpp classifiers.cpp gpt2.cpp llama.cpp main.cpp ../fault_suite/port/tensor_file.cpp)
target_link_libraries(ports PRIVATE libtorch::program nlohmann_json::nlohmann_json)
# One unit, so that LibTorch's headers are parsed once.
set_target_properties(ports PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(ports PRIVATE -O1 -g1)
