add_executable(replay_nodes replay_nodes.cpp)
target_link_libraries(replay_nodes PRIVATE layerdiff_analyzer layerdiff::own_runtime)
target_compile_options(replay_nodes PRIVATE -O1)
set_target_properties(replay_nodes PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")  # to find its engine
