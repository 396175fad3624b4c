// Writing and reading the fields of a compressed payload.
#pragma once

#include <cstring>
#include <vector>

#include "recorder/error.h"
#include "recorder/hash.h"

namespace layerdiff {

inline void append_bytes(Bytes bytes, std::vector<std::byte>& out) {
  out.insert(out.end(), bytes.begin(), bytes.end());
}

void append_object(const auto& object, std::vector<std::byte>& out) {
  append_bytes(std::as_bytes(std::span(&object, 1)), out);
}

// What opens a payload of planes, and each of its parts.
struct [[gnu::packed]] PlanesHeader {
  uint32_t nonzero_words;
  uint8_t largest_top_byte;
};

enum class PartCoding : uint8_t { kRaw, kZstd, kExponents, kSignsApart };

struct [[gnu::packed]] PartHeader {
  PartCoding coding;
  uint32_t stored_bytes;
};

class Payload {
 public:
  explicit Payload(Bytes bytes) : left_(bytes) {}

  Bytes take(size_t size) {
    if (size > left_.size()) throw DamagedTrace("a block of floats is cut short");
    const Bytes taken = left_.first(size);
    left_ = left_.subspan(size);
    return taken;
  }

  template <typename T>
  T take() {
    T object{};
    std::memcpy(&object, take(sizeof object).data(), sizeof object);
    return object;
  }

  void require_end() const {
    if (!left_.empty()) throw DamagedTrace("a block of floats is longer than its parts");
  }

 private:
  Bytes left_;
};

}  // namespace layerdiff
