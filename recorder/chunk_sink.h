#pragma once

#include <optional>

#include "recorder/frame.h"
#include "recorder/records.h"

namespace layerdiff {

// One of several tensor contents that lie end to end.
struct StoredItem {
  Hash hash;
  size_t bytes = 0;
  DType dtype = DType::kUInt8;
};

// The files of one sub-trace. Contents always reach the disk before the records that name them.
class ChunkSink {
 public:
  explicit ChunkSink(std::filesystem::path process);

  // `frames` holds one frame for each item.
  void write(Bytes frames, std::span<const StoredItem> items, Bytes records);
  // No more than this will have been written after that call.
  uint64_t size_after(Bytes frames, std::span<const StoredItem> items, Bytes records) const;

 private:
  std::filesystem::path process_;
  Compressor compressor_;
  File events_;
  std::optional<File> chunk_;
  uint32_t chunk_number_ = 0;
  uint32_t record_frames_ = 0;
  uint64_t chunk_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  std::vector<std::byte> records_, record_frame_;
};

}  // namespace layerdiff
