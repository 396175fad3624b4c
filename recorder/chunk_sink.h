#pragma once

#include <optional>

#include "recorder/frame.h"
#include "recorder/records.h"

namespace layerdiff {

// The files of one sub-trace. Contents always reach the disk before the records that name them.
class ChunkSink {
 public:
  explicit ChunkSink(std::filesystem::path process);

  void write_contents(const Hash& hash, Bytes contents, DType dtype);
  void write_records(Bytes records);
  uint64_t bytes_written() const { return total_bytes_; }

 private:
  void flush_contents();

  std::filesystem::path process_;
  Compressor compressor_;
  File events_;
  std::optional<File> chunk_;
  uint32_t chunk_number_ = 0;
  uint64_t chunk_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  std::vector<std::byte> unflushed_frames_;
  std::vector<std::byte> unflushed_blobs_;
};

}  // namespace layerdiff
