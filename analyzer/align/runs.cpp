#include "analyzer/align/runs.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace layerdiff {
namespace {

constexpr double kSameInput = 0.02;  // allows for bfloat16
constexpr size_t kLookahead = 4;
constexpr int kWarmUpSearchDepth = 8;

NodeId activation_of(const Step& step) {
  const auto found = std::ranges::find(step.operands, false, &Operand::is_weight);
  return found == step.operands.end() ? step.outputs[0] : found->node;
}

// The first layer that reads the run's input, or failing that its first layer or step.
StepId entry_of(const Program& program, const Run& run) {
  std::set<SnapshotId> inputs;
  for (const NamedNode& input : run.inputs) inputs.insert(program.snapshot_id(program.source(input.node)));
  std::set<StepId> fed;
  StepId best = kNone;
  int best_rank = 0;
  for (const StepId id : run.steps) {
    const Step& step = program.steps[id];
    if (step.kind->copies || step.operands.empty()) continue;
    const bool is_fed = std::ranges::any_of(step.operands, [&](const Operand& operand) {
      return inputs.contains(program.snapshot_id(program.source(operand.node))) ||
             fed.contains(program.origin(operand.node));
    });
    if (is_fed) fed.insert(id);
    // Ports often normalise elsewhere, so a mean or a scale is a poor landmark.
    const bool is_layer = step.has_weights() && !is_one_of(step.kind->family, {"add", "sub", "mul", "div"});
    const int rank = 1 + int{is_fed} + 2 * int{step.has_weights()} + 2 * int{is_layer};
    if (rank > best_rank) std::tie(best, best_rank) = std::pair(id, rank);
    if (is_fed && is_layer) break;
  }
  return best;
}

std::vector<StepId> counterparts_of(Pair& pair, WeightIndex& weights, const Step& entry) {
  const Program& candidate = pair.candidate;
  const auto same_family = [&](StepId id) {
    const std::string& family = candidate.steps[id].kind->family;
    return family == entry.kind->family ||
           (entry.kind->family == "embedding" && is_one_of(family, {"index", "index_select"}));
  };
  std::vector<StepId> found;
  const NodeId weight = main_weight(pair.reference, entry);
  if (weight == kNone) {
    std::ranges::copy_if(std::views::iota(0, static_cast<StepId>(candidate.steps.size())),
                         std::back_inserter(found), same_family);
    return found;
  }
  WeightIndex::Entries entries = weights.names_agree() ? weights.with_name(weight) : WeightIndex::Entries();
  // Several models may use one name.
  const WeightIndex::Entries& equal = weights.with_contents(weight);
  const auto is_equal = [&](const auto* named) { return std::ranges::find(equal, named) != equal.end(); };
  if (std::ranges::any_of(entries, is_equal)) std::erase_if(entries, std::not_fn(is_equal));
  if (entries.empty()) entries = equal;
  // A first layer that was folded, or never loaded, is still the first of its kind.
  for (const bool same_size : {true, false}) {
    for (const WeightIndex::Entry& other : weights.entries()) {
      if (entries.empty() && other.node == main_weight(candidate, candidate.steps[other.readers[0]]) &&
          same_family(other.readers[0]) &&
          (!same_size || candidate.numel(other.node) == pair.reference.numel(weight))) {
        entries = {&other};
      }
    }
  }
  for (const auto* other : entries) found.insert(found.end(), other->readers.begin(), other->readers.end());
  // A tied embedding is read by the last layer too.
  if (std::ranges::any_of(found, same_family)) std::erase_if(found, std::not_fn(same_family));
  std::ranges::sort(found);
  return found;
}

bool looks_like_warm_up(const Program& program, const Step& entry) {
  NodeId node = activation_of(entry);
  for (int depth = 0; depth < kWarmUpSearchDepth && program.origin(node) != kNone; ++depth) {
    const Step& step = program.steps[program.origin(node)];
    if (step.operands.empty()) return true;  // zeros, ones or noise
    node = step.operands[0].node;
  }
  const auto values = readable_values(program, node);
  if (!values || numel(*values) < 2) return false;
  const Array numbers = to_doubles(*values);
  return std::ranges::min(doubles(numbers)) == std::ranges::max(doubles(numbers));
}

// Whether the run reads anything that an earlier one computed, as a decoder reads its cache.
bool has_state(const Program& program, const Run& run) {
  return std::ranges::any_of(run.steps, [&](StepId id) {
    return std::ranges::any_of(program.steps[id].operands, [&](const Operand& operand) {
      return std::ranges::any_of(program.writes(operand.node), [&](const Program::Write& write) {
        const int64_t other = program.steps[write.step].scope().run;
        return other != kNoRun && other != run.number;
      });
    });
  });
}

// The runs that begin with one and the same layer, and the candidate's calls of that layer.
class ModelPairing {
 public:
  ModelPairing(Pair& pair, std::vector<RunPair> runs, std::vector<StepId> starts)
      : pair_(pair), runs_(std::move(runs)), starts_(std::move(starts)), taken_(starts_.size()) {}

