// One recorded node, as the table reads it, and the ATen steps that the table makes of it. Whatever does not
// fit throws Unsupported.
#pragma once

#include "analyzer/graph/ggml/caches.h"

namespace layerdiff::ggml {

class Node : public Steps {
 public:
  Node(Rewriting& all, Caches& all_caches, const Operator& recorded);

  Rewriting& rewriting;
  Caches& caches;
  const Operator& op;
  const Schema& schema;
  Kernel kernel;
  std::vector<const Operator*> parts;  // itself, and the later nodes that it has absorbed

  std::string_view type() const;

  size_t input_count() const { return input_count_; }
  bool has(size_t input) const {
    return input < input_count_ && op.arguments[input].kind != ValueKind::kNone;
  }
  const Tensor& recorded(size_t input) const;
  Format format(size_t input) const;
  bool is_weight(size_t input) const;
  bool is_cache(size_t input) const;
  // Whether the host gave its values.
  bool is_given(size_t input) const;
  std::vector<double> numbers(size_t input) const;
  // With all four dimensions. A meaning asks for its inputs before it adds a step.
  Value whole(size_t input);
  // As PyTorch would shape it.
  Value in(size_t input) { return trimmed_to(whole(input), is_weight(input) ? 1 : 3); }

  // ggml gives its parameters no names.
  int64_t integer(size_t parameter) const;
  double real(size_t parameter) const;

  // Of the last part.
  const Tensor& result() const;
  Geometry out() const;
  // The node that alone reads that, whole and as this input.
  std::optional<Node> next(std::string_view wanted, size_t input = 0) const;
  void absorb(const Node& later) { parts.push_back(&later.op); }

  // The steps so far have made its inputs, and have values of their own.
  void begin() { kernel.first_event = rewriting.made.events.size(); }
  void rounds(const Value& operand, const Format& to);
  void keeps_in(const Format& type, double roundings = 0);

 private:
  size_t input_count_ = 0;
};

}  // namespace layerdiff::ggml
