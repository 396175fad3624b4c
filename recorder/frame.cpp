#include "recorder/frame.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr std::array<char, 3> kMagic{'L', 'D', 'F'};
constexpr uint64_t kMaxOffset = uint64_t{1} << 62;

struct Description {
  std::array<char, 3> magic;
  Codec codec;
  uint32_t raw_bytes;
  uint32_t stored_bytes;
  uint32_t number;
};

struct Header {
  Description description;
  uint64_t checksum;
};
static_assert(sizeof(Header) == 24);

uint64_t frame_checksum(const Description& description, Bytes stored) {
  return checksum(stored, checksum(std::as_bytes(std::span(&description, 1))));
}

std::optional<Header> read_header(const File& file, uint64_t offset) {
  Header header{};
  if (offset > kMaxOffset || !file.read_at(offset, std::as_writable_bytes(std::span(&header, 1))))
    return std::nullopt;
  return header;
}

}  // namespace

void append_frame(Compressor& compressor, Bytes raw, DType dtype, std::vector<std::byte>& out,
                  uint32_t number) {
  if (raw.size() > kMaxFrameBytes) throw Error("a record is larger than 16 MiB");
  const size_t start = out.size();
  out.resize(start + sizeof(Header));
  const Codec codec = compressor.append(raw, dtype, out);
  const Bytes stored = Bytes(out).subspan(start + sizeof(Header));
  Header header{
      {kMagic, codec, static_cast<uint32_t>(raw.size()), static_cast<uint32_t>(stored.size()), number}, 0};
  header.checksum = frame_checksum(header.description, stored);
  std::memcpy(out.data() + start, &header, sizeof header);
}

File open_chunk(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  const std::string name = path.filename();
  std::error_code failure;
  const fs::path real = fs::canonical(path, failure);
  if (failure == std::errc::no_such_file_or_directory) throw DamagedTrace(name + " is missing");
  if (failure) throw DamagedTrace(name + " cannot be opened: " + failure.message());
  const fs::path trace = fs::canonical(fs::absolute(path).parent_path().parent_path());
  if (std::ranges::mismatch(trace, real).in1 != trace.end()) {
    throw DamagedTrace("a link leads " + name +
                       " out of the trace; if it is yours, copy the trace with cp -rL");
  }
  if (!fs::is_regular_file(real)) throw DamagedTrace(name + " is not a plain file");
  return File::open(real);
}

bool is_cut_short(const File& file, uint64_t offset) {
  const auto header = read_header(file, offset);
  return !header || offset + sizeof(Header) + header->description.stored_bytes > file.size();
}

std::optional<StoredFrame> read_stored_frame(const File& file, uint64_t offset) {
  const auto header = read_header(file, offset);
  if (!header) return std::nullopt;
  const Description& description = header->description;
  if (description.magic != kMagic || description.raw_bytes > kMaxFrameBytes ||
      description.stored_bytes > description.raw_bytes) {
    throw DamagedTrace("a frame header is invalid");
  }
  thread_local std::vector<std::byte> buffer;
  buffer.resize(std::max<size_t>(buffer.size(), description.stored_bytes));
  const auto stored = std::span(buffer).first(description.stored_bytes);
  if (!file.read_at(offset + sizeof(Header), stored)) return std::nullopt;
  if (frame_checksum(description, stored) != header->checksum)
    throw DamagedTrace("a checksum does not match");
  return StoredFrame{description.codec, description.raw_bytes, stored,
                     offset + sizeof(Header) + stored.size(), description.number};
}

std::optional<Frame> read_frame(const File& file, uint64_t offset) {
  const auto stored = read_stored_frame(file, offset);
  if (!stored) return std::nullopt;
  Frame frame{std::vector<std::byte>(stored->contents_bytes), stored->next_offset, stored->number};
  decompress(stored->codec, stored->payload, frame.contents);
  return frame;
}

}  // namespace layerdiff
