// Chunk files are a plain sequence of checksummed frames, so they read without a footer.
#pragma once

#include <optional>
#include <vector>

#include "recorder/codec.h"
#include "recorder/file.h"

namespace layerdiff {

constexpr uint64_t kMaxFrameBytes = uint64_t{16} << 20;

// Frames of records are numbered from 1, so that a missing one shows. Others have the number 0.
void append_frame(Compressor& compressor, Bytes raw, DType dtype, std::vector<std::byte>& out,
                  uint32_t number = 0);

// A frame whose checksum holds. The payload is valid until this thread reads another.
struct StoredFrame {
  Codec codec = Codec::kRaw;
  uint32_t contents_bytes = 0;
  Bytes payload;
  uint64_t next_offset = 0;
  uint32_t number = 0;
};

struct Frame {
  std::vector<std::byte> contents;
  uint64_t next_offset = 0;
  uint32_t number = 0;
};

// Throws DamagedTrace unless it is a plain file that no link has led out of its trace.
File open_chunk(const std::filesystem::path& path);

// Whether the file ends before the frame says that it does.
bool is_cut_short(const File& file, uint64_t offset);

// Both are empty if the file ends before the frame does, and throw DamagedTrace.
std::optional<StoredFrame> read_stored_frame(const File& file, uint64_t offset);
std::optional<Frame> read_frame(const File& file, uint64_t offset);

}  // namespace layerdiff
