#include "analyzer/graph/onnx/node.h"

#include <cstring>

#include "analyzer/tensor/metrics.h"

namespace layerdiff::onnx {
namespace {

// A weight as the model has it, which the runtime has widened.
Tensor as_halves(Node& node, size_t input) {
  Rewriting& rewriting = node.rewriting;
  const Tensor& recorded = node.recorded(input);
  const auto [known, is_new] =
      rewriting.derived.try_emplace({recorded, Scaling(), "halves"}, rewriting.open(recorded));
  const auto values = is_new ? rewriting.values(recorded) : std::nullopt;
  const auto halves = values ? narrowed(*values, DType::kFloat16) : std::nullopt;
  if (values && halves && deviation(*values, *halves) == 0) {
    known->second = rewriting.add_constant(*halves);
    rewriting.declare_weight(known->second, rewriting.names[recorded.snapshot], node.op.scope.module);
  }
  return known->second;
}

}  // namespace

Tensor open_as_recorded(Rewriting& rewriting, const Tensor& tensor, const Scope& scope) {
  Tensor opened = rewriting.open(tensor);
  if (!rewriting.scalings.contains(tensor)) return opened;
  const Tensor levels = rewriting.add_tensor(tensor.geometry.dtype, tensor.geometry.shape);
  rewriting.take_values(levels.snapshot, tensor);
  const bool is_one_grid = rewriting.scalings.at(tensor).axis < 0;
  Steps(rewriting, scope)
      .add(is_one_grid ? "int_repr" : "onnxruntime::levels", {{"self", tensor_value(opened)}},
           {tensor_value(levels)});
  return levels;
}

Node::Node(Rewriting& all, const Operator& recorded)
    : Steps(all, recorded.scope),
      rewriting(all),
      op(recorded),
      schema(all.recorded.schemas[op.schema]),
      opset(std::strtoll(schema.overload.c_str(), nullptr, 10)),
      is_read_(op.arguments.size()) {
  while (input_count_ < op.arguments.size() &&
         schema.arguments[input_count_].name == std::to_string(input_count_))
    ++input_count_;
}

bool Node::has(size_t input) const {
  if (replaced_) return input < replaced_->size() && is_tensor((*replaced_)[input]);
  return input < input_count_ && op.arguments[input].kind != ValueKind::kNone;
}

const Tensor& Node::recorded(size_t input) {
  require(input < input_count_ && is_tensor(op.arguments[input]));
  is_read_[input] = true;
  return op.arguments[input].tensor;
}

Value Node::in(size_t input) {
  require(has(input));
  if (replaced_) return (*replaced_)[input];
  const Tensor& tensor = recorded(input);
  const bool may_be_weight = rewriting.constants.contains(tensor.snapshot) &&
                             tensor.geometry.dtype == DType::kFloat32 &&
                             (input > 0 || type() == "Add" || type() == "Gather" || type() == "Mul");
  return tensor_value(may_be_weight && computes_halves() ? as_halves(*this, input)
                                                         : open_as_recorded(rewriting, tensor, op.scope));
}

bool Node::computes_halves() {
  if (!rewriting.widens_halves || !wants(0)) return false;
  if (type() == "Cast")
    return is_widening(rewriting.recorded.sites[op.scope.site]) && out().dtype == DType::kFloat32;
  // A table may have been widened in advance.
  if (type() == "Gather" && is_known(0) && out().dtype == DType::kFloat32)
    return as_halves(*this, 0).geometry.dtype == DType::kFloat16;
  return std::ranges::any_of(op.arguments, [&](const Value& it) {
    return is_tensor(it) && rewriting.halves.contains(it.tensor.snapshot);
  });
}

bool Node::is_known(size_t input) const {
  if (input >= input_count_ || !is_tensor(op.arguments[input])) return false;
  const SnapshotId snapshot = op.arguments[input].tensor.snapshot;
  return rewriting.constants.contains(snapshot) || rewriting.sizes.contains(snapshot);
}

Array Node::values(size_t input) {
  auto array = rewriting.values(recorded(input));
  if (!array || is_complex(array->dtype)) throw Unsupported();
  return *array;
}

std::vector<double> Node::numbers(size_t input) {
  const Array all = to_doubles(values(input));
  return {doubles(all).begin(), doubles(all).end()};
}

// A slice that runs to the end has the largest int64 as its bound.
Shape Node::integers(size_t input) {
  Shape all;
  for (const double value : numbers(input))
    all.push_back(static_cast<int64_t>(std::fmax(-0x1p62, std::fmin(value, 0x1p62))));
  return all;
}

Value Node::number(size_t input) {
  const Array array = values(input);
  require(numel(array) == 1);
  Value value{ValueKind::kFloat};
  value.real = doubles(to_doubles(array))[0];
  if (array.dtype == DType::kFloat32) value.real = as_typed(static_cast<float>(value.real));
  if (is_inexact(array.dtype)) return value;
  Value whole{array.dtype == DType::kBool ? ValueKind::kBool : ValueKind::kInt, integers(input)[0]};
  if (array.dtype == DType::kInt64) std::memcpy(&whole.integer, array.data.get(), sizeof whole.integer);
  return whole;
}

std::optional<Node> Node::producer(size_t input, std::string_view wanted) const {
  if (input >= input_count_ || !is_tensor(op.arguments[input])) return std::nullopt;
  const auto found = rewriting.producers.find(op.arguments[input].tensor.snapshot);
  if (found == rewriting.producers.end()) return std::nullopt;
  Node node(rewriting, *found->second);
  return wanted.empty() || node.type() == wanted ? std::optional(std::move(node)) : std::nullopt;
}

void Node::replace_inputs(std::vector<Value> inputs) { replaced_ = std::move(inputs); }

const Value* Node::attribute(std::string_view name) {
  const auto found = std::ranges::find(schema.arguments, name, &SchemaArgument::name);
  if (found == schema.arguments.end()) return nullptr;
  is_read_[found - schema.arguments.begin()] = true;
  return &op.arguments[found - schema.arguments.begin()];
}

int64_t Node::integer(std::string_view name, std::optional<int64_t> otherwise) {
  const Value* value = attribute(name);
  require(value != nullptr ? value->kind == ValueKind::kInt : otherwise.has_value());
  return value != nullptr ? value->integer : otherwise.value_or(0);
}

double Node::real(std::string_view name, double otherwise) {
  const Value* value = attribute(name);
  require(value == nullptr || value->kind == ValueKind::kFloat);
  return value != nullptr ? value->real : otherwise;
}

std::string Node::text(std::string_view name, const char* otherwise) {
  const Value* value = attribute(name);
  return value != nullptr ? value->text : otherwise;
}

Shape Node::integers(std::string_view name, Shape otherwise) {
  const Value* value = attribute(name);
  if (value == nullptr) return otherwise;
  Shape all;
  for (const Value& item : value->items) all.push_back(item.integer);
  return all;
}

Shape Node::listed(std::string_view name, size_t input, Shape otherwise) {
  const bool is_given = input < input_count_ && is_tensor(op.arguments[input]);
  return is_given ? integers(input) : integers(name, std::move(otherwise));
}

void Node::ignore(std::initializer_list<std::string_view> attributes) {
  for (const std::string_view name : attributes) attribute(name);
}

bool Node::has_read_all() const {
  for (size_t index = 0; index < is_read_.size(); ++index) {
    if (!is_read_[index] && op.arguments[index].kind != ValueKind::kNone) return false;
  }
  return true;
}

Geometry Node::out(size_t output) const {
  require(wants(output));
  const Geometry& recorded = op.results[output].tensor.geometry;
  return Geometry::contiguous(
      replaced_ && output == 0 && !is_inexact(recorded.dtype) ? DType::kFloat32 : recorded.dtype,
      recorded.shape);
}

Value Node::call(std::string_view spelling, Arguments arguments, const Shape& shape) {
  return call(spelling, std::move(arguments), Geometry{out().dtype, shape});
}

}  // namespace layerdiff::onnx
