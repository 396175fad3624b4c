// NumPy's .npy, and the zip of them that is .npz.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

using enum DType;

constexpr std::pair<std::string_view, DType> kTypeCodes[]{
    {"b1", kBool},    {"u1", kUInt8},   {"u2", kUInt16},    {"u4", kUInt32},     {"u8", kUInt64},
    {"i1", kInt8},    {"i2", kInt16},   {"i4", kInt32},     {"i8", kInt64},      {"f2", kFloat16},
    {"f4", kFloat32}, {"f8", kFloat64}, {"c8", kComplex64}, {"c16", kComplex128}};
constexpr size_t kMaxNumpyHeaderBytes = 16384;
constexpr size_t kAlignment = 64;

struct Header {
  Geometry geometry;
  bool is_big_endian = false;
  bool is_fortran_order = false;
  uint64_t bytes = 0;
};

// The header is a Python dict literal with three keys.
std::string_view text_after_key(std::string_view dict, std::string_view key) {
  const size_t start = dict.find_first_not_of(": ", dict.find(':', dict.find(key)));
  if (start == std::string_view::npos) throw Error("its header has no " + std::string(key));
  return dict.substr(start);
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  text = text.substr(0, text.find(')'));
  for (size_t at = 0; (at = text.find_first_not_of("(, L", at)) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(&text[at], text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) throw Error("its header has an unreadable shape");
    at = end - text.data();
  }
  return shape;
}

DType parse_type(std::string_view descr) {
  if (descr.starts_with('[')) throw Error("it holds records with named fields, and not plain numbers");
  if (descr.size() < 2) throw Error("its header is cut short");
  const std::string_view code = descr.substr(2, descr.find(descr[0], 1) - 2);
  if (code.starts_with('O')) throw Error("it holds pickled Python objects, which are never loaded");
  const auto* known = std::ranges::find(kTypeCodes, code, &std::pair<std::string_view, DType>::first);
  if (known == std::end(kTypeCodes))
    throw Error(fmt::format("its dtype '{}' is none that PyTorch has", code.substr(0, 16)));
  return known->second;
}

Header parse_header(std::string_view start, uint64_t file_bytes) {
  if (!start.starts_with(kNpyMagic) || start.size() < 12) throw Error("it is no .npy array, or is cut short");
  const size_t length_bytes = start[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &start[8], length_bytes);
  const std::string_view dict = start.substr(8 + length_bytes, length);
  if (dict.size() < length) throw Error("its header is cut short, or over 16 KiB");
  const std::string_view descr = text_after_key(dict, "descr");
  Header header{checked_geometry(parse_type(descr), parse_shape(text_after_key(dict, "shape"))),
                descr[1] == '>', text_after_key(dict, "fortran_order").starts_with("True"),
                8 + length_bytes + length};
  const uint64_t needed = header.geometry.dense_bytes(), held = file_bytes - header.bytes;
  if (held != needed) {
    throw Error(fmt::format("{}: its shape {} takes {} bytes, and it has {}",
                            held < needed ? "it is cut short" : "more follows its array",
                            to_string(header.geometry.shape), needed, held));
  }
  return header;
}

TensorData in_native_order(Array array, const Header& header) {
  const size_t width = info(info(array.dtype).component).size;
  for (size_t at = 0, end = header.is_big_endian ? bytes_of(array).size() : 0; at < end; at += width)
    std::reverse(array.data.get() + at, array.data.get() + at + width);
  if (!header.is_fortran_order) return {array};
  std::vector<size_t> order(array.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::reverse(array.shape);
  return {permuted(array, order)};
}

const std::pair<std::string_view, DType>* find_code(DType dtype) {
  return std::ranges::find(kTypeCodes, dtype, &std::pair<std::string_view, DType>::second);
}

}  // namespace

TensorSet open_npy(const fs::path& path) {
  const Header header = parse_header(read_part(path, 0, kMaxNumpyHeaderBytes), fs::file_size(path));
  const auto read = [=] { return in_native_order(read_array(path, header.bytes, header.geometry), header); };
  return {{{"", read, header.geometry}}};
}

TensorSet open_npz(const std::shared_ptr<ZipArchive>& archive) {
  TensorSet set;
  for (const std::string& member : archive->members()) {
    if (!member.ends_with(".npy") || member.starts_with("__MACOSX/")) continue;
    const auto read = [=] {
      const std::string bytes = archive->read(member);
      const Header header = parse_header(bytes, bytes.size());
      const Array array = make_array(header.geometry.dtype, header.geometry.shape);
      std::ranges::copy(bytes_of(bytes).subspan(header.bytes), array.data.get());
      return in_native_order(array, header);
    };
    set.tensors.push_back({member.substr(0, member.size() - 4), read});
  }
  if (set.tensors.size() == 1 && set.tensors[0].name == "arr_0") set.tensors[0].name.clear();
  return set;
}

Array in_numpy_dtype(const Array& array) {
  if (find_code(array.dtype) != std::end(kTypeCodes)) return array;
  const Array wide = to_doubles(array);
  Array result = make_array(is_complex(array.dtype) ? kComplex64 : kFloat32, array.shape);
  std::ranges::copy(doubles(wide), reinterpret_cast<float*>(result.data.get()));
  return result;
}

void write_npy(const fs::path& path, const Array& array) {
  const Array values = in_numpy_dtype(array);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 info(values.dtype).size == 1 ? '|' : '<', find_code(values.dtype)->first,
                                 fmt::join(values.shape, ", "), values.shape.size() == 1 ? "," : "");
  std::string header = std::string(kNpyMagic) + std::string{1, 0, 0, 0};
  dict.append(kAlignment - 1 - (header.size() + dict.size()) % kAlignment, ' ').push_back('\n');
  const auto length = static_cast<uint16_t>(dict.size());
  std::memcpy(&header[8], &length, sizeof length);
  write_file(path, [&](const ByteSink& write) {
    write(bytes_of(header + dict));
    write(bytes_of(values));
  });
}

}  // namespace layerdiff
