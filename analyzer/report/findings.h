#pragma once

#include "analyzer/measure/assessment.h"
#include "analyzer/report/blame.h"

namespace layerdiff {

// Explains each source of error, and makes one finding of one mistake.
class FindingCollector {
 public:
  explicit FindingCollector(const Pair& pair) : pair_(pair) {}

  // `is_repeat` marks the candidate's later calls on an input that it has had before.
  void add(const Assessment& assessment, bool is_repeat);
  void finish(const std::set<std::string>& allowed_causes, Report& report) const;

 private:
  struct Occurrence {
    Blame blame;
    Explanation explanation;
    std::vector<StepId> reference_steps, candidate_steps;
    std::pair<int64_t, NodeId> order;
    bool is_warning = false;
    std::optional<size_t> link;
  };
  using Group = std::vector<const Occurrence*>;

  void add(const Trial& trial, Explanation explanation, bool is_warning);
  void add_difference(const Assessment& assessment, size_t index);
  void add_fork(const Assessment& assessment, size_t index);
  void add_raw_reads(const Alignment& alignment);
  static std::set<ModuleId> modules_of(const Group& group);
  bool spares_no_block(const Group& group) const;
  bool is_one_mistake(const Group& group) const;
  Finding to_finding(const Group& group) const;

  const Pair& pair_;
  std::vector<Occurrence> occurrences_;
  bool is_repeat_ = false;
  // For each module whose result differs, the occurrence and its run pair.
  std::map<ModuleId, std::pair<size_t, size_t>> first_in_generation_;
};

}  // namespace layerdiff
