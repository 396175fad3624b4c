#include <algorithm>
#include <bit>

#include "recorder/exponent_code.h"
#include "recorder/payload.h"

namespace layerdiff {
namespace {

constexpr size_t kStreams = ExponentCode::kStreams;
constexpr int kLongest = ExponentCode::kLongest;
constexpr int kLookupBits = 11;
constexpr int kLookupsPerLoad = 5;  // 64 bits hold them after any bit of the first byte

[[noreturn]] void refuse() { throw DamagedTrace("a plane of exponents is invalid"); }

// The bytes whose codes some bits begin with.
struct Lookup {
  std::array<uint8_t, 6> bytes;
  uint8_t count;
  uint8_t bits;
};

struct Stream {
  uint64_t position;  // in bits
  std::byte* out;
};

class Decoder {
 public:
  Decoder(const ExponentCode& code, Bytes streams) : streams_(streams) {
    size_t filled = 0;
    for (const int length : code.lengths) {
      if (length < 1 || length > kLongest) refuse();
      filled += one_.size() >> length;
    }
    if (filled != one_.size()) refuse();
    const auto codes = code.codes();
    for (size_t symbol = 0; symbol < codes.size(); ++symbol) {
      for (size_t bits = codes[symbol]; bits < one_.size(); bits += size_t{1} << code.lengths[symbol]) {
        one_[bits] = {{static_cast<uint8_t>(code.first + symbol)}, 1, code.lengths[symbol]};
      }
    }
  }

  // Stops where a stream has too little input or room left for whole loads and stores.
  void decode_side_by_side(std::array<Stream, kStreams>& streams, const std::array<Stream, kStreams>& ends) {
    std::array<Lookup, size_t{1} << kLookupBits> several;
    for (size_t bits = 0; bits < several.size(); ++bits) several[bits] = lookup_several(bits);
    const std::byte* const input = streams_.data();
    std::array<Stream, kStreams> now = streams;
    for (int64_t rounds = 0; (rounds = safe_rounds(now, ends)) > 0;) {
      for (; rounds > 0; --rounds) {
#pragma GCC unroll 4
        for (Stream& stream : now) {
          uint64_t bits = 0;
          std::memcpy(&bits, input + stream.position / 8, sizeof bits);
          bits >>= stream.position % 8;
#pragma GCC unroll 5
          for (int step = 0; step < kLookupsPerLoad; ++step) {
            const Lookup& found = several[bits % several.size()];
            const uint64_t used = found.bits, count = found.count;
            std::memcpy(stream.out, &found, sizeof found);
            stream.out += count;
            stream.position += used;
            bits >>= used;
          }
        }
      }
    }
    streams = now;
  }

  void finish(Stream stream, Stream end) const {
    for (; stream.out < end.out; ++stream.out) {
      const size_t byte = stream.position / 8;
      if (byte >= streams_.size()) refuse();
      const unsigned next = byte + 1 < streams_.size() ? static_cast<unsigned>(streams_[byte + 1]) : 0;
      const unsigned bits = (static_cast<unsigned>(streams_[byte]) | next << 8) >> (stream.position % 8);
      const Lookup& found = one_[bits % one_.size()];
      *stream.out = std::byte{found.bytes[0]};
      stream.position += found.bits;
    }
    if ((stream.position + 7) / 8 != end.position / 8) refuse();
  }

 private:
  Lookup lookup_several(size_t bits) const {
    uint64_t bytes = 0, count = 0, used = 0;
    for (; count < Lookup().bytes.size(); ++count) {
      const Lookup& next = one_[(bits >> used) % one_.size()];
      if (used + next.bits > kLookupBits) break;
      bytes |= uint64_t{next.bytes[0]} << (8 * count);
      used += next.bits;
    }
    return std::bit_cast<Lookup>(bytes | count << 48 | used << 56);
  }

  static int64_t safe_rounds(std::array<Stream, kStreams> streams, const std::array<Stream, kStreams>& ends) {
    int64_t rounds = INT64_MAX;
    for (size_t i = 0; i < kStreams; ++i) {
      const int64_t room = ends[i].out - streams[i].out;
      rounds = std::min({rounds, static_cast<int64_t>(ends[i].position - streams[i].position) / 64,
                         room / static_cast<int64_t>(kLookupsPerLoad * sizeof(Lookup))});
    }
    return rounds;
  }

  Bytes streams_;
  std::array<Lookup, size_t{1} << kLongest> one_{};
};

void replace_escapes(std::span<std::byte> plane, uint8_t marker, Bytes escaped) {
  for (const std::byte byte : escaped) {
    auto* const found = static_cast<std::byte*>(std::memchr(plane.data(), marker, plane.size()));
    if (found == nullptr) refuse();
    *found = byte;
    plane = plane.subspan(found + 1 - plane.data());
  }
}

}  // namespace

void decode_exponents(Bytes stored, std::span<std::byte> plane) {
  Payload payload(stored);
  const auto code = payload.take<ExponentCode>();
  const auto sizes = payload.take<std::array<uint32_t, kStreams + 1>>();
  std::array<Stream, kStreams> streams{}, ends{};
  for (size_t i = 0; i < kStreams; ++i) {
    streams[i] = i == 0 ? Stream{0, plane.data()} : ends[i - 1];
    ends[i] = {streams[i].position + 8 * uint64_t{sizes[i]},
               plane.data() + std::min(plane.size(), (i + 1) * ExponentCode::stream_length(plane.size()))};
  }
  Decoder decoder(code, payload.take(ends.back().position / 8));
  // The larger table takes as long to fill as this many bytes take without it.
  if (plane.size() > size_t{2} << kLookupBits) decoder.decode_side_by_side(streams, ends);
  for (size_t i = 0; i < kStreams; ++i) decoder.finish(streams[i], ends[i]);
  replace_escapes(plane, code.first + ExponentCode::kEscape, payload.take(sizes.back()));
  payload.require_end();
}

}  // namespace layerdiff
