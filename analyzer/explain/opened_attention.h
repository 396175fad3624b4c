// Attention in its steps, whether a program runs it as one operator or writes it out.
#pragma once

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {

// Arrays are float64, with one matrix for each head of each sample.
struct Attention {
  StepId step = kNone;  // the fused operator, or the softmax
  NodeId result = kNone;
  Array scores;  // [heads, queries, keys]: what the softmax reads
  // These are missing where the program's products have another form.
  std::optional<Array> queries, keys, values;  // [heads, positions, channels]
  double scale = 1;
  Array bias;  // like the scores: masks, and whatever else is added

  bool is_whole() const { return queries && keys && values; }
  int64_t heads() const { return scores.shape[0]; }
  int64_t query_count() const { return scores.shape[1]; }
  int64_t key_count() const { return scores.shape[2]; }
};

// The first attention in one side's region, in the call under trial and as its replay has it.
std::optional<Attention> open_attention(Trial& trial, bool of_reference);

// The queries times the keys, unscaled.
Array raw_scores(const Array& queries, const Array& keys);
// The result of a whole attention, from its parts.
Array attend(const Attention& attention);

inline bool is_masked(double score) { return score < kMaskedBelow; }

}  // namespace layerdiff
