#include "recorder/planes.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "recorder/error.h"
#ifdef __x86_64__
#include "recorder/planes_avx2.h"
#endif

namespace layerdiff {
namespace {

// Words pass through a buffer of this many, which stays in the nearest cache.
constexpr size_t kBlock = 2048;
constexpr size_t kSlack = 16;

template <typename Word>
struct PortableLoops {
  static constexpr size_t kGroup = 1;

  static size_t mark_nonzero(const std::byte* words, size_t count, std::byte* bitmap) {
    std::memset(bitmap, 0, bitmap_bytes(count));
    size_t marked = 0;
    for (size_t i = 0; i < count; ++i) {
      const unsigned present = load(words, i) != 0;
      bitmap[i / 8] |= static_cast<std::byte>(present << (i % 8));
      marked += present;
    }
    return marked;
  }

  static void drop_zeros(const std::byte* words, size_t count, const std::byte* bitmap, std::byte* kept) {
    for (size_t i = 0, next = 0; i < count; next += bit(bitmap, i++)) store(kept, next, load(words, i));
  }

  static void restore_zeros(const std::byte* kept, const std::byte* bitmap, size_t count, std::byte* words) {
    for (size_t i = 0, next = 0; i < count; next += bit(bitmap, i++)) {
      store(words, i, load(kept, next) * bit(bitmap, i));
    }
  }

  static uint8_t split(const std::byte* words, size_t count, Planes<std::byte> planes, size_t first) {
    Word largest = 0;
    for (size_t i = 0; i < count; ++i) {
      const Word word = std::rotl(load(words, i), 1);
#pragma GCC unroll 8
      for (size_t plane = 0; plane < sizeof word; ++plane) {
        planes.bytes[plane][first + i] = static_cast<std::byte>(word >> (8 * plane));
      }
      largest = std::max(largest, word);
    }
    return largest >> (8 * (sizeof largest - 1));
  }

  static void join(Planes<const std::byte> planes, size_t first, size_t count, std::byte* words) {
    for (size_t i = 0; i < count; ++i) {
      Word word = 0;
#pragma GCC unroll 8
      for (size_t plane = 0; plane < sizeof word; ++plane) {
        word |= static_cast<Word>(planes.bytes[plane][first + i]) << (8 * plane);
      }
      store(words, i, std::rotr(word, 1));
    }
  }

 private:
  static Word bit(const std::byte* bitmap, size_t i) {
    return static_cast<Word>(bitmap[i / 8]) >> (i % 8) & 1;
  }
  static void store(std::byte* words, size_t i, Word word) {
    std::memcpy(words + i * sizeof word, &word, sizeof word);
  }
  static Word load(const std::byte* words, size_t i) {
    Word word = 0;
    std::memcpy(&word, words + i * sizeof word, sizeof word);
    return word;
  }
};

size_t count_marked(const std::byte* bitmap, size_t words) {
  size_t marked = 0;
  for (size_t i = 0; i < words; i += 64) {
    const size_t left = words - i;
    uint64_t bits = 0;
    if (left >= 64) {
      std::memcpy(&bits, bitmap + i / 8, sizeof bits);
    } else {
      std::memcpy(&bits, bitmap + i / 8, bitmap_bytes(left));
      bits &= (uint64_t{1} << left) - 1;
    }
    marked += std::popcount(bits);
  }
  return marked;
}

// Loops takes whole groups of words, and the portable ones what is left over.
template <typename Word, typename Loops>
class Blocks {
 public:
  static Split split(Bytes words, const Planes<std::byte>& planes) {
    Blocks blocks;
    Split result;
    for_each_block(words.size() / sizeof(Word), [&]<typename BlockLoops>(size_t first, size_t count) {
      const std::byte* block = words.data() + first * sizeof(Word);
      std::byte* const bitmap = planes.bitmap + first / 8;
      const size_t kept = BlockLoops::mark_nonzero(block, count, bitmap), whole = in_whole_groups(kept);
      if (kept < count) {
        BlockLoops::drop_zeros(block, count, bitmap, blocks.kept_.data());
        block = blocks.kept_.data();
      }
      result.largest_top_byte =
          std::max({result.largest_top_byte, Loops::split(block, whole, planes, result.nonzero_words),
                    Portable::split(block + whole * sizeof(Word), kept - whole, planes,
                                    result.nonzero_words + whole)});
      result.nonzero_words += kept;
    });
    return result;
  }

