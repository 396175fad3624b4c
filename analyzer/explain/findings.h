#pragma once

#include "analyzer/explain/grouping.h"
#include "analyzer/judge/assessment.h"

namespace layerdiff {

// Explains each source of error.
class FindingCollector {
 public:
  explicit FindingCollector(const Pair& pair) : pair_(pair) {}

  // `is_repeat` marks the candidate's later calls on an input that it has had before.
  void add(const Assessment& assessment, bool is_repeat);
  Findings finish(const std::set<Cause>& allowed) const {
    return group_findings(pair_, occurrences_, allowed);
  }

 private:
  void add(const Trial& trial, Explanation explanation, bool is_warning);
  void add_difference(const Assessment& assessment, size_t index);
  void add_fork(const Assessment& assessment, size_t index);
  void add_raw_reads(const Alignment& alignment);

  const Pair& pair_;
  std::vector<Occurrence> occurrences_;
  bool is_repeat_ = false;
  // For each module whose result differs, the occurrence and its run pair.
  std::map<ModuleId, std::pair<size_t, size_t>> first_in_generation_;
};

}  // namespace layerdiff
