// As a rule only a float's exponent compresses, and ReLU leaves many exact zeros. So floats become a bitmap
// and planes of bytes, and a sample of each decides whether compressing it is worth the time.
#define ZSTD_STATIC_LINKING_ONLY  // for the name of one parameter
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <tuple>

#include "recorder/codec.h"
#include "recorder/exponent_code.h"
#include "recorder/payload.h"
#include "recorder/planes.h"

namespace layerdiff {
namespace {

constexpr size_t kSmallestCompressed = 256;
// Below this, building a Huffman table takes longer than writing the bytes that it would save.
constexpr size_t kSmallestPlanes = 4096;
// Channels differ in scale, so a table that is fitted to few of them codes them better.
constexpr size_t kBytesPerTable = size_t{16} << 10;

// The chance that two bytes of a plane are equal, which is 1/256 for noise.
constexpr double kNoiseCollisions = 1.0 / 170;
constexpr double kFewBytes = 0.4;  // the exponent code keeps room for 16, which two or three would pay for
constexpr double kMostlyOneByte = 0.7;  // Huffman coding spends a bit on each byte, and matching less

struct Sample {
  Histogram counts{};
  double collisions = 0;
};

Sample sample_of(Bytes plane) {
  constexpr size_t kSamples = 1024;
  const size_t step = (plane.size() / kSamples) | 1;  // odd, so as not to follow a column
  Sample sample;
  size_t taken = 0, equal_pairs = 0;
  for (size_t i = 0; i < plane.size(); i += step, ++taken) {
    equal_pairs += sample.counts[static_cast<size_t>(plane[i])]++;
  }
  if (taken > 1)
    sample.collisions = 2.0 * static_cast<double>(equal_pairs) / static_cast<double>(taken * (taken - 1));
  return sample;
}

// As after GELU or softmax, whose lowest plane is noise but for the sign.
bool is_noise_with_one_sign(const Sample& sample) {
  double odd = 0, total = 0, equal_pairs = 0;
  for (size_t byte = 0; byte < sample.counts.size(); byte += 2) {
    const double either = sample.counts[byte] + sample.counts[byte + 1];
    odd += sample.counts[byte + 1];
    total += either;
    equal_pairs += either * (either - 1);
  }
  return std::min(odd, total - odd) < total / 4 && equal_pairs < 2 * kNoiseCollisions * total * total;
}

// Whether bytes that look like noise come in repeated runs, as with padding or broadcast rows.
bool has_repeats(Bytes plane) {
  constexpr size_t kWindow = 4096, kWindows = 4, kSlotBits = 10;
  std::array<uint32_t, size_t{1} << kSlotBits> seen{};
  size_t samples = 0, repeats = 0;
  const size_t part = plane.size() / kWindows, length = std::min(kWindow, part / 2);
  for (size_t start = 0; length > 0 && start + part <= plane.size(); start += part) {
    for (size_t i = start; i + sizeof(uint32_t) <= start + length; i += sizeof(uint32_t), ++samples) {
      uint32_t run = 0;
      std::memcpy(&run, plane.data() + i, sizeof run);
      uint32_t& slot = seen[(run * 0x9e3779b1U) >> (32 - kSlotBits)];
      repeats += slot == run;
      slot = run;
    }
  }
  return repeats > samples / 16;
}

// As zstd frames of `frame_bytes` each.
Bytes compress_frames(ZSTD_CCtx* context, Bytes raw, size_t frame_bytes, std::vector<std::byte>& buffer) {
  size_t used = 0;
  for (Bytes frame; !raw.empty(); raw = raw.subspan(frame.size())) {
    frame = raw.first(std::min(raw.size(), frame_bytes));
    buffer.resize(std::max(buffer.size(), used + ZSTD_compressBound(frame.size())));
    const size_t size =
        ZSTD_compress2(context, &buffer[used], buffer.size() - used, frame.data(), frame.size());
    if (ZSTD_isError(size)) throw Error(std::string("zstd: ") + ZSTD_getErrorName(size));
    used += size;
  }
  return Bytes(buffer).first(used);
}

}  // namespace

Compressor::Compressor(Instructions instructions)
    : instructions_(instructions),
      general_(ZSTD_createCCtx(), ZSTD_freeCCtx),
      entropy_only_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!general_ || !entropy_only_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(general_.get(), ZSTD_c_compressionLevel, 1);
  // The lowest level steps over a whole block in its search for matches, which leaves only Huffman coding.
  ZSTD_CCtx_setParameter(entropy_only_.get(), ZSTD_c_compressionLevel, ZSTD_minCLevel());
  ZSTD_CCtx_setParameter(entropy_only_.get(), ZSTD_c_literalCompressionMode, /*always=*/1);
  ZSTD_CCtx_setParameter(entropy_only_.get(), ZSTD_c_hashLog, ZSTD_HASHLOG_MIN);
}

