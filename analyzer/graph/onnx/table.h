#pragma once

#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {

struct Row {
  enum Traits : uint8_t {
    kPlain,
    kKeepsLevels,  // its result has elements of its first input, so it may as well be given what they stand
                   // for
    kMakesValues,  // it is a step of the model, though its inputs be only constants and sizes
    kGivesSizes,
  };

  std::string_view names;  // with a space between them, and with a domain unless that is ONNX's own
  int since;               // the first opset that has this meaning
  // An ATen spelling and its arguments. A bare one is the next input, and "a=b:1" the attribute b, or else 1.
  std::string_view call;
  Meaning* meaning = nullptr;  // in its place
  Traits traits = kPlain;

  Value open(Node& node) const;
};

std::span<const Row> table();
// Null if the table has none.
const Row* row_for(const Schema& schema);

// The attribute or input of a node that becomes this argument of its steps. Empty if there is none.
std::string attribute_for(std::string_view type, std::string_view argument);

}  // namespace layerdiff::onnx