  static void join(const Planes<const std::byte>& planes, size_t nonzero_words, std::span<std::byte> words) {
    Blocks blocks;
    size_t done = 0;
    for_each_block(words.size() / sizeof(Word), [&]<typename BlockLoops>(size_t first, size_t count) {
      const size_t kept = planes.bitmap != nullptr ? count_marked(planes.bitmap + first / 8, count) : count;
      if (kept > nonzero_words - done) throw DamagedTrace("a block of floats disagrees with its bitmap");
      std::byte* const block = words.data() + first * sizeof(Word);
      std::byte* const target = kept < count ? blocks.kept_.data() : block;
      const size_t whole = in_whole_groups(kept);
      Loops::join(planes, done, whole, target);
      Portable::join(planes, done + whole, kept - whole, target + whole * sizeof(Word));
      if (kept < count) BlockLoops::restore_zeros(target, planes.bitmap + first / 8, count, block);
      done += kept;
    });
    if (done != nonzero_words) throw DamagedTrace("a block of floats disagrees with its bitmap");
  }

 private:
  using Portable = PortableLoops<Word>;

  static size_t in_whole_groups(size_t count) { return count - count % Loops::kGroup; }

  static void for_each_block(size_t count, const auto& visit) {
    const size_t whole = in_whole_groups(count);
    for (size_t first = 0; first < whole; first += kBlock) {
      visit.template operator()<Loops>(first, std::min(kBlock, whole - first));
    }
    if (whole < count) visit.template operator()<Portable>(whole, count - whole);
  }

  alignas(32) std::array<std::byte, kBlock * sizeof(Word) + kSlack> kept_{};
};

template <typename Word>
auto with_blocks([[maybe_unused]] Instructions instructions, const auto& action) {
#ifdef __x86_64__
  if (instructions == Instructions::kAvx2) return action.template operator()<Blocks<Word, Avx2Loops<Word>>>();
#endif
  return action.template operator()<Blocks<Word, PortableLoops<Word>>>();
}

auto with_blocks(size_t width, Instructions instructions, const auto& action) {
  if (width == 2) return with_blocks<uint16_t>(instructions, action);
  if (width == 4) return with_blocks<uint32_t>(instructions, action);
  return with_blocks<uint64_t>(instructions, action);
}

// Trades bit 0 of each of seven rows for a higher bit of the eighth.
template <typename Vector>
void exchange_in_column(std::byte* column, size_t row_bytes) {
  Vector last{}, row{};
  std::memcpy(&last, column + 7 * row_bytes, sizeof last);
#pragma GCC unroll 7
  for (int bit = 1; bit < 8; ++bit, column += row_bytes) {
    std::memcpy(&row, column, sizeof row);
    const Vector differing = (row ^ (last >> bit)) & 0x0101010101010101;
    row ^= differing;
    last ^= differing << bit;
    std::memcpy(column, &row, sizeof row);
  }
  std::memcpy(column, &last, sizeof last);
}

}  // namespace

void exchange_low_bits(std::span<std::byte> plane) {
  using Vector [[gnu::vector_size(16)]] = uint64_t;
  const size_t row_bytes = plane.size() / 8;
  size_t done = 0;
  for (; done + sizeof(Vector) <= row_bytes; done += sizeof(Vector))
    exchange_in_column<Vector>(&plane[done], row_bytes);
  for (; done < row_bytes; ++done) exchange_in_column<uint8_t>(&plane[done], row_bytes);
}

Split split_planes(Bytes words, const Planes<std::byte>& planes, Instructions instructions) {
  return with_blocks(planes.width, instructions, [&]<typename B>() { return B::split(words, planes); });
}

void join_planes(const Planes<const std::byte>& planes, size_t nonzero_words, std::span<std::byte> words,
                 Instructions instructions) {
  with_blocks(planes.width, instructions, [&]<typename B>() { B::join(planes, nonzero_words, words); });
}

}  // namespace layerdiff
