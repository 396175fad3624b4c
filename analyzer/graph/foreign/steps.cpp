#include "analyzer/graph/foreign/steps.h"

#include <array>
#include <charconv>

namespace layerdiff::foreign {
namespace {

Shape broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (size_t dim = 1; dim <= b.size(); ++dim) {
    if (a.end()[-dim] == 1) a.end()[-dim] = b.end()[-dim];
  }
  return a;
}

}  // namespace

void Steps::add(std::string_view spelling, Arguments arguments, const std::vector<Value>& results) {
  const auto parts = split(spelling, '.');
  Schema schema{(spelling.find("::") == std::string_view::npos ? "aten::" : "") + std::string(parts[0]),
                parts.size() > 1 ? std::string(parts[1]) : ""};
  Operator op{.scope = scope_, .results = results};
  for (Given& given : arguments) {
    schema.arguments.push_back({given.name, true, false});
    op.arguments.push_back(std::move(given.value));
  }
  for (const Value& result : results) op.written.push_back(result.tensor);
  op.schema = builder_.schema_for(std::move(schema));
  builder_.made.events.emplace_back(std::move(op));
}

std::vector<Value> Steps::call_for(std::string_view spelling, Arguments arguments,
                                   const std::vector<Geometry>& shapes) {
  // ATen has hardly a kernel for the wider unsigned types.
  for (const Given& given : arguments) {
    const DType dtype = dtype_of(given.value);
    require(spelling == "to.dtype" ||
            (dtype != DType::kUInt16 && dtype != DType::kUInt32 && dtype != DType::kUInt64));
  }
  std::vector<Value> values;
  for (const Geometry& like : shapes) {
    require_bounded(like.shape);
    values.push_back(tensor_value(builder_.add_tensor(like.dtype, like.shape)));
  }
  add(spelling, std::move(arguments), values);
  return values;
}

Value Steps::call(std::string_view spelling, Arguments arguments, const Geometry& like) {
  return call_for(spelling, std::move(arguments), {like})[0];
}

Value Steps::alike(std::string_view spelling, Arguments arguments) {
  const Geometry like = arguments[0].value.tensor.geometry;
  return call(spelling, std::move(arguments), like);
}

Value Steps::binary(std::string_view name, const Value& self, const Given& other) {
  return call(std::string(name) + ".Tensor", {{"self", self}, {"other", other.value}},
              Geometry{dtype_of(self), broadcast(shape_of(self), shape_of(other.value))});
}

Value Steps::reshape(const Value& value, const Shape& shape) {
  if (const auto view = view_as(value, shape)) return *view;
  return call("reshape", {{"self", value}, {"shape", shape}}, Geometry{dtype_of(value), shape});
}

Value Steps::cast(const Value& value, DType dtype) {
  if (dtype_of(value) == dtype) return value;
  return call("to.dtype", {{"self", value}, {"dtype", dtype}}, Geometry{dtype, shape_of(value)});
}

Value Steps::join(const std::vector<Value>& parts, int64_t axis) {
  require(!parts.empty());
  int64_t size = 0;
  for (const Value& part : parts) size += size_of(part, axis);
  return call("cat", {{"tensors", parts}, {"dim", axis}},
              Geometry{dtype_of(parts[0]), with_size(shape_of(parts[0]), axis, size)});
}

Value Steps::constant(const std::vector<double>& numbers, Shape shape, DType dtype) {
  require_bounded(shape);
  require(std::ssize(numbers) == numel(shape));
  const Array array = make_array(dtype == DType::kInt64 ? dtype : DType::kFloat64, std::move(shape));
  if (dtype == DType::kInt64) {
    std::ranges::copy(numbers, reinterpret_cast<int64_t*>(array.data.get()));
  } else {
    std::ranges::copy(numbers, doubles(array).begin());
  }
  const auto stored = dtype == DType::kBool ? as_flags(array) : narrowed(array, dtype);
  if (!stored) throw Unsupported();
  return tensor_value(builder_.add_constant(*stored));
}

double as_typed(float number) {
  std::array<char, 32> digits{};
  double typed = number;
  std::from_chars(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr, typed);
  return typed;
}

}  // namespace layerdiff::foreign
