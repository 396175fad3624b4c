#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "recorder/codec.h"
#include "recorder/exponent_code.h"
#include "recorder/payload.h"
#include "recorder/planes.h"

namespace layerdiff {
namespace {

void expand_zstd(Bytes stored, std::span<std::byte> raw) {
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                                ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  if (ZSTD_decompressDCtx(context.get(), raw.data(), raw.size(), stored.data(), stored.size()) !=
      raw.size()) {
    throw DamagedTrace("a zstd frame does not expand to its stated size");
  }
}

// Room for a bitmap and all planes, which this thread's next block reuses.
std::byte* workspace(std::span<const std::byte> raw, size_t width, size_t nonzero_words) {
  if (raw.size() % width != 0 || nonzero_words > raw.size() / width) {
    throw DamagedTrace("a block of floats has inconsistent sizes");
  }
  thread_local std::vector<std::byte> bytes;
  bytes.resize(std::max(bytes.size(), raw.size() + bitmap_bytes(raw.size()) + 1));
  return bytes.data();
}

void expand_planes(Payload payload, size_t width, std::span<std::byte> raw, Instructions instructions) {
  const size_t count = raw.size() / width, kept = payload.take<PlanesHeader>().nonzero_words;
  std::byte* unused = workspace(raw, width, kept);
  const auto next_part = [&](size_t size) -> const std::byte* {
    const auto header = payload.take<PartHeader>();
    const Bytes stored = payload.take(header.stored_bytes);
    if (header.coding == PartCoding::kRaw && stored.size() == size) return stored.data();
    if (header.coding == PartCoding::kZstd) {
      expand_zstd(stored, {unused, size});
    } else if (header.coding == PartCoding::kExponents) {
      decode_exponents(stored, {unused, size});
    } else if (const size_t plain = bytes_before_low_bits(size);
               header.coding == PartCoding::kSignsApart && stored.size() >= plain) {
      std::memcpy(unused, stored.data(), plain);
      expand_zstd(stored.subspan(plain), {unused + plain, size - plain});
      exchange_low_bits({unused, size});
    } else {
      throw DamagedTrace("a block of floats has an invalid part");
    }
    return std::exchange(unused, unused + size);
  };
  Planes<const std::byte> planes{width, kept < count ? next_part(bitmap_bytes(count)) : nullptr};
  for (size_t plane = 0; plane < width; ++plane) planes.bytes[plane] = next_part(kept);
  payload.require_end();
  join_planes(planes, kept, raw, instructions);
}

// Format 1 has only the top plane apart, and the other bytes of each word together.
void expand_top_byte(Payload payload, size_t width, std::span<std::byte> raw, Instructions instructions) {
  const auto [kept, stored_bitmap, stored_top] = payload.take<std::array<uint32_t, 3>>();
  std::byte* const bytes = workspace(raw, width, kept);
  const std::span bitmap(bytes + raw.size(), bitmap_bytes(raw.size() / width));
  expand_zstd(payload.take(stored_bitmap), bitmap);
  expand_zstd(payload.take(stored_top), {bytes + (width - 1) * kept, kept});
  const Bytes rest = payload.take((width - 1) * kept);
  payload.require_end();
  Planes<const std::byte> planes{width, bitmap.data()};
  for (size_t plane = 0; plane < width; ++plane) planes.bytes[plane] = bytes + plane * kept;
  for (size_t plane = 0; plane + 1 < width; ++plane) {
    for (size_t word = 0; word < kept; ++word) bytes[plane * kept + word] = rest[word * (width - 1) + plane];
  }
  join_planes(planes, kept, raw, instructions);
}

size_t word_width(Codec codec, Codec narrowest) {
  return size_t{2} << (static_cast<int>(codec) - static_cast<int>(narrowest));
}

}  // namespace

void decompress(Codec codec, Bytes stored, std::span<std::byte> raw, Instructions instructions) {
  using enum Codec;
  switch (codec) {
    case kRaw:
      if (stored.size() != raw.size()) throw DamagedTrace("a raw block has the wrong size");
      std::ranges::copy(stored, raw.begin());
      return;
    case kZstd:
      return expand_zstd(stored, raw);
    case kTopByte16:
    case kTopByte32:
    case kTopByte64:
      return expand_top_byte(Payload(stored), word_width(codec, kTopByte16), raw, instructions);
    case kPlanes16:
    case kPlanes32:
    case kPlanes64:
      return expand_planes(Payload(stored), word_width(codec, kPlanes16), raw, instructions);
  }
  throw DamagedTrace("a block has an unknown codec");
}

bool known_finite(Codec codec, Bytes stored, DType dtype) {
  if (!is_inexact(dtype)) return true;
  const DType real = info(dtype).component;
  if (codec < Codec::kPlanes16 || codec > Codec::kPlanes64 ||
      word_width(codec, Codec::kPlanes16) != info(real).size) {
    return false;
  }
  // NaN and Inf have every bit of the exponent set. Of float16's top byte, five bits are exponent.
  return Payload(stored).take<PlanesHeader>().largest_top_byte < (real == DType::kFloat16 ? 0xf8 : 0xff);
}

}  // namespace layerdiff
