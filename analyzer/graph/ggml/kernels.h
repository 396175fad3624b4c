// What an opened trace of ggml says of its rounding. Its steps compute with none.
#pragma once

#include "analyzer/graph/ggml/format.h"
#include "recorder/reader.h"

namespace layerdiff::ggml {

// One node, or a few that are opened as one.
struct Kernel {
  size_t first_event = 0, end_event = 0;  // of its steps, all of whose inputs have recorded values
  Tensor result;
  std::vector<std::pair<Tensor, Format>> rounded;  // operands that it rounds before it computes
  std::vector<Format> kept_in;                     // by a cache, a table, or its own result
  double slack = 0;                                // the relative error of what else it rounds

  bool rounds() const { return !rounded.empty() || !kept_in.empty(); }
};

struct NarrowWeight {
  Tensor tensor;
  Format format;
};

struct Roundings {
  // Of any other trace it has nothing.
  explicit Roundings(const ProcessTrace& trace);

  std::vector<Kernel> kernels;
  std::vector<NarrowWeight> weights;

  bool has_any() const { return !weights.empty() || std::ranges::any_of(kernels, &Kernel::rounds); }
};

// The records from which that is read. A kernel's goes at its end.
using NamedValues = std::vector<std::pair<std::string, Value>>;
NamedValues arguments_of(const Kernel& kernel);
NamedValues arguments_of(const NarrowWeight& weight);

// Whether the step is GELU's approximation by tanh, or else its exact form. Empty for any other.
std::optional<bool> is_approximate_gelu(const Schema& schema, const Operator& op);
// Turns the one into the other.
void make_gelu_exact(Operator& op);

}  // namespace layerdiff::ggml