Bytes Compressor::with_matches(Bytes raw) {
  return compress_frames(general_.get(), raw, raw.size(), compressed_);
}

Bytes Compressor::with_entropy_coding(Bytes raw) {
  return compress_frames(entropy_only_.get(), raw, kBytesPerTable, compressed_);
}

void Compressor::append_part(std::span<std::byte> part, bool find_matches, std::vector<std::byte>& out) {
  const auto append_as = [&](PartCoding coding, Bytes plain, Bytes coded) {
    if (coding != PartCoding::kSignsApart && coded.size() >= part.size()) {
      std::tie(coding, coded) = std::pair(PartCoding::kRaw, part);
    }
    append_object(PartHeader{coding, static_cast<uint32_t>(plain.size() + coded.size())}, out);
    append_bytes(plain, out);
    append_bytes(coded, out);
  };
  const Sample sample = sample_of(part);
  if (find_matches || sample.collisions > kMostlyOneByte) {
    append_as(PartCoding::kZstd, {}, with_matches(part));
  } else if (const auto code = ExponentCode::fitted_to(sample.counts);
             code && sample.collisions < kFewBytes) {
    compressed_.resize(std::max(compressed_.size(), encoded_exponents_bound(part.size())));
    const size_t size = encode_exponents(*code, part, compressed_.data(), instructions_);
    append_as(PartCoding::kExponents, {}, Bytes(compressed_).first(size));
  } else if (is_noise_with_one_sign(sample)) {
    exchange_low_bits(part);
    const size_t plain = bytes_before_low_bits(part.size());
    append_as(PartCoding::kSignsApart, part.first(plain), with_entropy_coding(part.subspan(plain)));
  } else {
    append_as(PartCoding::kZstd, {}, sample.collisions > kNoiseCollisions ? with_entropy_coding(part) : part);
  }
}

void Compressor::append_planes(Bytes raw, size_t width, std::vector<std::byte>& out) {
  const size_t count = raw.size() / width;
  const size_t stride = count + 320;  // planes a power of two apart would compete for one set of the cache
  planes_.resize(std::max(planes_.size(), width * stride + bitmap_bytes(count)));
  Planes<std::byte> planes{width, planes_.data() + width * stride};
  for (size_t plane = 0; plane < width; ++plane) planes.bytes[plane] = planes_.data() + plane * stride;
  const Split split = split_planes(raw, planes, instructions_);

  append_object(PlanesHeader{static_cast<uint32_t>(split.nonzero_words), split.largest_top_byte}, out);
  if (split.nonzero_words < count) append_part({planes.bitmap, bitmap_bytes(count)}, false, out);
  // This plane is all mantissa or sign, and is not left blank by an earlier rounding to a narrower dtype.
  const bool repeats = has_repeats({planes.bytes[width == 8 ? 5 : width - 2], split.nonzero_words});
  for (std::byte* start : std::span(planes.bytes).first(width)) {
    append_part({start, split.nonzero_words}, repeats, out);
  }
}

Codec Compressor::append(Bytes raw, DType dtype, std::vector<std::byte>& out) {
  const size_t width = info(info(dtype).component).size;
  if (is_inexact(dtype) && width > 1 && raw.size() % width == 0) {
    if (raw.size() >= kSmallestPlanes) {
      const size_t start = out.size();
      append_planes(raw, width, out);
      if (out.size() - start < raw.size()) {
        return width == 2 ? Codec::kPlanes16 : width == 4 ? Codec::kPlanes32 : Codec::kPlanes64;
      }
      out.resize(start);
    }
  } else if (raw.size() >= kSmallestCompressed) {
    const bool is_one_plane =
        is_inexact(dtype) && sample_of(raw).collisions <= kMostlyOneByte && !has_repeats(raw);
    const Bytes stored =
        compress_frames((is_one_plane ? entropy_only_ : general_).get(), raw, raw.size(), compressed_);
    if (stored.size() < raw.size()) {
      append_bytes(stored, out);
      return Codec::kZstd;
    }
  }
  append_bytes(raw, out);
  return Codec::kRaw;
}

}  // namespace layerdiff
