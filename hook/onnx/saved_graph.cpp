#include "hook/onnx/saved_graph.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <set>

#include "common/onnx_runtime.h"
#include "model.pb.h"
#include "recorder/file.h"

namespace layerdiff::onnx {
namespace {

namespace fs = std::filesystem;

enum AttributeType : uint8_t { kReal = 1, kInteger, kText, kTensor, kGraph, kReals, kIntegers, kTexts };
enum HalfByteType : uint8_t { kUInt4 = 21, kInt4 };

struct Mapped {
  Bytes bytes;
  std::shared_ptr<void> owner;
};

Mapped map_file(const fs::path& path) {
  const size_t size = fs::exists(path) ? fs::file_size(path) : 0;
  if (size == 0) return {};
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* start = descriptor < 0 ? MAP_FAILED : ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (descriptor >= 0) ::close(descriptor);
  if (start == MAP_FAILED) fail("read", path);
  return {{static_cast<const std::byte*>(start), size}, {start, [size](void* it) { ::munmap(it, size); }}};
}

file::Model parse(const fs::path& path) {
  const Mapped mapped = map_file(path);
  file::Model model;
  if (mapped.bytes.empty() ||
      !model.ParseFromArray(mapped.bytes.data(), static_cast<int>(mapped.bytes.size())))
    throw Error("the runtime saved no ONNX graph of it");
  return model;
}

Mapped holding(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return {std::as_bytes(std::span(*owner)), owner};
}

// A field of numbers may be wider than the elements that it holds.
Mapped packed(const auto& numbers, size_t size) {
  std::string bytes;
  for (const auto& number : numbers)
    bytes.append(reinterpret_cast<const char*>(&number), std::min(size, sizeof number));
  return holding(std::move(bytes));
}

Mapped contents_of(const file::Tensor& tensor, size_t element_size, const Mapped& weights) {
  if (tensor.external_size() > 0) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : tensor.external()) entries[entry.key()] = entry.value();
    const size_t offset = std::strtoull(entries["offset"].c_str(), nullptr, 10);
    if (entries["location"] != kWeightsFile || offset > weights.bytes.size()) return {};
    return {weights.bytes.subspan(offset), weights.owner};
  }
  if (tensor.has_raw()) return holding(tensor.raw());
  if (tensor.floats_size() > 0) return packed(tensor.floats(), element_size);
  if (tensor.doubles_size() > 0) return packed(tensor.doubles(), element_size);
  if (tensor.integers_size() > 0) return packed(tensor.integers(), element_size);
  return tensor.naturals_size() > 0 ? packed(tensor.naturals(), element_size)
                                    : packed(tensor.narrow(), element_size);
}

// One byte for each, since a trace has no narrower dtype.
Mapped unpacked(Bytes halves, size_t count, bool is_signed) {
  std::string bytes(std::min(count, 2 * halves.size()), '\0');
  for (size_t index = 0; index < bytes.size(); ++index) {
    const int level = static_cast<int>(halves[index / 2] >> (index % 2 * 4)) & 15;
    bytes[index] = static_cast<char>(is_signed && level > 7 ? level - 16 : level);
  }
  return holding(std::move(bytes));
}

LiveValue value_of(const file::Tensor& tensor, const Mapped& weights) {
  const bool is_halved = tensor.type() == kUInt4 || tensor.type() == kInt4;
  const auto dtype = !is_halved               ? ort::dtype_of(tensor.type())
                     : tensor.type() == kInt4 ? DType::kInt8
                                              : DType::kUInt8;
  if (!dtype) return {tensor.name(), "a tensor of ONNX type " + std::to_string(tensor.type())};
  LiveValue value{tensor.name(), "", *dtype, {tensor.shape().begin(), tensor.shape().end()}};
  Mapped contents = contents_of(tensor, info(*dtype).size, weights);
  if (is_halved) contents = unpacked(contents.bytes, numel(value.shape), tensor.type() == kInt4);
  if (contents.bytes.size() < value.bytes().size()) return {tensor.name(), "a tensor in another file"};
  value.data = contents.bytes.data();
  value.owner = contents.owner;
  return value;
}

// As it was typed: 1e-05, and not 9.99999974738e-06.
Value real_value(float number) {
  std::array<char, 32> digits{};
  Value value{.kind = ValueKind::kFloat, .real = number};
  std::from_chars(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr, value.real);
  return value;
}
Value integer_value(int64_t number) { return {ValueKind::kInt, number}; }
Value text_value(const std::string& text) { return {.kind = ValueKind::kString, .text = text}; }

Attribute attribute_of(const file::Attribute& it, const Mapped& weights) {
  const auto list = [&](const auto& items, const auto& convert) {
    Attribute all{it.name(), {ValueKind::kList}};
    std::transform(items.begin(), items.end(), std::back_inserter(all.value.items), convert);
    return all;
  };
  switch (it.type()) {
    case kReal:
      return {it.name(), real_value(it.real())};
    case kInteger:
      return {it.name(), integer_value(it.integer())};
    case kText:
      return {it.name(), text_value(it.text())};
    case kTensor:
      return {it.name(), {}, value_of(it.tensor(), weights)};
    case kReals:
      return list(it.reals(), real_value);
    case kIntegers:
      return list(it.integers(), integer_value);
    case kTexts:
      return list(it.texts(), text_value);
    default:
      return {it.name(), {.kind = ValueKind::kOpaque, .text = it.type() == kGraph ? "graph" : "attribute"}};
  }
}

