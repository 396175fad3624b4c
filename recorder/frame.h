// Chunk files are a plain sequence of checksummed frames, so they read without a footer.
#pragma once

#include <optional>
#include <vector>

#include "recorder/codec.h"
#include "recorder/file.h"

namespace layerdiff {

constexpr uint64_t kMaxFrameBytes = uint64_t{16} << 20;

void append_frame(Compressor& compressor, Bytes raw, DType dtype, std::vector<std::byte>& out);

struct Frame {
  std::vector<std::byte> contents;
  uint64_t next_offset = 0;
};

// Empty if the file ends before the frame does. Throws DamagedTrace.
std::optional<Frame> read_frame(const File& file, uint64_t offset);

}  // namespace layerdiff
