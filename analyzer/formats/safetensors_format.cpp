// The size of a JSON header, that header, and the tensors' bytes.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

using enum DType;
using Json = nlohmann::json;
using TypeName = std::pair<std::string_view, DType>;

constexpr TypeName kTypeNames[]{{"BOOL", kBool},
                                {"U8", kUInt8},
                                {"U16", kUInt16},
                                {"U32", kUInt32},
                                {"U64", kUInt64},
                                {"I8", kInt8},
                                {"I16", kInt16},
                                {"I32", kInt32},
                                {"I64", kInt64},
                                {"F16", kFloat16},
                                {"BF16", kBFloat16},
                                {"F32", kFloat32},
                                {"F64", kFloat64},
                                {"C64", kComplex64},
                                {"F8_E5M2", kFloat8E5M2},
                                {"F8_E4M3", kFloat8E4M3FN},
                                {"F8_E5M2FNUZ", kFloat8E5M2FNUZ},
                                {"F8_E4M3FNUZ", kFloat8E4M3FNUZ},
                                {"F8_E8M0", kFloat8E8M0FNU}};
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadataKey = "__metadata__";

StoredTensor stored_tensor(const fs::path& path, const std::string& name, const Json& entry, ByteRange data) {
  const auto type = entry.at("dtype").get<std::string>();
  const auto* known = std::ranges::find(kTypeNames, type, &TypeName::first);
  if (known == std::end(kTypeNames))
    return {name, [=]() -> TensorData { throw Error("its dtype " + type + " is not supported"); }};
  const Geometry geometry = checked_geometry(known->second, entry.at("shape").get<Shape>());
  const auto [begin, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
  if (begin > end || end - begin != geometry.dense_bytes())
    throw Error("the size of " + name + " does not fit its shape");
  if (end > data.size()) throw Error("it is cut short, before the end of " + name);
  return {name, [=, offset = data.begin + begin] { return TensorData{read_array(path, offset, geometry)}; },
          geometry};
}

}  // namespace

TensorSet open_safetensors(const fs::path& path) try {
  uint64_t length = 0;
  const std::string prefix = read_part(path, 0, sizeof length);
  std::memcpy(&length, prefix.data(), prefix.size());
  const ByteRange data{sizeof length + length, fs::file_size(path)};
  if (length > kMaxHeaderBytes || data.begin > data.end)
    throw Error("it is no safetensors file, or is cut short in its header");
  const auto header = Json::parse(read_part(path, sizeof length, length));
  TensorSet set;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != kMetadataKey) set.tensors.push_back(stored_tensor(path, name, entry, data));
  }
  // The format keeps no order.
  std::ranges::sort(set.tensors, in_natural_order, &StoredTensor::name);
  return set;
} catch (const Json::exception& error) {
  throw Error(fmt::format("its safetensors header is damaged: {:.200}", error.what()));
}

void write_safetensors(const fs::path& path, std::span<const NamedArray> tensors) {
  // Wide dtypes go first, so that every tensor is aligned.
  std::vector<NamedArray> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const NamedArray& tensor) { return info(tensor.array.dtype).size; });
  const auto dump = [](const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  Json header = Json::object();
  uint64_t offset = 0;
  for (const auto& [name, array] : ordered) {
    const auto* known = std::ranges::find(kTypeNames, array.dtype, &TypeName::second);
    if (known == std::end(kTypeNames))
      throw Error(
          fmt::format("{} is {}, which safetensors lacks; export it as .npy", name, info(array.dtype).name));
    auto key = Json::parse(dump(name)).get<std::string>();  // as valid UTF-8
    while (key == kMetadataKey || header.contains(key)) key += '_';
    const uint64_t end = offset + bytes_of(array).size();
    header[key] = {{"dtype", known->first}, {"shape", array.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = dump(header);
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  write_file(path, [&](const ByteSink& write) {
    write(std::as_bytes(std::span(&length, 1)));
    write(bytes_of(text));
    for (const NamedArray& tensor : ordered) write(bytes_of(tensor.array));
  });
}

}  // namespace layerdiff