// Names are unique through all the graphs of a model.
void add_reads_of_subgraphs(const file::Node& node, const std::set<std::string>& outer, Names& reads) {
  const auto add = [&](const std::string& name) {
    if (outer.contains(name) && std::ranges::count(reads, name) == 0) reads.push_back(name);
  };
  for (const file::Attribute& attribute : node.attributes()) {
    for (const file::Node& inner : attribute.graph().nodes()) {
      std::for_each(inner.inputs().begin(), inner.inputs().end(), add);
      add_reads_of_subgraphs(inner, outer, reads);
    }
    for (const file::Port& output : attribute.graph().outputs()) add(output.name());
  }
}

// Without a seed of its own, a twin's dropout would take the host's next draws. True if there was one.
bool seed_dropout(file::Graph& graph) {
  bool has_seeded = false;
  for (file::Node& node : *graph.mutable_nodes()) {
    bool needs_seed = node.op() == "Dropout" && node.inputs_size() == 3;
    for (file::Attribute& attribute : *node.mutable_attributes()) {
      needs_seed &= attribute.name() != "seed";
      if (attribute.has_graph()) has_seeded |= seed_dropout(*attribute.mutable_graph());
    }
    if (!needs_seed) continue;
    file::Attribute& seed = *node.add_attributes();
    seed.set_name("seed");
    seed.set_type(kInteger);
    seed.set_integer(static_cast<int32_t>(std::hash<std::string>()(node.outputs(0))));
    has_seeded = true;
  }
  return has_seeded;
}

}  // namespace

SavedGraph::SavedGraph(const fs::path& path) {
  file::Model model = parse(path);
  const file::Graph& graph = model.graph();
  const Mapped weights = map_file(path.parent_path() / kWeightsFile);
  std::tie(weights_, mapping_) = std::pair(weights.bytes, weights.owner);
  std::map<std::string, int64_t> opsets;
  const auto domain_of = [](const auto& it) {
    return it.domain().empty() || it.domain() == "ai.onnx" ? "onnx" : it.domain();
  };
  for (const auto& opset : model.opsets()) opsets[domain_of(opset)] = opset.version();

  std::set<std::string> known;
  for (const file::Tensor& tensor : graph.initializers()) {
    initializers.push_back(value_of(tensor, weights));
    known.insert(tensor.name());
  }
  for (const file::Port& input : graph.inputs()) {
    known.insert(input.name());
    for (const auto& dimension : input.type().tensor().shape().dimensions())
      input_shapes[input.name()].push_back(dimension.has_size() ? dimension.size() : -1);
  }
  for (const file::Port& output : graph.outputs()) returned.insert(output.name());
  for (const file::Node& it : graph.nodes()) {
    places_.push_back(static_cast<int>(nodes.size()));
    Node& node = nodes.emplace_back(Node{it.name(),
                                         domain_of(it),
                                         it.op(),
                                         opsets[domain_of(it)],
                                         {it.inputs().begin(), it.inputs().end()},
                                         {it.outputs().begin(), it.outputs().end()}});
    if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
    for (const file::Attribute& attribute : it.attributes())
      node.attributes.push_back(attribute_of(attribute, weights));
    std::ranges::sort(node.attributes, {}, &Attribute::name);
    add_reads_of_subgraphs(it, known, node.inputs);
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  draws = seed_dropout(*model.mutable_graph());
}

bool SavedGraph::has_private_layout() const {
  const auto is_channels_last = [](const Attribute& it) {
    return it.name == "channels_last" && it.value.integer != 0;
  };
  return std::ranges::any_of(nodes, [&](const Node& node) {
    return node.domain.ends_with("nchwc") || node.domain.ends_with("nhwc") || node.op.starts_with("Nhwc") ||
           std::ranges::any_of(node.attributes, is_channels_last);
  });
}

bool SavedGraph::cut_at(const std::string& name) {
  std::set<std::string> lost;
  std::vector<Node> kept;
  std::vector<int> places;
  for (size_t index = 0; index < nodes.size(); ++index) {
    Node& node = nodes[index];
    const auto is_lost = [&](const std::string& input) { return !input.empty() && lost.contains(input); };
    if (node.name == name || std::ranges::any_of(node.inputs, is_lost)) {
      lost.insert(node.outputs.begin(), node.outputs.end());
    } else {
      kept.push_back(std::move(node));
      places.push_back(places_[index]);
    }
  }
  nodes = std::move(kept);
  places_ = std::move(places);
  return !lost.empty();
}

Names SavedGraph::results() const {
  Names names;
  for (const Node& node : nodes)
    std::ranges::copy_if(node.outputs, std::back_inserter(names), std::not_fn(&std::string::empty));
  return names;
}

void SavedGraph::drop_pages() const {
  if (mapping_) ::madvise(mapping_.get(), weights_.size(), MADV_DONTNEED);
}

void SavedGraph::tap(const fs::path& path) const {
  file::Model model = parse(path);
  file::Graph& graph = *model.mutable_graph();
  seed_dropout(graph);
  const auto all = std::move(*graph.mutable_nodes());
  graph.clear_nodes();
  for (const int place : places_) *graph.add_nodes() = all[place];
  graph.clear_outputs();
  for (const std::string& name : results()) graph.add_outputs()->set_name(name);
  const std::string bytes = model.SerializeAsString();
  fs::remove(path);
  File::create(path).append(std::as_bytes(std::span(bytes)));
}

}  // namespace layerdiff::onnx
