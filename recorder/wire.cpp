#include "recorder/wire.h"

#include <algorithm>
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
constexpr uint64_t kMaxListItems = uint64_t{1} << 20;
constexpr size_t kMaxVarintBytes = 10;
constexpr size_t kUsualRecordBytes = 128;

template <typename T>
concept Verbatim = std::is_same_v<T, double> || std::is_same_v<T, Hash>;
template <typename T>
concept Sequence = std::is_same_v<T, std::vector<typename T::value_type>>;

// It keeps `out` longer than what it has written, which spares each byte a check.
class Encoder {
 public:
  explicit Encoder(std::vector<std::byte>& out) : out_(out), size_(out.size()) {}
  Encoder(const Encoder&) = delete;
  ~Encoder() { out_.resize(size_); }

  void operator()(const auto&... fields) { (put(fields), ...); }
  size_t size() const { return size_; }

 private:
  std::byte* room_for(size_t bytes) {
    if (size_ + bytes > out_.size()) [[unlikely]]
      out_.resize(size_ + bytes + kUsualRecordBytes);
    return out_.data() + size_;
  }

  void put_bytes(const void* data, size_t size) {
    std::memcpy(room_for(size), data, size);
    size_ += size;
  }

  template <typename T>
  void put(const T& field) {
    if constexpr (Verbatim<T>) {
      put_bytes(&field, sizeof field);
    } else if constexpr (std::is_same_v<T, int64_t>) {
      put((static_cast<uint64_t>(field) << 1) ^ static_cast<uint64_t>(field >> 63));
    } else if constexpr (std::is_unsigned_v<T> || std::is_enum_v<T>) {
      auto rest = static_cast<uint64_t>(field);
      std::byte *const first = room_for(kMaxVarintBytes), *next = first;
      for (; rest >= 0x80; rest >>= 7) *next++ = static_cast<std::byte>(rest | 0x80);
      *next++ = static_cast<std::byte>(rest);
      size_ += next - first;
    } else if constexpr (std::is_same_v<T, std::string>) {
      put(field.size());
      put_bytes(field.data(), field.size());
    } else if constexpr (Sequence<T>) {
      put(field.size());
      for (const auto& item : field) put(item);
    } else if constexpr (requires { typename T::Kept; }) {
      if (field != T()) put<typename T::Kept>(field);
    } else {
      const_cast<T&>(field).fields(*this);  // fields() also serves the decoder, so it is not const
    }
  }

  std::vector<std::byte>& out_;
  size_t size_;
};

class Decoder {
 public:
  Decoder(Bytes in, uint64_t& memory_left) : in_(in), memory_left_(memory_left) {}

  void operator()(auto&... fields) { (get(fields), ...); }
  bool done() const { return in_.empty(); }

  Bytes take(uint64_t size) {
    if (size > in_.size()) throw DamagedTrace("a record is cut short");
    const Bytes taken = in_.first(size);
    in_ = in_.subspan(size);
    return taken;
  }

  // One byte of a record, and far less once compressed, can stand for a large value.
  void spend(uint64_t memory) {
    if (memory > memory_left_)
      throw Error("its records need more than a third of the memory that is allowed");
    memory_left_ -= memory;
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
      spend(text.size());
      field.assign(reinterpret_cast<const char*>(text.data()), text.size());
    } else if constexpr (Sequence<T>) {
      if (++nesting_ > kMaxNesting) throw DamagedTrace("lists are nested too deeply");
      const uint64_t count = varint();
      if (count > std::min(in_.size(), kMaxListItems)) throw DamagedTrace("a list is too long");
      spend(count * sizeof(typename T::value_type));
      field.resize(count);
      for (auto& item : field) get(item);
      --nesting_;
    } else if constexpr (requires { typename T::Kept; }) {
      if (!done()) get<typename T::Kept>(field);
    } else {
      field.fields(*this);
    }
  }

  Bytes in_;
  uint64_t& memory_left_;
  int nesting_ = 0;
};

template <size_t kTag = 0>
void parse_record(uint64_t tag, Decoder body, const std::function<void(Record&&)>& consume) {
  if constexpr (kTag < std::variant_size_v<Record>) {
    if (tag != kTag) return parse_record<kTag + 1>(tag, body, consume);
    Record record(std::in_place_index<kTag>);
    body.spend(sizeof record);
    body(std::get<kTag>(record));
    consume(std::move(record));
  }
}

}  // namespace

void append_record(const Record& record, std::vector<std::byte>& stream) {
  Encoder encoder(stream);
  const size_t start = stream.size();
  std::visit(encoder, record);
  // The body's size goes before it, and is known only now.
  const size_t body_end = encoder.size();
  encoder(record.index(), body_end - start);
  std::array<std::byte, 2 * kMaxVarintBytes> prefix{};
  const size_t prefix_size = encoder.size() - body_end;
  std::memcpy(prefix.data(), &stream[body_end], prefix_size);
  std::memmove(&stream[start + prefix_size], &stream[start], body_end - start);
  std::memcpy(&stream[start], prefix.data(), prefix_size);
}

uint64_t parse_records(Bytes stream, const std::function<void(Record&&)>& consume, uint64_t memory) {
  uint64_t left = memory;
  for (Decoder decoder(stream, left); !decoder.done();) {
    const uint64_t tag = decoder.varint();
    parse_record(tag, Decoder(decoder.take(decoder.varint()), left), consume);
  }
  return memory - left;
}

}  // namespace layerdiff
