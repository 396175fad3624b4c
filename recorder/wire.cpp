#include "recorder/wire.h"

#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#include "recorder/error.h"

namespace layerdiff {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr int kMaxNesting = 16;
constexpr size_t kMaxVarintBytes = 10;

template <typename T>
concept Verbatim = std::is_same_v<T, double> || std::is_same_v<T, Hash>;
template <typename T>
concept Sequence = std::is_same_v<T, std::vector<typename T::value_type>>;

class Encoder {
 public:
  explicit Encoder(std::vector<std::byte>& out) : out_(out) {}

  void operator()(const auto&... fields) { (put(fields), ...); }

 private:
  void put_bytes(const void* data, size_t size) {
    const auto* bytes = static_cast<const std::byte*>(data);
    out_.insert(out_.end(), bytes, bytes + size);
  }

  template <typename T>
  void put(const T& field) {
    if constexpr (Verbatim<T>) {
      put_bytes(&field, sizeof field);
    } else if constexpr (std::is_same_v<T, int64_t>) {
      put((static_cast<uint64_t>(field) << 1) ^ static_cast<uint64_t>(field >> 63));
    } else if constexpr (std::is_unsigned_v<T> || std::is_enum_v<T>) {
      auto rest = static_cast<uint64_t>(field);
      for (; rest >= 0x80; rest >>= 7) out_.push_back(static_cast<std::byte>(rest | 0x80));
      out_.push_back(static_cast<std::byte>(rest));
    } else if constexpr (std::is_same_v<T, std::string>) {
      put(field.size());
      put_bytes(field.data(), field.size());
    } else if constexpr (Sequence<T>) {
      put(field.size());
      for (const auto& item : field) put(item);
    } else {
      const_cast<T&>(field).fields(*this);  // fields() also serves the decoder, so it is not const
    }
  }

  std::vector<std::byte>& out_;
};

class Decoder {
 public:
  explicit Decoder(Bytes in) : in_(in) {}

  void operator()(auto&... fields) { (get(fields), ...); }
  bool done() const { return in_.empty(); }

  Bytes take(uint64_t size) {
    if (size > in_.size()) throw DamagedTrace("a record is cut short");
    const Bytes taken = in_.first(size);
    in_ = in_.subspan(size);
    return taken;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint64_t>(take(1)[0]);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw DamagedTrace("a number is too long");
  }

 private:
  template <typename T>
  void get(T& field) {
    if constexpr (Verbatim<T>) {
      std::memcpy(&field, take(sizeof field).data(), sizeof field);
    } else if constexpr (std::is_same_v<T, int64_t>) {
      const uint64_t zigzag = varint();
      field = static_cast<int64_t>((zigzag >> 1) ^ (0 - (zigzag & 1)));
    } else if constexpr (std::is_enum_v<T>) {
      std::underlying_type_t<T> code{};
      get(code);
      field = static_cast<T>(code);
    } else if constexpr (std::is_unsigned_v<T>) {
      const uint64_t value = varint();
      if (value > std::numeric_limits<T>::max()) throw DamagedTrace("a number is out of range");
      field = static_cast<T>(value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      const Bytes text = take(varint());
      field.assign(reinterpret_cast<const char*>(text.data()), text.size());
    } else if constexpr (Sequence<T>) {
      if (++nesting_ > kMaxNesting) throw DamagedTrace("lists are nested too deeply");
      for (uint64_t left = varint(); left > 0; --left) get(field.emplace_back());
      --nesting_;
    } else {
      field.fields(*this);
    }
  }

  Bytes in_;
  int nesting_ = 0;
};

template <size_t kTag = 0>
void parse_record(uint64_t tag, Bytes body, const std::function<void(Record&&)>& consume) {
  if constexpr (kTag < std::variant_size_v<Record>) {
    if (tag != kTag) return parse_record<kTag + 1>(tag, body, consume);
    Record record(std::in_place_index<kTag>);
    Decoder decoder(body);
    decoder(std::get<kTag>(record));
    consume(std::move(record));
  }
}

}  // namespace

void append_record(const Record& record, std::vector<std::byte>& stream) {
  Encoder encoder(stream);
  const size_t start = stream.size();
  std::visit(encoder, record);
  // The body's size goes before it, and is known only now.
  const size_t body_end = stream.size();
  encoder(record.index(), body_end - start);
  std::array<std::byte, 2 * kMaxVarintBytes> prefix{};
  const size_t prefix_size = stream.size() - body_end;
  std::memcpy(prefix.data(), &stream[body_end], prefix_size);
  std::memmove(&stream[start + prefix_size], &stream[start], body_end - start);
  std::memcpy(&stream[start], prefix.data(), prefix_size);
}

void parse_records(Bytes stream, const std::function<void(Record&&)>& consume) {
  for (Decoder decoder(stream); !decoder.done();) {
    const uint64_t tag = decoder.varint();
    parse_record(tag, decoder.take(decoder.varint()), consume);
  }
}

}  // namespace layerdiff
