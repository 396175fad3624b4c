#pragma once

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {

Place place_of(const Program& reference, ModuleId module, int64_t run);

// Who is to blame for a link that differs.
struct Blame {
  Place place;
  ModuleId module = 0;
  StepId reference_step = kNone;
  StepId candidate_step = kNone;
  SiteId reference_site = 0;
  SiteId candidate_site = 0;
  std::vector<ModuleId> span;  // the other modules that the fault may be in
};

Blame blame(const Trial& trial, const Explanation& explanation);

struct Occurrence {
  Blame blame;
  Explanation explanation;
  std::vector<StepId> reference_steps, candidate_steps;
  std::pair<int64_t, int64_t> order;  // the run, and the place in it
  bool is_warning = false;
  std::optional<Witness> witness;
  bool is_harmless = false;
};

// Warnings of results that a C++ or Rust program may read in the order of their storage.
std::vector<Occurrence> raw_reads(const Assessment& assessment);

// For a candidate of that runtime.
void name_onnx_node(const Pair& pair, const Occurrence& first, Finding& finding);
void name_ggml_node(const Pair& pair, const Occurrence& first, Finding& finding);

// Whether they are the same mistake, in whatever layers.
bool are_alike(const Explanation& a, const Explanation& b);

// Makes one finding of one mistake, however many layers and runs it shows in. An allowed cause is a warning.
Findings group_findings(const Pair& pair, const std::vector<Occurrence>& occurrences,
                        const std::set<Cause>& allowed);

// Where the finding first shows.
Difference difference_of(const std::deque<Assessment>& assessments, const Finding& finding);

// Explains each source of error. A second assessment is of the candidate's runs that repeat an input.
Findings find_mistakes(const std::deque<Assessment>& assessments, const std::set<Cause>& allowed);

}  // namespace layerdiff
