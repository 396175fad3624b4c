add_library(layerdiff_recorder STATIC
  chunk_sink.cpp codec.cpp directory.cpp dtype.cpp file.cpp frame.cpp geometry.cpp hash.cpp reader.cpp
  tensor_store.cpp wire.cpp writer.cpp)
target_link_libraries(layerdiff_recorder
  PUBLIC layerdiff_options Threads::Threads
  PRIVATE layerdiff::zstd layerdiff::xxhash nlohmann_json::nlohmann_json)
