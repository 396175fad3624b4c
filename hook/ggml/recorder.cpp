#include "hook/ggml/recorder.h"

#include <charconv>
#include <cstring>
#include <numeric>
#include <utility>

namespace layerdiff::ggml {
namespace {

constexpr size_t kSampleBytes = 1024;  // of each piece of a weight, which tell that it is still the same
constexpr int kUInt32Key = 4, kInt32Key = 5, kFloat32Key = 6, kStringKey = 8;  // GGUF fixes these numbers

std::optional<DType> plain_dtype(const TypeTraits& type) {
  constexpr std::pair<std::string_view, DType> kPlain[]{{"f32", DType::kFloat32},   {"f16", DType::kFloat16},
                                                        {"bf16", DType::kBFloat16}, {"f64", DType::kFloat64},
                                                        {"i8", DType::kInt8},       {"i16", DType::kInt16},
                                                        {"i32", DType::kInt32},     {"i64", DType::kInt64}};
  for (const auto& [name, dtype] : kPlain) {
    if (name == type.name) return dtype;
  }
  return std::nullopt;
}

Value whole(int64_t number) { return {ValueKind::kInt, number}; }
Value text(std::string words) { return {.kind = ValueKind::kString, .text = std::move(words)}; }

Value numbers(const Shape& all) {
  Value list{ValueKind::kList};
  std::ranges::transform(all, std::back_inserter(list.items), whole);
  return list;
}

uint64_t sample_of(const Library& ggml, const LiveTensor& root) {
  const Bytes all(root.data, ggml.byte_count(&root));
  uint64_t sum = checksum(std::as_bytes(std::span(root.sizes)), root.type);
  for (size_t first = 0; first < all.size(); first += kPieceBytes)
    sum = checksum(all.subspan(first, std::min(kSampleBytes, all.size() - first)), sum);
  return sum;
}

template <typename Number>
std::string spelled(const void* stored) {
  Number number{};
  std::memcpy(&number, stored, sizeof number);
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

}  // namespace

void ModelFiles::add(const Library& ggml, const char* path, const void* file) {
  for (int64_t index = 0; index < ggml.key_count(file); ++index) {
    const std::string key = ggml.key(file, index);
    const int type = ggml.key_type(file, index);
    std::string value;
    if (type == kUInt32Key || type == kInt32Key) value = spelled<int32_t>(ggml.key_number(file, index));
    if (type == kFloat32Key) value = spelled<float>(ggml.key_number(file, index));
    if (type == kStringKey && key == kArchitectureKey) {
      value = ggml.key_text(file, index);
      paths.insert(std::filesystem::absolute(path).lexically_normal());
    }
    if (value.empty()) continue;
    if (std::string& known = keys.try_emplace(key, value).first->second; known != value) known.clear();
  }
}

Geometry geometry_of(const Library& ggml, const LiveTensor& tensor) {
  const TypeTraits& type = *ggml.traits(tensor.type);
  const auto elements = [&](size_t bytes) {
    return static_cast<int64_t>(bytes / type.block_bytes) * type.block;
  };
  Geometry geometry{plain_dtype(type).value_or(DType::kFloat32),
                    {tensor.sizes.rbegin(), tensor.sizes.rend()}};
  std::transform(tensor.strides.rbegin(), tensor.strides.rend(), std::back_inserter(geometry.strides),
                 elements);
  geometry.strides.back() /= type.block;
  geometry.offset = tensor.viewed != nullptr ? elements(tensor.view_offset) : 0;
  return geometry;
}

// In the order of its storage, so that a growing cache keeps its first pieces.
Value Recorder::store(const Library& ggml, const LiveTensor& tensor, SnapshotOrigin origin, bool has_values) {
  const TypeTraits& type = *ggml.traits(tensor.type);
  const bool is_plain = plain_dtype(type).has_value();
  if (!is_plain && (type.to_float == nullptr || tensor.strides[0] != type.block_bytes ||
                    tensor.sizes[0] % type.block != 0))
    return {.kind = ValueKind::kOpaque, .text = std::string("a tensor of ") + type.name};

  std::array<int, kDimensions> order{};
  std::iota(order.begin(), order.end(), 0);
  if (!ggml.is_contiguous(&tensor))
    std::ranges::stable_sort(order, {}, [&](int dim) { return tensor.strides[dim]; });
  Geometry stored = geometry_of(ggml, tensor),
           blocks{DType::kUInt8, {static_cast<int64_t>(type.block_bytes)}, {1}};
  stored.offset = 0;
  for (int64_t stride = 1; const int dim : order) {
    stored.strides[kDimensions - 1 - dim] = std::exchange(stride, stride * tensor.sizes[dim]);
    blocks.shape.insert(blocks.shape.begin(), tensor.sizes[dim] / (dim == 0 ? type.block : 1));
    blocks.strides.insert(blocks.strides.begin(), static_cast<int64_t>(tensor.strides[dim]));
  }

  Bytes bytes(tensor.data, has_values ? blocks.numel() : 0);
  std::vector<std::byte> gathered(bytes.empty() || blocks.is_contiguous() ? 0 : bytes.size());
  if (!gathered.empty()) {
    gather(blocks, tensor.data, gathered.data());
    bytes = gathered;
  }
  std::vector<Hash> pieces = is_plain ? store_pieces(bytes, stored.dtype) : std::vector<Hash>();
  for (std::vector<float> floats; !is_plain && !bytes.empty();) {
    const size_t count = std::min(bytes.size() / type.block_bytes, kPieceBytes / sizeof(float) / type.block);
    floats.resize(count * type.block);
    type.to_float(bytes.data(), floats.data(), std::ssize(floats));
    pieces.push_back(store_pieces(std::as_bytes(std::span(floats)), stored.dtype).at(0));
    bytes = bytes.subspan(count * type.block_bytes);
  }
  const std::scoped_lock lock(mutex_);
  return {.kind = ValueKind::kTensor, .tensor = add_tensor(stored, pieces, origin)};
}

Value Recorder::add_weight(const Library& ggml, const LiveTensor& root, const void* bytes, uint64_t sample) {
  LiveTensor as_loaded = root;
  as_loaded.data = static_cast<const std::byte*>(bytes);
  Value value = store(ggml, as_loaded, SnapshotOrigin::kFirstSeen);
  const Entry entry = leaf(ggml, root, Role::kWeight, value);
  const std::scoped_lock lock(mutex_);
  add_entry(entry, {});
  weights_[root.data] = {root.name, sample, value};
  return value;
}

// Another model may have been loaded in its place.
Value Recorder::weight(const Library& ggml, const LiveTensor& root) {
  const uint64_t sample = ggml.is_in_memory(root) ? sample_of(ggml, root) : 0;
  {
    const std::scoped_lock lock(mutex_);
    const auto known = weights_.find(root.data);
    if (known != weights_.end() && known->second.name == root.name && known->second.sample == sample)
      return known->second.value;
  }
  if (!ggml.is_in_memory(root)) return {.kind = ValueKind::kOpaque, .text = "a repacked tensor"};
  return add_weight(ggml, root, root.data, sample);
}

void Recorder::load_weight(const Library& ggml, const LiveTensor& root, const void* bytes) {
  add_weight(ggml, root, bytes, 0);
  writer_.rest();
}

Entry Recorder::leaf(const Library& ggml, const LiveTensor& tensor, Role role, Value stored) {
  Entry entry{std::string(kLeaf),
              "",
              {{"name", text(tensor.root().name)}, {"role", whole(static_cast<int64_t>(role))}},
              std::move(stored)};
  add_place(ggml, tensor, entry);
  return entry;
}

void Recorder::add_place(const Library& ggml, const LiveTensor& tensor, Entry& entry) {
  const TypeTraits& type = *ggml.traits(tensor.type);
  const Geometry geometry = geometry_of(ggml, tensor);
  const std::scoped_lock lock(mutex_);
  entry.arguments.insert(
      entry.arguments.end(),
      {{"type", text(type.name)},
       {"block", whole(type.block)},
       {"block_bytes", whole(static_cast<int64_t>(type.block_bytes))},
       {"storage", whole(storages_.try_emplace(tensor.root().data, storages_.size()).first->second)},
       {"shape", numbers(geometry.shape)},
       {"strides", numbers(geometry.strides)},
       {"offset", whole(geometry.offset)}});
}

void Recorder::add_entry(const Entry& entry, Scope scope) {
  if (entry.op != kLeaf) {
    const auto [known, is_new] = nodes_.try_emplace({entry.op, entry.name});
    if (is_new) {
      writer_.add(Module{model_, entry.name, entry.op.substr(kNamespace.size())});
      writer_.add(Site{0, path_, entry.name});
      known->second = {++module_count_, ++site_count_};
    }
    std::tie(scope.module, scope.site) = known->second;
  }
  Operator op{.scope = scope};
  if (entry.result) op.results = {*entry.result};
  if (entry.result && entry.result->kind == ValueKind::kTensor) op.written = {entry.result->tensor};
  add_operator(entry.op, "", entry.arguments, std::move(op));
}

void Recorder::write(const GraphRecord& graph, const ModelFiles& files) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, value] : files.keys) {
    const auto [known, is_new] = keys_.try_emplace(key, value);
    if (std::exchange(known->second, value) != value || is_new)
      writer_.add(Property{std::string(kKeyProperty) + key, value});
  }
  const std::string path = files.paths.size() == 1 ? *files.paths.begin() : "";
  if (std::exchange(path_, path) != path) nodes_.clear();
  if (model_ == 0) {
    writer_.add(Module{0, "", path.empty() ? "ggml model" : std::filesystem::path(path).filename().string()});
    model_ = ++module_count_;
  }
  Scope scope = scope_of(graph.run, model_);
  writer_.add(Enter{scope, "compute", graph.inputs});
  for (const Entry& entry : graph.entries) add_entry(entry, scope);
  end_call({scope.call, graph.has_failed ? Outcome::kThrew : Outcome::kReturned, graph.outputs});
}

}  // namespace layerdiff::ggml