  void solve(RunPairing& pairing) {
    std::vector<std::optional<size_t>> chosen(runs_.size());
    size_t next = 0;
    for (size_t run = 0; run < runs_.size(); ++run) {
      const auto start = chosen[run] = with_same_input(run, next);
      if (start) next = take(run, *start);
    }
    pair_the_rest(chosen);
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (const auto& start = chosen[run]) pairing.first.push_back(window(run, *start));
    }
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (const auto& start = chosen[run]) add_repeat(run, *start, pairing);
    }
  }

 private:
  const Step& entry(size_t run) const { return pair_.reference.steps[runs_[run].reference_entry]; }
  const Step& start(size_t index) const { return pair_.candidate.steps[starts_[index]]; }

  // How often a run calls its first layer: more than once in a loop over time steps.
  size_t uses(size_t run) {
    const auto [cached, is_new] = uses_.try_emplace(run);
    if (!is_new) return cached->second;
    const Program& program = pair_.reference;
    return cached->second = std::ranges::count_if(runs_[run].run->steps, [&](StepId id) {
             const Step& step = program.steps[id];
             return step.kind->family == entry(run).kind->family &&
                    main_weight(program, step) == main_weight(program, entry(run));
           });
  }

  bool same_input(size_t run, size_t index) {
    const NodeId wanted = activation_of(entry(run));
    return std::ranges::any_of(start(index).operands, [&](const Operand& offered) {
      if (offered.is_weight || pair_.dissimilarity(wanted, offered.node) > kSameInput) return false;
      return pair_.deviation(wanted, offered.node) <= kSameInput ||
             (squeezed(pair_.reference.geometry(wanted).shape) !=
                  squeezed(pair_.candidate.geometry(offered.node).shape) &&
              pair_.dissimilarity(wanted, offered.node) < 1e-6);
    });
  }

  // Of several calls with this input, the one whose successors go on agreeing for longest.
  std::optional<size_t> with_same_input(size_t run, size_t next) {
    std::optional<size_t> best;
    size_t best_length = 0;
    const size_t longest = std::min(kLookahead, runs_.size() - run);
    for (size_t tried = 0; tried < starts_.size() && best_length < longest; ++tried) {
      const size_t index = (next + tried) % starts_.size();
      // A decoder sees a token again in another context, so its steps stay in order.
      if (tried == 1 && next > 0 && has_state(pair_.reference, *runs_[run].run)) break;
      size_t length = 0;
      for (size_t at = index;
           length < longest && at < starts_.size() && !taken_[at] && same_input(run + length, at);) {
        at += uses(run + length++);
      }
      if (length > best_length) std::tie(best, best_length) = std::pair(index, length);
    }
    return best;
  }

  // Returns the index after the last one taken.
  size_t take(size_t run, size_t index) {
    const uint32_t thread = start(index).scope().thread;
    for (size_t left = uses(run); left > 0 && index < starts_.size(); ++index) {
      if (start(index).scope().thread != thread) continue;
      taken_[index] = true;
      --left;
    }
    return index;
  }

  // Runs whose input has no equal go by order, since that input may be the very mistake.
  void pair_the_rest(std::vector<std::optional<size_t>>& chosen) {
    const bool any_paired = std::ranges::any_of(chosen, [](const auto& start) { return start.has_value(); });
    std::vector<size_t> runs, free;
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (!chosen[run]) runs.push_back(run);
    }
    for (size_t index = 0; index < starts_.size(); ++index) {
      if (!taken_[index]) free.push_back(index);
    }
    if (runs.empty() || free.empty()) return;
    const auto drop_warm_ups = [&](std::vector<size_t>& items, const auto& is_warm_up) {
      std::vector<size_t> kept = items;
      std::erase_if(kept, is_warm_up);
      if (any_paired || !kept.empty()) items = std::move(kept);
    };
    drop_warm_ups(runs, [&](size_t run) { return looks_like_warm_up(pair_.reference, entry(run)); });
    drop_warm_ups(free, [&](size_t index) { return looks_like_warm_up(pair_.candidate, start(index)); });

    size_t needed = 0;
    for (const size_t run : runs) needed += uses(run);
    // Extra calls are most often warm-up, and come first.
    size_t next = !any_paired && free.size() > needed ? free[free.size() - needed] : 0;
    for (const size_t run : runs) {
      if (run > 0) next = std::max(next, chosen[run - 1].value_or(0));
      const auto index = std::ranges::find_if(free, [&](size_t at) { return at >= next && !taken_[at]; });
      if (index == free.end()) break;
      chosen[run] = *index;
      next = take(run, *index);
    }
  }

  void add_repeat(size_t run, size_t first, RunPairing& pairing) {
    const Run& reference = *runs_[run].run;
    for (size_t index = starts_.size(); index-- > first;) {
      if (taken_[index] || uses(run) != 1 || !same_input(run, index)) continue;
      const auto repeat = pair_.candidate.runs.find(start(index).scope().run);
      const auto original = pair_.candidate.runs.find(start(first).scope().run);
      if (repeat == pair_.candidate.runs.end() || original == pair_.candidate.runs.end() ||
          has_state(pair_.reference, reference) || has_state(pair_.candidate, repeat->second)) {
        return;
      }
      const auto same = [&](const NamedNode& a, const NamedNode& b) {
        const auto x = readable_values(pair_.candidate, a.node), y = readable_values(pair_.candidate, b.node);
        return x && y && deviation(*x, *y) == 0;
      };
      if (!std::ranges::equal(original->second.inputs, repeat->second.inputs, same)) continue;
      take(run, index);
      pairing.repeated.push_back(window(run, index));
      return;
    }
  }

  RunPair window(size_t run, size_t index) {
    RunPair run_pair = runs_[run];
    run_pair.candidate_entry = starts_[index];
    run_pair.end = static_cast<StepId>(pair_.candidate.steps.size());
    const auto same_thread = [&](size_t other) {
      return start(other).scope().thread == start(index).scope().thread;
    };
    for (size_t before = index; before-- > 0 && run_pair.begin == 0;) {
      if (same_thread(before)) run_pair.begin = starts_[before] + 1;
    }
    for (size_t after = index + 1, left = uses(run); after < starts_.size() && left > 0; ++after) {
      if (same_thread(after) && --left == 0) run_pair.end = starts_[after];
    }
    return run_pair;
  }

  Pair& pair_;
  std::vector<RunPair> runs_;
  std::vector<StepId> starts_;
  std::vector<bool> taken_;
  std::map<size_t, size_t> uses_;
};

}  // namespace

