#include "analyzer/contract/obligations.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

namespace layerdiff {
namespace {

bool has_key(std::string_view path) {
  return path.find_first_not_of("0123456789.") != std::string_view::npos;
}

// The pairs that fit best and keep both orders.
void pair_in_order(const std::vector<size_t>& wanted, std::vector<size_t> offered, const Fit& fit,
                   std::vector<Counterpart>& counterparts) {
  if (wanted.size() * offered.size() > kMaxFits) return;
  std::vector fits(wanted.size(), std::vector<int>(offered.size()));
  std::vector best(wanted.size() + 1, std::vector<int>(offered.size() + 1));
  for (size_t i = wanted.size(); i-- > 0;) {
    for (size_t j = offered.size(); j-- > 0;) {
      fits[i][j] = fit(wanted[i], offered[j]);
      best[i][j] = std::max({fits[i][j] + best[i + 1][j + 1], best[i + 1][j], best[i][j + 1]});
    }
  }
  std::vector<bool> is_taken(offered.size());
  for (size_t i = 0, j = 0; i < wanted.size() && j < offered.size();) {
    if (fits[i][j] > 0 && best[i][j] == fits[i][j] + best[i + 1][j + 1]) {
      counterparts[wanted[i]] = {offered[j], fits[i][j] >= kConvincing};
      is_taken[j++] = true;
      ++i;
    } else {
      ++(best[i][j] == best[i + 1][j] ? i : j);
    }
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    for (size_t j = 0; j < offered.size() && !counterparts[wanted[i]].offered; ++j)
      counterparts[wanted[i]].is_out_of_order |= !is_taken[j] && fits[i][j] >= kSameValues;
  }
}

// What the paired outputs were computed from, within the run.
std::unordered_set<SnapshotId> ancestors_of(const Program& program, const Run& run,
                                            std::vector<NodeId> pending) {
  std::unordered_set<SnapshotId> found;
  while (!pending.empty()) {
    const NodeId node = pending.back();
    pending.pop_back();
    if (!found.insert(program.snapshot_id(node)).second) continue;
    program.for_each_write(node, [&](Program::Write write) {
      if (!std::ranges::binary_search(run.steps, write.step)) return false;
      const Step& step = program.steps[write.step];
      std::ranges::transform(step.operands, std::back_inserter(pending), &Operand::node);
      // An LSTM's last state is made on the way to its output.
      for (const NodeId output : step.has_weights() ? step.outputs : std::vector<NodeId>()) {
        if (output != write.output) found.insert(program.snapshot_id(output));
      }
      return true;
    });
  }
  return found;
}

bool in_same_item(std::string_view a, std::string_view b) {
  return is_nested(a) && b.starts_with(a.substr(0, a.find('.') + 1));
}

}  // namespace

std::vector<Counterpart> pair_returned(const std::vector<NamedNode>& wanted,
                                       const std::vector<NamedNode>& offered, const Fit& fit) {
  std::vector<Counterpart> counterparts(wanted.size());
  std::map<std::string_view, size_t> by_key;
  for (size_t j = 0; j < offered.size(); ++j) by_key.emplace(offered[j].name, j);
  std::vector<size_t> lone, free(offered.size());
  std::iota(free.begin(), free.end(), 0);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto same = has_key(wanted[i].name) ? by_key.find(wanted[i].name) : by_key.end();
    if (same == by_key.end()) {
      lone.push_back(i);
    } else {
      counterparts[i] = {same->second, true};
      std::erase(free, same->second);
    }
  }
  const auto is_positional = [&](size_t i) { return !has_key(wanted[i].name); };
  if (lone.size() == free.size() &&
      (lone.size() == wanted.size() || std::ranges::all_of(lone, is_positional))) {
    for (size_t i = 0; i < lone.size(); ++i) counterparts[lone[i]] = {free[i], true};
  } else {
    pair_in_order(lone, free, fit, counterparts);
  }
  return counterparts;
}

std::vector<bool> waivable_outputs(const Program& program, const Run& run,
                                   const std::vector<bool>& is_paired) {
  const std::vector<NamedNode>& outputs = run.outputs;
  const auto is_used = [&](NodeId node) { return program.used_results.contains(program.snapshot_id(node)); };
  std::vector<NodeId> paired;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_paired[i]) paired.push_back(outputs[i].node);
  }
  std::vector<bool> waivable(outputs.size());
  if (paired.size() == outputs.size() || paired.empty()) return waivable;
  const bool uses_paired = std::ranges::any_of(paired, is_used);
  const std::unordered_set<SnapshotId> ancestors = ancestors_of(program, run, paired);

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_paired[i]) continue;
    const NodeId node = outputs[i].node;
    const StepId origin = program.origin(node);
    const auto is_in_later_run = [&](StepId child) {
      const Run* later = program.run_of(child);
      return later != nullptr && later->number > run.number && later->module == run.module;
    };
    const bool is_state =
        origin != kNone && std::ranges::any_of(program.steps[origin].children, is_in_later_run);
    // As a decoder hands its encoder's result back, which is judged where that returned it.
    const Run* earlier = origin != kNone ? program.run_of(origin) : nullptr;
    const bool is_handed_back = earlier != nullptr && earlier->number < run.number &&
                                earlier->module != run.module &&
                                std::ranges::count(earlier->outputs, node, &NamedNode::node) > 0;
    // That the program can read a NumPy array or a number without an operator says nothing of its use.
    const bool is_unused = uses_paired && !is_used(node) && origin != kNone;
    waivable[i] = is_state || is_handed_back || is_unused || ancestors.contains(program.identity(node)) ||
                  ancestors.contains(program.snapshot_id(node));
  }
  // A cache's counters and flags are no more than its tensors say.
  const std::vector<bool> at_end = outputs_at_end(program, run);
  const auto is_in_cache = [&](size_t i) {
    return waivable[i] || (is_paired[i] && !at_end[i] && program.origin(outputs[i].node) != kNone);
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const StepId origin = program.origin(outputs[i].node);
    const bool is_computed = origin != kNone && program.steps[origin].follows_layer;
    for (size_t other = 0; other < outputs.size() && !waivable[i] && !is_computed; ++other)
      waivable[i] = !is_paired[i] && is_in_cache(other) && in_same_item(outputs[i].name, outputs[other].name);
  }
  return waivable;
}

std::vector<bool> outputs_at_end(const Program& program, const Run& run) {
  std::vector<bool> at_end(run.outputs.size());
  std::transform(run.outputs.begin(), run.outputs.end(), at_end.begin(), [&](const NamedNode& output) {
    const StepId origin = program.origin(output.node);
    const auto is_inside = [&](StepId id) { return std::ranges::binary_search(run.steps, id); };
    return origin != kNone && is_inside(origin) &&
           std::ranges::none_of(program.steps[origin].children, is_inside);
  });
  return at_end;
}

std::map<int64_t, std::vector<StepId>> post_processing_of(const Program& program) {
  std::map<int64_t, std::vector<StepId>> steps;
  std::vector<int64_t> latest_run(program.steps.size(), kNoRun);
  for (StepId id = 0; id < std::ssize(program.steps); ++id) {
    const Step& step = program.steps[id];
    latest_run[id] = step.run();
    if (step.run() != kNoRun) continue;
    for (const StepId parent : step.parents) latest_run[id] = std::max(latest_run[id], latest_run[parent]);
    if (latest_run[id] != kNoRun) steps[latest_run[id]].push_back(id);
  }
  return steps;
}

}  // namespace layerdiff
