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
target_link_libraries(suite_port PRIVATE libtorch::cpu_program nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# One unit, so that LibTorch's headers are parsed once.
set_target_properties(suite_port PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  BUILD_RPATH "$ORIGIN/../standin")
# The time is spent inside LibTorch, so more optimisation would only lengthen the build.
target_compile_options(suite_port PRIVATE -O1 -g1)
