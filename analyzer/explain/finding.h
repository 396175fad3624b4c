#pragma once

#include "analyzer/explain/difference.h"
#include "analyzer/explain/mistakes.h"

namespace layerdiff {

constexpr const char* kInputModule = "<input>";
constexpr const char* kOutputModule = "<output>";

enum class Phase : uint8_t { kForward, kLoss, kBackward, kUpdate };

// A place in the reference.
struct Place {
  std::string module;
  std::string type;
  int64_t run = 0;
  std::optional<std::string> model;  // where there are several
  std::optional<int64_t> rank;
  int64_t generation_step = -1;  // as in a RunPair
  std::optional<std::pair<int64_t, Phase>> training_step;
};

// What a hypothesis makes of a link that differs.
struct Explanation {
  Cause cause = Cause::kUnknown;
  mistake::Any what;
  std::optional<Proof> proof;
  // Where the cause narrows the fault down.
  StepId reference_step = kNone;
  StepId candidate_step = kNone;
  ModuleId module = 0;  // of the reference
  bool at_input = false;
  bool spreads = false;                      // by its nature it touches many layers
  bool is_in_views = false;                  // that are taken after the steps
  bool reorders = false;                     // all that its steps do to the values
  std::vector<StepId> span;                  // of the reference, where no one step can be named
  std::optional<mistake::NonFinite> sequel;  // that it leads to a step later
  std::optional<int64_t> repeating_run;      // of the candidate, if it shows on an input that came before
  std::optional<StepLists> steps;            // that it is about, if they are not just the link's regions
  std::optional<std::pair<ShownTensor, ShownTensor>> tensors;  // likewise, if they are not the link's
  std::optional<Side> state;  // that alone reads here what an earlier call has left
};

inline Explanation spreading(Explanation explanation) {
  explanation.spreads = true;
  return explanation;
}

// A link at which a finding shows, in one of its process's assessments.
struct Witness {
  size_t assessment = 0, link = 0;
  Place place;  // that is blamed there
};

// Of another runtime's graph, as that has optimised it. It is blank if the mistake is in no node.
struct GraphNode {
  std::string name, op;
  Names attributes;     // that the mistake is in, as are the next two
  Names tensors, keys;  // of a GGUF file
  bool is_ggml = false;
};

struct Finding {
  Place place;
  Explanation explanation;
  Names layers;  // all that this one mistake touches
  std::vector<int64_t> runs;
  Difference difference;
  std::string op;
  bool is_collective = false;  // that operator
  Names span;                  // the other modules that an unproved fault may be in
  std::string reference_source, candidate_source;
  Names reference_operators, candidate_operators;
  std::vector<Witness> witnesses;
  bool is_harmless = false;    // a difference that reaches no obligation
  std::optional<size_t> link;  // where it first shows, in its process's first alignment
  std::optional<GraphNode> node;
  std::string
      decided_at;  // where the reference takes a number out of a tensor, which tracing makes a constant
};

struct Findings {
  std::vector<Finding> findings, warnings;
};

}  // namespace layerdiff
