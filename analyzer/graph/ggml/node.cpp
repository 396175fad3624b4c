#include "analyzer/graph/ggml/node.h"

#include <bit>

#include "analyzer/graph/operators.h"

namespace layerdiff::ggml {

Node::Node(Rewriting& all, Caches& all_caches, const Operator& recorded)
    : Steps(all, recorded.scope),
      rewriting(all),
      caches(all_caches),
      op(recorded),
      schema(all.recorded.schemas[op.schema]),
      parts{&recorded} {
  while (input_count_ < op.arguments.size() &&
         schema.arguments[input_count_].name == std::to_string(input_count_))
    ++input_count_;
  begin();
}

std::string_view Node::type() const {
  return std::string_view(schema.name).substr(std::min(kNamespace.size(), schema.name.size()));
}

const Tensor& Node::recorded(size_t input) const {
  require(has(input) && is_tensor(op.arguments[input]) && rank_of(op.arguments[input]) == kRank &&
          op.arguments[input].tensor.geometry.numel() > 0);
  return op.arguments[input].tensor;
}

Format Node::format(size_t input) const {
  const auto known = rewriting.formats.find(recorded(input).snapshot);
  return known != rewriting.formats.end() ? known->second : Format::of(recorded(input).geometry.dtype);
}

bool Node::is_weight(size_t input) const {
  const auto leaf = rewriting.leaves.find(recorded(input).snapshot);
  return leaf != rewriting.leaves.end() && leaf->second.role == Role::kWeight;
}

bool Node::is_cache(size_t input) const {
  const auto leaf = rewriting.leaves.find(recorded(input).snapshot);
  return leaf != rewriting.leaves.end() && leaf->second.role == Role::kState;
}

bool Node::is_given(size_t input) const {
  const auto leaf = rewriting.leaves.find(recorded(input).snapshot);
  return leaf != rewriting.leaves.end() && leaf->second.role == Role::kInput;
}

std::vector<double> Node::numbers(size_t input) const {
  const auto values = rewriting.wide_values(recorded(input));
  if (!values) throw Unsupported();
  const Array all = to_doubles(*values);
  return {doubles(all).begin(), doubles(all).end()};
}

Value Node::whole(size_t input) {
  if (!is_cache(input)) return rewriting.open(recorded(input));
  Value read = caches.read(*this, recorded(input));
  keeps_in(format(input));
  begin();
  return read;
}

int64_t Node::integer(size_t parameter) const {
  const Value* words = find_argument(schema, op, "parameters");
  return words != nullptr && parameter < words->items.size()
             ? static_cast<int32_t>(words->items[parameter].integer)
             : 0;
}

double Node::real(size_t parameter) const {
  return as_typed(std::bit_cast<float>(static_cast<int32_t>(integer(parameter))));
}

const Tensor& Node::result() const {
  const std::vector<Value>& results = parts.back()->results;
  require(results.size() == 1 && is_tensor(results[0]) && rank_of(results[0]) == kRank &&
          results[0].tensor.geometry.is_contiguous() && results[0].tensor.geometry.offset == 0);
  return results[0].tensor;
}

Geometry Node::out() const {
  return Geometry::contiguous(is_inexact(result().geometry.dtype) ? DType::kFloat32 : DType::kInt64,
                              shape_of(trimmed_to(tensor_value(result()), 3)));
}

std::optional<Node> Node::next(std::string_view wanted, size_t input) const {
  const Tensor& own = result();
  const auto readers = rewriting.readers.find(own.snapshot);
  const Operator& last = *parts.back();
  if (readers == rewriting.readers.end() || readers->second.size() != 1 ||
      rewriting.returned.contains(own.snapshot) || place_in(rewriting.recorded.schemas[last.schema], last))
    return std::nullopt;
  Node reader(rewriting, caches, *readers->second[0]);
  if (reader.type() != wanted || !reader.has(input) || &reader.op <= &last) return std::nullopt;
  const Tensor& read = reader.op.arguments[input].tensor;
  return read.snapshot == own.snapshot && read.geometry.is_contiguous() &&
                 read.geometry.numel() == own.geometry.numel()
             ? std::optional(std::move(reader))
             : std::nullopt;
}

void Node::rounds(const Value& operand, const Format& to) {
  if (to.rounds()) kernel.rounded.emplace_back(operand.tensor, to);
}

void Node::keeps_in(const Format& type, double roundings) {
  if (!type.rounds()) return;
  kernel.kept_in.push_back(type);
  kernel.slack += roundings * type.coarseness();
}

}  // namespace layerdiff::ggml