bool admits(const Program& candidate, const RunPair& run_pair, StepId step) {
  const Scope &entry = candidate.steps[run_pair.candidate_entry].scope(),
              &scope = candidate.steps[step].scope();
  // torch::jit::fork runs part of a call on a thread that knows of no call.
  return step >= run_pair.begin && step < run_pair.end &&
         (scope.thread == entry.thread || (entry.run != kNoRun && scope.run == kNoRun));
}

RunPairing pair_runs(Pair& pair, WeightIndex& weights) {
  std::map<std::vector<StepId>, std::vector<RunPair>> models;
  std::map<std::pair<NodeId, std::string>, std::vector<RunPair>*> model_of;
  for (const auto& [number, run] : pair.reference.runs) {
    const StepId entry = run.threw ? kNone : entry_of(pair.reference, run);
    if (entry == kNone) continue;
    const Step& step = pair.reference.steps[entry];
    auto*& model = model_of[{main_weight(pair.reference, step), step.kind->family}];
    if (model == nullptr) model = &models[counterparts_of(pair, weights, step)];
    model->push_back({&run, entry});
  }
  RunPairing pairing;
  for (auto& [starts, runs] : models) {
    if (!starts.empty()) ModelPairing(pair, std::move(runs), starts).solve(pairing);
  }
  for (auto* pairs : {&pairing.first, &pairing.repeated})
    std::ranges::sort(*pairs, {}, &RunPair::reference_entry);
  return pairing;
}

}  // namespace layerdiff
