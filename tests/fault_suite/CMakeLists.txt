find_package(nlohmann_json REQUIRED)

add_executable(suite_port
  port/distilbert.cpp
  port/main.cpp
  port/model.cpp
  port/pipeline.cpp
  port/recurrent.cpp
  port/resnet.cpp
  port/tensor_file.cpp
  port/vit.cpp
  port/whisper.cpp
  port/wrong_kernel.cpp)
target_link_libraries(suite_port PRIVATE libtorch::program nlohmann_json::nlohmann_json)
target_precompile_headers(suite_port PRIVATE <torch/torch.h> <torch/script.h> <nlohmann/json.hpp>)
# The time is spent inside LibTorch, so more optimisation would only lengthen the build.
target_compile_options(suite_port PRIVATE -O1 -g1)
