// One recorded node, as the table reads it, and the ATen steps that the table makes of it. Whatever does not
// fit throws Unsupported.
#pragma once

#include "analyzer/graph/onnx/rewriting.h"

namespace layerdiff::onnx {

class Node : public Steps {
 public:
  Node(Rewriting& all, const Operator& recorded);

  Rewriting& rewriting;
  const Operator& op;
  const Schema& schema;
  const int64_t opset;

  std::string_view type() const { return std::string_view(schema.name).substr(schema.name.rfind(':') + 1); }

  // Whether its float32 stands in for the model's float16.
  bool computes_halves();

  // Inputs. What a meaning never asks for, be it an input or an attribute, makes it invalid.
  size_t input_count() const { return input_count_; }
  bool has(size_t input) const;
  const Tensor& recorded(size_t input);
  Value in(size_t input);
  // None if it is left out.
  Value optional(size_t input) { return has(input) ? in(input) : Value(); }
  // Whether its values owe nothing to those of the model's inputs.
  bool is_known(size_t input) const;
  Array values(size_t input);
  std::vector<double> numbers(size_t input);
  Shape integers(size_t input);
  // As it was typed.
  Value number(size_t input);
  // The node that computed it.
  std::optional<Node> producer(size_t input, std::string_view type = {}) const;
  // From now on the node has these in place of its own, and computes real numbers.
  void replace_inputs(std::vector<Value> inputs);

  // Attributes.
  const Value* attribute(std::string_view name);
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = std::nullopt);
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, double otherwise);
  std::string text(std::string_view name, const char* otherwise);
  Shape integers(std::string_view name, Shape otherwise);
  // What was an attribute, until an opset made it an input.
  Shape listed(std::string_view name, size_t input, Shape otherwise = {});
  void ignore(std::initializer_list<std::string_view> attributes);
  bool has_read_all() const;

  // Outputs. The first is what a meaning returns.
  bool wants(size_t output) const { return output < op.results.size() && is_tensor(op.results[output]); }
  Geometry out(size_t output = 0) const;
  void returns(size_t output, Value value) { results[output] = std::move(value); }
  std::map<size_t, Value> results;
  std::optional<Scaling>
      result_scaling;  // if the first holds levels, and the meaning gives what they stand for

  // Steps whose result is like the node's first, or has its dtype.
  using Steps::call;
  Value call(std::string_view spelling, Arguments arguments, const Shape& shape);
  Value call(std::string_view spelling, Arguments arguments) {
    return call(spelling, std::move(arguments), out());
  }

 private:
  size_t input_count_ = 0;
  std::vector<bool> is_read_;
  std::optional<std::vector<Value>> replaced_;
};

// Turns levels that are opened as real numbers back into integers.
Tensor open_as_recorded(Rewriting& rewriting, const Tensor& tensor, const Scope& scope);

}  // namespace layerdiff::onnx
