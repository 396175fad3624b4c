// The values that must agree for a match. Alignment finds their counterparts, and can remove none.
#pragma once

#include "analyzer/graph/dataflow.h"

namespace layerdiff {

struct Obligation {
  enum Kind : uint8_t {
    kReturned,
    kResult,  // of post-processing
  };
  Kind kind = kReturned;
  size_t run_pair = 0;
  NamedNode wanted;
  std::optional<size_t> link;    // empty if it has no counterpart
  bool is_waived = false;        // it has none, and needs none
  bool is_out_of_order = false;  // the candidate returns it in another place
};

// How well a value of the reference and one of the candidate fit, both by their index. 0 if not at all.
using Fit = std::function<int(size_t wanted, size_t offered)>;

struct Counterpart {
  std::optional<size_t> offered;
  bool is_certain = false;  // by key or position, or by convincing evidence
  bool is_out_of_order = false;
};

// For each value that the reference returns, the candidate's: by key, by position, or in order as they fit.
std::vector<Counterpart> pair_returned(const std::vector<NamedNode>& wanted,
                                       const std::vector<NamedNode>& offered, const Fit& fit);

// Which of a run's outputs the candidate need not return, given those that it does.
std::vector<bool> waivable_outputs(const Program& program, const Run& run,
                                   const std::vector<bool>& is_paired);

// Those that no other output of the run is computed from, and that are more than the counters of a cache.
std::vector<bool> outputs_at_end(const Program& program, const Run& run);

// Whether a value lies in a container of its own, as those of a cache do.
inline bool is_nested(std::string_view path) { return path.find('.') != std::string_view::npos; }

// The steps outside any run that compute on a run's results, by the latest run that they follow from.
std::map<int64_t, std::vector<StepId>> post_processing_of(const Program& program);

}  // namespace layerdiff
