add_library(standin MODULE kernels.cpp memory.cpp runtime.cpp streams.cpp)
target_link_libraries(standin PRIVATE libtorch::cpu_program Threads::Threads)
target_compile_options(standin PRIVATE -O1)
# One unit, so that LibTorch's headers are parsed once.
set_target_properties(standin PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
