// Where the settings of ggml's nodes stand, in the node and in a GGUF file.
#pragma once

#include <optional>

#include "analyzer/system/words.h"
#include "recorder/reader.h"

namespace layerdiff::ggml {

enum class Topic : uint8_t {
  kEpsilon,
  kRotaryBase,
  kRotaryScale,
  kRotaryPairs,
  kRotaryWidth,
  kAttentionScale,
  kWindow,
  kHeads,
  kFactor,
};

struct Whereabouts {
  std::string attribute;  // as ggml.h calls it
  Names keys;
};

// Empty if such a node has no say in it.
std::optional<Whereabouts> whereabouts_of(Topic topic, const Schema& node, const ProcessTrace& trace);

// A tensor that its program has not named gets a number.
inline bool is_made_up(const std::string& name) { return name.empty() || name.starts_with("leaf_"); }

// What llama.cpp calls the bias of the layer with this weight.
std::string bias_beside(const std::string& weight);

}  // namespace layerdiff::ggml
