// Only a float's exponent compresses, and ReLU leaves many exact zeros. So floats become a bitmap of the
// non-zero words, a plane of their exponent bytes, and the remaining bytes as they are.
#include "recorder/codec.h"

#include <zstd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr size_t kSmallestCompressed = 256;

struct PlanesHeader {
  uint32_t nonzero_words;
  uint32_t bitmap_bytes;
  uint32_t exponent_bytes;
};

uint32_t append_zstd(ZSTD_CCtx* context, Bytes raw, std::vector<std::byte>& out) {
  const size_t start = out.size();
  out.resize(start + ZSTD_compressBound(raw.size()));
  const size_t size = ZSTD_compress2(context, out.data() + start, out.size() - start, raw.data(), raw.size());
  if (ZSTD_isError(size)) throw Error(std::string("zstd: ") + ZSTD_getErrorName(size));
  out.resize(start + size);
  return static_cast<uint32_t>(size);
}

void expand_zstd(Bytes stored, std::span<std::byte> raw) {
  if (ZSTD_decompress(raw.data(), raw.size(), stored.data(), stored.size()) != raw.size()) {
    throw DamagedTrace("a zstd frame does not expand to its stated size");
  }
}

template <typename Word>
void expand_planes(Bytes stored, std::span<std::byte> raw) {
  constexpr size_t kRest = sizeof(Word) - 1;
  const size_t count = raw.size() / sizeof(Word);
  PlanesHeader header{};
  if (stored.size() < sizeof header) throw DamagedTrace("a block of floats is cut short");
  std::memcpy(&header, stored.data(), sizeof header);
  stored = stored.subspan(sizeof header);
  const size_t kept = header.nonzero_words;
  if (raw.size() % sizeof(Word) != 0 || kept > count ||
      stored.size() != size_t{header.bitmap_bytes} + header.exponent_bytes + kept * kRest) {
    throw DamagedTrace("a block of floats has inconsistent sizes");
  }

  // The loop reads one word past the last, so as not to branch on the bitmap.
  std::vector<std::byte> bitmap((count + 7) / 8), exponents(kept + 1), rest(kept * kRest + sizeof(Word));
  expand_zstd(stored.first(header.bitmap_bytes), bitmap);
  expand_zstd(stored.subspan(header.bitmap_bytes, header.exponent_bytes), std::span(exponents).first(kept));
  std::ranges::copy(stored.last(kept * kRest), rest.begin());
  size_t marked = 0;
  for (const std::byte bits : bitmap) marked += std::popcount(static_cast<uint8_t>(bits));
  if (marked != kept) throw DamagedTrace("a block of floats disagrees with its bitmap");

  constexpr Word kRestMask = static_cast<Word>(~Word{0}) >> 8;
  for (size_t i = 0, next = 0; i < count; ++i) {
    const Word present = (static_cast<Word>(bitmap[i / 8]) >> (i % 8)) & 1;
    Word word = 0;
    std::memcpy(&word, rest.data() + next * kRest, sizeof word);
    word = (word & kRestMask) | (static_cast<Word>(exponents[next]) << (8 * kRest));
    word = std::rotr(word, 1) * present;
    std::memcpy(raw.data() + i * sizeof word, &word, sizeof word);
    next += present;
  }
}

}  // namespace

Compressor::Compressor()
    : general_(ZSTD_createCCtx(), ZSTD_freeCCtx), entropy_only_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!general_ || !entropy_only_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(general_.get(), ZSTD_c_compressionLevel, 1);
  // Exponents hold few repeats worth finding, so starve the match search and leave the work to Huffman
  // coding.
  ZSTD_CCtx_setParameter(entropy_only_.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(entropy_only_.get(), ZSTD_c_hashLog,
                         ZSTD_cParam_getBounds(ZSTD_c_hashLog).lowerBound);
  ZSTD_CCtx_setParameter(entropy_only_.get(), ZSTD_c_minMatch,
                         ZSTD_cParam_getBounds(ZSTD_c_minMatch).upperBound);
}

template <typename Word>
void Compressor::append_planes(Bytes raw, std::vector<std::byte>& out) {
  constexpr size_t kRest = sizeof(Word) - 1;
  const size_t count = raw.size() / sizeof(Word);
  bitmap_.resize((count + 7) / 8);
  exponents_.resize(count);
  rest_.resize(raw.size());
  std::byte* const exponents = exponents_.data();
  std::byte* const rest = rest_.data();
  size_t kept = 0;
  for (size_t first = 0; first < count; first += 8) {
    const size_t group = std::min<size_t>(8, count - first);
    unsigned bits = 0;
    for (size_t i = 0; i < group; ++i) {
      Word word = 0;
      std::memcpy(&word, raw.data() + (first + i) * sizeof word, sizeof word);
      word = std::rotl(word, 1);  // moves the sign, which is noise, out of the top byte
      exponents[kept] = static_cast<std::byte>(word >> (8 * kRest));
      std::memcpy(rest + kept * kRest, &word, sizeof word);
      bits |= static_cast<unsigned>(word != 0) << i;
      kept += word != 0;
    }
    bitmap_[first / 8] = static_cast<std::byte>(bits);
  }

  const size_t start = out.size();
  out.resize(start + sizeof(PlanesHeader));
  const PlanesHeader header{static_cast<uint32_t>(kept), append_zstd(general_.get(), bitmap_, out),
                            append_zstd(entropy_only_.get(), {exponents, kept}, out)};
  std::memcpy(out.data() + start, &header, sizeof header);
  out.insert(out.end(), rest, rest + kept * kRest);
}

Codec Compressor::append(Bytes raw, DType dtype, std::vector<std::byte>& out) {
  const size_t start = out.size();
  if (raw.size() >= kSmallestCompressed) {
    const size_t width = info(info(dtype).component).size;
    Codec codec = Codec::kZstd;
    if (!is_inexact(dtype) || width == 1 || raw.size() % width != 0) {
      append_zstd(general_.get(), raw, out);
    } else if (width == 2) {
      codec = Codec::kFloat16Planes;
      append_planes<uint16_t>(raw, out);
    } else if (width == 4) {
      codec = Codec::kFloat32Planes;
      append_planes<uint32_t>(raw, out);
    } else {
      codec = Codec::kFloat64Planes;
      append_planes<uint64_t>(raw, out);
    }
    if (out.size() - start < raw.size()) return codec;
    out.resize(start);
  }
  out.insert(out.end(), raw.begin(), raw.end());
  return Codec::kRaw;
}

void decompress(Codec codec, Bytes stored, std::span<std::byte> raw) {
  switch (codec) {
    case Codec::kRaw:
      if (stored.size() != raw.size()) throw DamagedTrace("a raw block has the wrong size");
      std::ranges::copy(stored, raw.begin());
      return;
    case Codec::kZstd:
      return expand_zstd(stored, raw);
    case Codec::kFloat16Planes:
      return expand_planes<uint16_t>(stored, raw);
    case Codec::kFloat32Planes:
      return expand_planes<uint32_t>(stored, raw);
    case Codec::kFloat64Planes:
      return expand_planes<uint64_t>(stored, raw);
  }
  throw DamagedTrace("a block has an unknown codec");
}

}  // namespace layerdiff
