#include "recorder/frame.h"

#include <array>
#include <cstring>

#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr std::array<char, 3> kMagic{'L', 'D', 'F'};

struct Description {
  std::array<char, 3> magic;
  Codec codec;
  uint32_t raw_bytes;
  uint32_t stored_bytes;
  uint32_t reserved;
};

struct Header {
  Description description;
  uint64_t checksum;
};
static_assert(sizeof(Header) == 24);

uint64_t frame_checksum(const Description& description, Bytes stored) {
  return checksum(stored, checksum(std::as_bytes(std::span(&description, 1))));
}

}  // namespace

void append_frame(Compressor& compressor, Bytes raw, DType dtype, std::vector<std::byte>& out) {
  if (raw.size() > kMaxFrameBytes) throw Error("a record is larger than 16 MiB");
  const size_t start = out.size();
  out.resize(start + sizeof(Header));
  const Codec codec = compressor.append(raw, dtype, out);
  const Bytes stored = Bytes(out).subspan(start + sizeof(Header));
  Header header{{kMagic, codec, static_cast<uint32_t>(raw.size()), static_cast<uint32_t>(stored.size()), 0},
                0};
  header.checksum = frame_checksum(header.description, stored);
  std::memcpy(out.data() + start, &header, sizeof header);
}

std::optional<Frame> read_frame(const File& file, uint64_t offset) {
  Header header{};
  if (!file.read_at(offset, std::as_writable_bytes(std::span(&header, 1)))) return std::nullopt;
  const Description& description = header.description;
  if (description.magic != kMagic || description.raw_bytes > kMaxFrameBytes ||
      description.stored_bytes > description.raw_bytes) {
    throw DamagedTrace("a frame header is invalid");
  }
  std::vector<std::byte> stored(description.stored_bytes);
  if (!file.read_at(offset + sizeof header, stored)) return std::nullopt;
  if (frame_checksum(description, stored) != header.checksum) throw DamagedTrace("a checksum does not match");
  Frame frame{std::vector<std::byte>(description.raw_bytes), offset + sizeof header + stored.size()};
  decompress(description.codec, stored, frame.contents);
  return frame;
}

}  // namespace layerdiff
