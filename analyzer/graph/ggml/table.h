#pragma once

#include "analyzer/graph/ggml/node.h"

namespace layerdiff::ggml {

// Returns the node's result, in any shape that has its elements in order.
using Meaning = Value(Node&);

struct Row {
  std::string_view names;  // with a space between them
  Meaning* meaning;
  size_t most_inputs = 1;
};

std::span<const Row> table();
// Null if the table has none.
const Row* row_for(std::string_view type);

// layers.cpp
Meaning product, convolution, norm, rms_norm, l2_norm, group_norm, looked_up, pool;
// activations.cpp
Meaning activation, gated;
// attention.cpp
Meaning flash_attention, softmax, causal_fill;
Meaning rotary;  // rotary.cpp

// For a product that gives scores, which a softmax and another product follow.
std::optional<Value> attention_from(Node& scores);
// Whether only attention reads the node's result, as its mask.
bool makes_mask(const Node& node);
// A product broadcasts a head to its neighbours.
Value with_heads_repeated(Node& node, Value value, const Shape& like);

}  // namespace layerdiff::ggml
