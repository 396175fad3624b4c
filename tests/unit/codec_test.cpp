#include "recorder/codec.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <set>

#include "recorder/payload.h"
#include "tests/unit/random_bytes.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace layerdiff {
namespace {

using enum DType;
using Buffer = std::vector<std::byte>;
using Transform = float (*)(float value, size_t index);

// What layers leave behind: each leads the compressor to another method.
constexpr std::array<Transform, 8> kTransforms{
    [](float value, size_t) { return value; },
    [](float value, size_t) { return std::max(value, 0.0F); },
    [](float value, size_t) { return std::exp(8 * value); },
    [](float value, size_t index) { return index % 97 == 0 ? value * 1e20F : value; },
    [](float value, size_t index) { return index % 5000 < 2500 ? 0 : value; },
    [](float value, size_t) { return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xffff0000); },
    [](float, size_t index) { return std::sin(static_cast<float>(index % 192)); },
    [](float, size_t) { return 0.0F; },
};

// Each value's leading bytes, which for 2 bytes is bfloat16.
Buffer activations(std::mt19937& random, size_t count, size_t width, Transform transform) {
  std::normal_distribution<float> normal;
  Buffer bytes;
  for (size_t i = 0; i < count; ++i) {
    const float value = transform(normal(random), i);
    const double wide = value * M_PI;
    append_bytes(
        width == 8 ? std::as_bytes(std::span(&wide, 1)) : std::as_bytes(std::span(&value, 1)).last(width),
        bytes);
  }
  return bytes;
}

double share_left(const Buffer& raw, DType dtype) {
  Buffer stored;
  Compressor().append(raw, dtype, stored);
  return static_cast<double>(stored.size()) / static_cast<double>(raw.size());
}

class CodecTest : public testing::Test {
 protected:
  void check_round_trip(const Buffer& raw, DType dtype) {
    Buffer stored, stored_portably;
    const Codec codec = fastest_.append(raw, dtype, stored);
    ASSERT_EQ(portable_.append(raw, dtype, stored_portably), codec);
    ASSERT_TRUE(stored == stored_portably);
    ASSERT_LE(stored.size(), raw.size());
    for (const Instructions instructions : {Instructions::kPortable, best_instructions()}) {
      Buffer restored(raw.size(), std::byte{0xaa});
      decompress(codec, stored, restored, instructions);
      ASSERT_TRUE(restored == raw);
    }
    codecs.insert(codec);
    if (codec < Codec::kPlanes16) return;
    Payload payload(stored);
    const size_t width = info(info(dtype).component).size;
    const bool has_bitmap = payload.take<PlanesHeader>().nonzero_words < raw.size() / width;
    for (size_t part = 0; part < width + has_bitmap; ++part) {
      const auto header = payload.take<PartHeader>();
      codings.insert(PartCoding{header.coding});
      payload.take(header.stored_bytes);
    }
  }

  std::mt19937 random{1};
  std::set<Codec> codecs;
  std::set<PartCoding> codings;

 private:
  Compressor fastest_, portable_{Instructions::kPortable};
};

TEST_F(CodecTest, AnyBytesSurviveAnyDType) {
  for (int round = 0; round < 200; ++round) {
    const auto raw = random_bytes(random, random() % 3000 * (round % 2 == 0 ? 8 : 1), round % 5 / 4.0);
    for (const DType dtype : {kFloat16, kFloat32, kComplex128, kInt64, kFloat8E5M2}) {
      ASSERT_NO_FATAL_FAILURE(check_round_trip(raw, dtype)) << round;
    }
  }
  EXPECT_EQ(codecs.size(), 5U);
}

TEST_F(CodecTest, ActivationsOfAnyLengthSurviveAndGiveTheSameBytesOnAnyProcessor) {
  for (size_t round = 0; round < 160; ++round) {
    for (const DType dtype : {kFloat8E4M3FN, kBFloat16, kFloat32, kFloat64}) {
      const size_t count = 500 + random() % (round < 16 ? 100'000 : 9000);
      const Buffer raw =
          activations(random, count, info(dtype).size, kTransforms[round % kTransforms.size()]);
      ASSERT_NO_FATAL_FAILURE(check_round_trip(raw, dtype)) << round;
    }
  }
  EXPECT_EQ(codings.size(), 4U);
}

TEST_F(CodecTest, WhatIsPredictableShrinks) {
  const auto floats = [&](size_t transform) {
    return activations(random, 1 << 16, 4, kTransforms[transform]);
  };
  EXPECT_LT(share_left(floats(0), kFloat32), 0.84);
  EXPECT_LT(share_left(floats(1), kFloat32), 0.44);
  EXPECT_LT(share_left(floats(5), kFloat32), 0.35);
  EXPECT_LT(share_left(floats(6), kFloat32), 0.01);
  EXPECT_LT(share_left(floats(7), kFloat32), 0.001);
}

// A frame's checksum keeps such payloads from the decoder, unless someone forged it.
TEST_F(CodecTest, AChangedPayloadIsRefusedOrDecodedWithinItsBuffer) {
  size_t refused = 0;
  for (const Transform transform : kTransforms) {
    Buffer raw = activations(random, 9001, 4, transform), stored;
    const Codec codec = Compressor().append(raw, kFloat32, stored);
    for (int round = 0; round < 300; ++round) {
      Buffer changed = stored;
      const size_t from_end = random() % std::min<size_t>(changed.size(), 3500);
      changed[round % 2 == 0 ? random() % 16 : changed.size() - 1 - from_end] ^= std::byte(1 << random() % 8);
      try {
        decompress(codec, changed, raw);
      } catch (const DamagedTrace&) {
        ++refused;
      }
      EXPECT_THROW(decompress(codec, Bytes(stored).first(random() % stored.size()), raw), DamagedTrace);
    }
  }
  EXPECT_GT(refused, 500U);
}

TEST_F(CodecTest, OneInfinityAnywhereIsKnownWithoutDecompressing) {
  const std::initializer_list<std::pair<DType, uint64_t>> infinities{
      {kFloat16, 0xfc00}, {kBFloat16, 0x7f80}, {kFloat32, 0xff800000}, {kFloat64, 0x7ff0000000000000}};
  for (const auto& [dtype, infinity] : infinities) {
    const size_t width = info(dtype).size, count = 5003;
    for (const size_t position : {size_t{0}, size_t{2077}, count - 1, count}) {
      Buffer raw = activations(random, count, width, kTransforms[1]), stored;
      if (position < count) std::memcpy(&raw[position * width], &infinity, width);
      const Codec codec = Compressor().append(raw, dtype, stored);
      EXPECT_EQ(known_finite(codec, stored, dtype), position == count);
      EXPECT_FALSE(known_finite(codec, stored, width == 2 ? kFloat32 : kFloat16));
    }
  }
}

TEST_F(CodecTest, HashesDoNotDependOnTheProcessor) {
  for (const size_t size : {0, 3, 200, 241, 1025, 100'003}) {
    const Buffer bytes = random_bytes(random, size, 0);
    const XXH128_hash_t hash = XXH3_128bits(bytes.data(), size);
    EXPECT_EQ(content_hash(bytes), (Hash{hash.low64, hash.high64}));
    EXPECT_EQ(checksum(bytes, 7), XXH3_64bits_withSeed(bytes.data(), size, 7));
  }
}

}  // namespace
}  // namespace layerdiff
