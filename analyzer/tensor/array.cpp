#include "analyzer/tensor/array.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "recorder/error.h"
#include "recorder/instructions.h"
#include "recorder/memory.h"

namespace layerdiff {
namespace {

constexpr uint64_t kMaxArrayBytes = uint64_t{64} << 30;

enum class Specials : uint8_t { kIeee, kOnlyNan, kNanForNegativeZero };

double decode_small_float(unsigned bits, int exponent_bits, int mantissa_bits, int bias, Specials specials) {
  const unsigned sign_bit = 1U << (exponent_bits + mantissa_bits), magnitude = bits & (sign_bit - 1);
  const unsigned exponent = magnitude >> mantissa_bits, mantissa = magnitude & ((1U << mantissa_bits) - 1);
  if ((specials == Specials::kOnlyNan && magnitude == sign_bit - 1) ||
      (specials == Specials::kNanForNegativeZero && bits == sign_bit)) {
    return NAN;
  }
  double value = std::ldexp(exponent == 0 ? mantissa : mantissa | (1U << mantissa_bits),
                            static_cast<int>(std::max(exponent, 1U)) - bias - mantissa_bits);
  if (specials == Specials::kIeee && exponent == (1U << exponent_bits) - 1)
    value = mantissa == 0 ? INFINITY : NAN;
  return (bits & sign_bit) != 0 ? -value : value;
}

uint16_t encode_half(DType dtype, double value) {
  const auto rounded = static_cast<float>(rounded_to(dtype, value));
  const uint32_t top = std::bit_cast<uint32_t>(rounded) >> 16;
  if (dtype == DType::kBFloat16) return static_cast<uint16_t>(top);
  // With its exponent moved down by the difference of the biases, a float holds float16's bits.
  const uint32_t magnitude = std::min(std::bit_cast<uint32_t>(std::abs(rounded) * 0x1p-112F) >> 13, 0x7c00U);
  return static_cast<uint16_t>((top & 0x8000) | (std::isnan(value) ? 0x7e00 : magnitude));
}

// Compilers vectorise a loop of fixed length at -O2, if nothing in it can alias.
template <typename Stored>
[[gnu::always_inline]] inline void convert_portably(const std::byte* from, int64_t count, double* into,
                                                    const auto& decode) {
  const auto convert_one = [=](int64_t i) {
    Stored stored;
    std::memcpy(&stored, from + i * sizeof stored, sizeof stored);
    into[i] = static_cast<double>(decode(stored));
  };
  constexpr int64_t kGroup = 64;
  int64_t done = 0;
  for (; done + kGroup <= count; done += kGroup) {
    for (int64_t i = 0; i < kGroup; ++i) convert_one(done + i);
  }
  for (; done < count; ++done) convert_one(done);
}

template <typename Stored>
LAYERDIFF_AVX2 void convert_avx2(const std::byte* __restrict from, int64_t count, double* __restrict into,
                                 const auto& decode) {
  convert_portably<Stored>(from, count, into, decode);
}

template <typename Stored>
void convert(const std::byte* from, int64_t count, double* into, const auto& decode) {
  if (best_instructions() == Instructions::kAvx2) return convert_avx2<Stored>(from, count, into, decode);
  convert_portably<Stored>(from, count, into, decode);
}

template <typename Stored>
void convert(const std::byte* from, int64_t count, double* into) {
  convert<Stored>(from, count, into, std::identity());
}

template <typename Stored, int kExponentBits, int kMantissaBits, int kBias, Specials kSpecials>
void convert_small_float(const std::byte* from, int64_t count, double* into) {
  static const std::vector<float> table = [] {
    std::vector<float> values(size_t{1} << (8 * sizeof(Stored)));
    for (unsigned bits = 0; bits < values.size(); ++bits) {
      values[bits] =
          static_cast<float>(decode_small_float(bits, kExponentBits, kMantissaBits, kBias, kSpecials));
    }
    return values;
  }();
  convert<Stored>(from, count, into, [](Stored bits) { return table[bits]; });
}

}  // namespace

Array make_array(DType dtype, Shape shape) {
  const uint64_t bytes = numel(shape) * info(dtype).size;
  if (bytes > kMaxArrayBytes)
    throw Error("a tensor of shape " + to_string(shape) + " is over the 64 GiB limit");
  return {dtype, std::move(shape), allocate_values(bytes)};
}

Array make_zeros(DType dtype, Shape shape) {
  Array array = make_array(dtype, std::move(shape));
  std::memset(array.data.get(), 0, bytes_of(array).size());
  return array;
}

Bytes bytes_of(const Array& array) { return {array.data.get(), numel(array) * info(array.dtype).size}; }

Array reshaped(Array array, Shape shape) {
  if (numel(shape) != numel(array)) throw std::logic_error("reshaped() must keep the number of elements");
  array.shape = std::move(shape);
  return array;
}

Array permuted(const Array& array, std::span<const size_t> order) {
  const Geometry source = Geometry::contiguous(array.dtype, array.shape);
  Geometry view = source;
  for (size_t dim = 0; dim < order.size(); ++dim) {
    view.shape[dim] = source.shape[order[dim]];
    view.strides[dim] = source.strides[order[dim]];
  }
  Array result = make_array(array.dtype, view.shape);
  gather(view, array.data.get(), result.data.get());
  return result;
}

Array project(const Array& values, const Geometry& holder, const Geometry& view) {
  if (holder == view) return reshaped(values, view.shape);
  if (holder.dtype == view.dtype && holder.offset == view.offset && holder.numel() == view.numel() &&
      holder.is_contiguous() && view.is_contiguous()) {
    return reshaped(values, view.shape);
  }
  const ByteRange held = holder.span(), wanted = view.span();
  if (holder.dtype != view.dtype || !holder.is_contiguous() || numel(values) != holder.numel() ||
      is_complex(values.dtype) != is_complex(view.dtype) || wanted.begin < held.begin ||
      wanted.end > held.end || view.numel() == 0)
    return assemble({std::pair(values, holder)}, view);
  // A small part of a large tensor must not cost a copy of the whole.
  const Geometry part{values.dtype, view.shape, view.strides, view.offset - holder.offset};
  Array result = make_array(part.dtype, part.shape);
  gather(part, values.data.get() + part.span().begin, result.data.get());
  return result;
}

Array assemble(const std::vector<std::pair<Array, Geometry>>& writes, Geometry view) {
  // The values may be wider than what was recorded. A complex storage can be viewed as real, and the reverse.
  const DType written = writes.front().first.dtype, component = info(view.dtype).component;
  view.dtype = is_complex(view.dtype) == is_complex(written) ? written
               : is_complex(written)                         ? info(written).component
               : written == DType::kFloat64                  ? DType::kComplex128
                                                             : view.dtype;
  std::vector<Geometry> places;
  ByteRange range = view.span();
  for (const auto& [values, geometry] : writes) {
    if (info(geometry.dtype).component != component ||
        info(values.dtype).component != info(view.dtype).component || numel(values) != geometry.numel()) {
      throw Error("a tensor is viewed with another dtype or size than it was computed with");
    }
    Geometry& place = places.emplace_back(geometry);
    place.dtype = values.dtype;
    range = {std::min(range.begin, place.span().begin), std::max(range.end, place.span().end)};
  }
  const Array storage = make_zeros(DType::kUInt8, {static_cast<int64_t>(range.size())});
  const auto start = [&](const Geometry& place) {
    return storage.data.get() + (place.span().begin - range.begin);
  };
  for (size_t i = 0; i < writes.size(); ++i) scatter(places[i], writes[i].first.data.get(), start(places[i]));
  Array result = make_array(view.dtype, view.shape);
  gather(view, start(view), result.data.get());
  return result;
}

void read_doubles(DType dtype, const std::byte* from, int64_t count, double* into) {
  using enum DType;
  using enum Specials;
  switch (info(dtype).component) {
    case kBool:
    case kUInt8:
      return convert<uint8_t>(from, count, into);
    case kUInt16:
      return convert<uint16_t>(from, count, into);
    case kUInt32:
      return convert<uint32_t>(from, count, into);
    case kUInt64:
      return convert<uint64_t>(from, count, into);
    case kInt8:
      return convert<int8_t>(from, count, into);
    case kInt16:
      return convert<int16_t>(from, count, into);
    case kInt32:
      return convert<int32_t>(from, count, into);
    case kInt64:
      return convert<int64_t>(from, count, into);
    case kFloat32:
      return convert<float>(from, count, into);
    case kBFloat16:
      return convert<uint16_t>(from, count, into,
                               [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case kFloat16:
      return convert_small_float<uint16_t, 5, 10, 15, kIeee>(from, count, into);
    case kFloat8E5M2:
      return convert_small_float<uint8_t, 5, 2, 15, kIeee>(from, count, into);
    case kFloat8E4M3FN:
      return convert_small_float<uint8_t, 4, 3, 7, kOnlyNan>(from, count, into);
    case kFloat8E5M2FNUZ:
      return convert_small_float<uint8_t, 5, 2, 16, kNanForNegativeZero>(from, count, into);
    case kFloat8E4M3FNUZ:
      return convert_small_float<uint8_t, 4, 3, 8, kNanForNegativeZero>(from, count, into);
    case kFloat8E8M0FNU:
      return convert<uint8_t>(from, count, into,
                              [](int bits) { return bits == 255 ? NAN : std::ldexp(1.0, bits - 127); });
    default:
      std::memcpy(into, from, count * sizeof(double));
  }
}

Array to_doubles(const Array& array) {
  Shape shape = array.shape;
  if (is_complex(array.dtype)) shape.push_back(2);
  if (info(array.dtype).component == DType::kFloat64) return {DType::kFloat64, shape, array.data};
  Array result = make_array(DType::kFloat64, shape);
  read_doubles(array.dtype, array.data.get(), numel(result), doubles(result).data());
  return result;
}

std::span<double> doubles(const Array& float64) {
  return {reinterpret_cast<double*>(float64.data.get()), static_cast<size_t>(numel(float64))};
}

DType widened(DType dtype) {
  if (is_complex(dtype)) return DType::kComplex128;
  return is_inexact(dtype) ? DType::kFloat64 : dtype;
}

std::optional<Array> as_flags(const Array& array) {
  if (array.dtype == DType::kBool) return array;
  const Array numbers = to_doubles(array);
  if (is_complex(array.dtype) ||
      std::ranges::any_of(doubles(numbers), [](double value) { return value != 0 && value != 1; }))
    return std::nullopt;
  Array flags = make_array(DType::kBool, array.shape);
  std::ranges::transform(doubles(numbers), flags.data.get(),
                         [](double value) { return value == 1 ? std::byte{1} : std::byte{0}; });
  return flags;
}

Array widened(const Array& array) {
  return is_inexact(array.dtype) ? Array{widened(array.dtype), array.shape, to_doubles(array).data} : array;
}

std::optional<Array> narrowed(const Array& array, DType dtype) {
  using enum DType;
  if (array.dtype == dtype) return array;
  const DType real = info(dtype).component;
  if (!is_inexact(array.dtype) || !is_inexact(dtype) || info(real).size < 2 ||
      is_complex(array.dtype) != is_complex(dtype))
    return std::nullopt;
  const Array numbers = to_doubles(array);
  if (real == kFloat64) return Array{dtype, array.shape, numbers.data};
  Array result = make_array(dtype, array.shape);
  if (real == kFloat32) {
    std::ranges::transform(doubles(numbers), reinterpret_cast<float*>(result.data.get()),
                           [](double value) { return static_cast<float>(value); });
  } else {
    std::ranges::transform(doubles(numbers), reinterpret_cast<uint16_t*>(result.data.get()),
                           std::bind_front(encode_half, real));
  }
  return result;
}

Array with_signs_flipped(const Array& array, bool conjugated, bool negated) {
  if (!conjugated && !negated) return array;
  Array copy = make_array(array.dtype, array.shape);
  std::ranges::copy(bytes_of(array), copy.data.get());
  flip_signs(copy, conjugated, negated);
  return copy;
}

double rounded_to(DType dtype, double value) {
  // Adding a number whose last bit is worth one step of `dtype` rounds to that, and ties to even.
  const double power = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7ff0000000000000);
  const double shift = std::max(power, dtype == DType::kFloat16 ? 0x1p-14 : 0x1p-126) *
                       static_cast<double>(uint64_t{3} << (51 - info(dtype).mantissa_bits));
  return std::isfinite(shift) ? std::copysign((value + shift) - shift, value) : value;
}

double to_digits(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

Shape squeezed(const Shape& shape) {
  Shape kept = shape;
  std::erase(kept, 1);
  return kept;
}

Shape index_of(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t dim = shape.size(); dim-- > 0;) {
    const int64_t size = std::max<int64_t>(shape[dim], 1);
    index[dim] = position % size;
    position /= size;
  }
  return index;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::vector<std::vector<size_t>> dimension_orders(size_t rank) {
  std::vector<size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::vector<size_t>> orders{order};
  while (rank <= kMaxPermutedRank && std::ranges::next_permutation(order).found) orders.push_back(order);
  return orders;
}

void flip_signs(const Array& array, bool conjugated, bool negated) {
  const size_t width = info(info(array.dtype).component).size;
  for (size_t part = 0; (conjugated || negated) && part < bytes_of(array).size() / width; ++part) {
    if (negated != (conjugated && is_complex(array.dtype) && part % 2 == 1))
      array.data.get()[(part + 1) * width - 1] ^= std::byte{0x80};
  }
}

}  // namespace layerdiff
