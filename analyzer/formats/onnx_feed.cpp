#include "analyzer/formats/onnx_feed.h"

#include <cstring>

#include "common/onnx_runtime.h"

namespace layerdiff {
namespace {

// transformers makes these itself when a call leaves them out, and an export of it asks for them.
constexpr std::string_view kMask = "attention_mask", kSegments = "token_type_ids",
                           kPositions = "position_ids";

// As in present.0.key, which the next call takes as past_key_values.0.key.
constexpr std::string_view kNewCache = "present";

bool is_about_tokens(std::string_view name) {
  return name == kMask || name == kSegments || name == kPositions;
}
bool is_cache(const OnnxPort& port) { return port.name.starts_with("past") && port.shape.size() > 2; }

bool has_shape(const OnnxPort& port, const Shape& shape) {
  return std::ranges::equal(port.shape, shape,
                            [](int64_t own, int64_t size) { return own < 0 || own == size; });
}

// What a call reads that an object holds for it, such as a cache. In the order in which it is first read.
std::vector<NamedNode> state_of(const Program& reference, const Run& run) {
  std::set<SnapshotId> seen;
  for (const NamedNode& input : run.inputs) seen.insert(reference.snapshot_id(input.node));
  std::vector<NamedNode> state;
  for (const StepId id : run.steps) {
    for (const Operand& operand : reference.steps[id].operands) {
      const auto writes = reference.writes(operand.node);
      const bool is_earlier = writes.empty() || writes.back().step < run.steps.front();
      if (is_earlier && !operand.is_weight && reference.parameter(operand.node) == nullptr &&
          reference.is_float(operand.node) && reference.shape(operand.node).size() > 1 &&
          seen.insert(reference.snapshot_id(operand.node)).second)
        state.push_back({"", operand.node});
    }
  }
  return state;
}

Array in_dtype(const Array& array, DType dtype, const std::string& name) {
  if (array.dtype == dtype) return array;
  const Array numbers = to_doubles(array);
  if (auto converted = dtype == DType::kBool ? as_flags(array) : narrowed(numbers, dtype)) return *converted;
  const Array whole = make_array(dtype, array.shape);
  const size_t size = info(dtype).size;
  for (size_t at = 0; at < doubles(numbers).size(); ++at) {
    const double wanted = doubles(numbers)[at];
    const auto number = static_cast<int64_t>(std::abs(wanted) < 0x1p62 ? wanted : 0);
    double held = NAN;
    if (!is_inexact(dtype) && dtype != DType::kBool && !is_complex(array.dtype)) {
      std::memcpy(whole.data.get() + at * size, &number, size);
      read_doubles(dtype, whole.data.get() + at * size, 1, &held);
    }
    if (held != wanted)
      throw Error("the model takes " + name + " as " + std::string(info(dtype).name) +
                  ", which cannot hold the reference's values");
  }
  return whole;
}

}  // namespace

OnnxFeed feed_for(const Program& reference, const Run& run, const std::vector<OnnxPort>& ports) {
  OnnxFeed feed{std::vector<NodeId>(ports.size(), kNone)};
  feed.run = &run;
  std::vector<NamedNode> left = run.inputs;
  const auto take = [&](const std::function<bool(const OnnxPort&, const NamedNode&)>& fits) {
    for (size_t index = 0; index < ports.size(); ++index) {
      const auto found = std::ranges::find_if(left, std::bind_front(fits, ports[index]));
      if (feed.sources[index] != kNone || found == left.end()) continue;
      feed.sources[index] = found->node;
      feed.fit +=
          int{found->name == ports[index].name} + int{has_shape(ports[index], reference.shape(found->node))};
      left.erase(found);
    }
  };
  const auto is_alike = [&](const OnnxPort& port, const NamedNode& given) {
    const auto dtype = ort::dtype_of(port.element_type);
    return dtype && is_inexact(*dtype) == reference.is_float(given.node) &&
           !(is_about_tokens(port.name) && is_about_tokens(given.name));
  };
  take([](const OnnxPort& port, const NamedNode& given) {
    return port.element_type != 0 && port.name == given.name;
  });
  const auto is_of_shape = [&](const OnnxPort& port, const NamedNode& given) {
    return is_alike(port, given) && has_shape(port, reference.shape(given.node));
  };
  take(is_of_shape);
  take([&](const OnnxPort& port, const NamedNode& given) {
    return is_alike(port, given) &&
           (port.shape.empty() || port.shape.size() == reference.shape(given.node).size());
  });
  left = state_of(reference, run);
  take(is_of_shape);
  const bool has_tokens = std::ranges::any_of(feed.sources, [&](NodeId node) {
    return node != kNone && !reference.is_float(node) && reference.shape(node).size() == 2;
  });
  for (size_t index = 0; index < ports.size(); ++index) {
    const OnnxPort& port = ports[index];
    if (feed.sources[index] == kNone &&
        !(has_tokens && port.element_type != 0 && (is_about_tokens(port.name) || is_cache(port))))
      feed.missing.push_back(port.name);
  }
  return feed;
}

Names carried_outputs(const OnnxFeed& feed, const Run& earlier, const Program& reference,
                      const std::vector<OnnxPort>& ports, const Names& outputs) {
  Names carried(ports.size());
  for (size_t index = 0; index < ports.size(); ++index) {
    if (feed.sources[index] == kNone || !is_cache(ports[index])) continue;
    const auto writes = reference.writes(feed.sources[index]);
    if (writes.empty() || std::ranges::find(earlier.steps, writes.back().step) == earlier.steps.end())
      continue;
    for (const std::string& output : outputs) {
      if (output.starts_with(kNewCache) && ports[index].name.ends_with(output.substr(kNewCache.size())))
        carried[index] = output;
    }
  }
  return carried;
}

std::vector<Array> values_of(const OnnxFeed& feed, const Program& reference,
                             const std::vector<OnnxPort>& ports) {
  std::vector<Array> values(ports.size());
  Shape tokens;
  int64_t cached = 0;
  for (size_t index = 0; index < ports.size(); ++index) {
    const NodeId node = feed.sources[index];
    if (node == kNone) continue;
    if (!reference.has_values(node))
      throw Error("the reference's trace lacks the values of its input " + ports[index].name);
    const Shape& shape = (values[index] = reference.values(node)).shape;
    if (tokens.empty() && !reference.is_float(node) && shape.size() == 2) tokens = shape;
    if (cached == 0 && is_cache(ports[index]) && shape.size() > 2) cached = shape.end()[-2];
  }
  for (size_t index = 0; index < ports.size(); ++index) {
    const OnnxPort& port = ports[index];
    if (feed.sources[index] == kNone) {
      Shape shape =
          is_cache(port) ? port.shape : Shape{tokens[0], tokens[1] + (port.name == kMask ? cached : 0)};
      if (shape[0] < 0) shape[0] = tokens[0];
      std::ranges::replace(shape, -1, 0);
      values[index] = make_zeros(DType::kFloat64, shape);
      for (int64_t at = 0; double& number : doubles(values[index]))
        number = port.name == kPositions ? static_cast<double>(cached + at++ % tokens[1])
                 : port.name == kMask    ? 1
                                         : 0;
    }
    const auto dtype = ort::dtype_of(port.element_type);
    if (!dtype) throw Error("the model's input " + port.name + " has a type that no trace holds");
    values[index] = in_dtype(values[index], *dtype, port.name);
  }
  return values;
}

}  // namespace layerdiff
