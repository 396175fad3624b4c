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

}  // namespace layerdiff
