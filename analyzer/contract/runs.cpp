#include "analyzer/contract/runs.h"

#include <algorithm>
#include <ranges>

#include "analyzer/contract/generation.h"
#include "analyzer/contract/model_pairing.h"

namespace layerdiff {

ModelPairing::ModelPairing(Pair& pair, const ModelRuns& model, bool is_partial)
    : pair_(pair),
      runs_(model.runs),
      starts_(model.starts),
      is_partial_(is_partial),
      inputs_(pair, model, is_partial),
      taken_(starts_.size()),
      chosen_(runs_.size()) {
  for (const RunPair& run : runs_)
    uses_.push_back(run.entries_correspond ? count_uses(pair.reference, *run.run, run.reference_entry) : 1);
}

void ModelPairing::solve(RunPairing& pairing) {
  size_t next = 0;
  for (size_t run = 0; run < runs_.size() && !starts_.empty(); ++run) {
    if (const auto start = with_same_input(run, next)) {
      next = choose(run, {*start});
    } else if (uses_[run] == 1) {
      for (const Choice& choice : in_parts(run, next)) next = choose(run, choice);
    }
  }
  pair_samples_by_value();
  excuse_runs();
  // A program that may leave calls out has not mistaken one input for another.
  if (is_partial_) pair_repeats(pairing);
  pair_by_order();
  if (!is_partial_) pair_repeats(pairing);

  for (size_t run = 0; run < runs_.size(); ++run) {
    std::ranges::stable_sort(chosen_[run], {},
                             [](const Choice& choice) { return choice.part.value_or(Part()).first; });
    for (const Choice& choice : chosen_[run]) pairing.first.push_back(window(run, choice));
  }
  list_lone_runs(pairing);
  pairing.unpaired_runs += std::ranges::count(taken_, false) / uses_[0];
}

std::vector<RunPair> ModelPairing::in_step(const std::function<bool(int64_t run)>& is_given) {
  std::vector<RunPair> pairs;
  for (size_t run = 0, next = 0; run < runs_.size() && next + uses_[run] <= starts_.size(); ++run) {
    const bool fits =
        pair_.reference.numel(inputs_.of_run(run)) == pair_.candidate.numel(inputs_.of_start(next));
    if (!(fits && is_given(runs_[run].run->number)) && !inputs_.are_same(run, next) &&
        !inputs_.are_related(run, next))
      break;
    pairs.push_back(window(run, {next}));
    next = choose(run, {next});
  }
  return pairs;
}

bool ModelPairing::continues(size_t run) const { return has_state(pair_.reference, *runs_[run].run); }

size_t ModelPairing::choose(size_t run, const Choice& choice) {
  chosen_[run].push_back(choice);
  if (choice.part && !choice.part->of_reference && !choice.has_earlier_rows)
    shared_starts_[choice.start].push_back(*choice.part);
  return take(run, choice.start);
}

std::multimap<double, size_t>& ModelPairing::free_by_magnitude() {
  if (!by_magnitude_) {
    by_magnitude_.emplace();
    for (size_t index = 0; index < starts_.size(); ++index) {
      if (!taken_[index])
        by_magnitude_->emplace(pair_.magnitude(pair_.candidate, inputs_.of_start(index)), index);
    }
  }
  return *by_magnitude_;
}

std::vector<size_t> ModelPairing::similar_starts(size_t run) {
  auto& free = free_by_magnitude();
  std::vector<size_t> found;
  const double magnitude = pair_.magnitude(pair_.reference, inputs_.of_run(run));
  for (auto above = free.lower_bound(magnitude); above != free.end() && found.size() < kRunsTried / 2;) {
    if (taken_[above->second]) {
      above = free.erase(above);
    } else {
      found.push_back((above++)->second);
    }
  }
  for (auto below = free.lower_bound(magnitude); below != free.begin() && found.size() < kRunsTried;) {
    if (taken_[(--below)->second]) {
      below = free.erase(below);
    } else {
      found.push_back(below->second);
    }
  }
  std::ranges::sort(found);
  return found;
}

// Of several calls with this input, the one whose successors go on agreeing for longest.
std::optional<size_t> ModelPairing::with_same_input(size_t run, size_t next) {
  std::optional<size_t> best;
  size_t best_length = 0;
  const size_t longest = std::min(kRunsAhead, runs_.size() - run);
  const auto is_settled_by = [&](size_t index) {
    size_t length = 0;
    for (size_t at = index;
         length < longest && at < starts_.size() && !taken_[at] && inputs_.are_same(run + length, at);) {
      at += uses_[run + length++];
    }
    if (length > best_length) std::tie(best, best_length) = std::pair(index, length);
    return best_length == longest;
  };
  // A decoder sees a token again in another context, so its steps stay in order.
  if (run > 0 && continues(run)) {
    if (!chosen_[run - 1].empty()) is_settled_by(next);
    return best;
  }
  if (std::ranges::none_of(std::views::iota(next, next + kRunsTried), is_settled_by))
    std::ignore = std::ranges::any_of(similar_starts(run), is_settled_by);
  return best;
}

// One side may feed a prompt token by token or a batch sample by sample, or run the whole sequence again
// where the other keeps a cache.
std::vector<ModelPairing::Choice> ModelPairing::in_parts(size_t run, size_t next) {
  if (run > 0 && !chosen_[run - 1].empty()) {
    const size_t last = chosen_[run - 1].back().start;
    const std::optional<Part>& before = chosen_[run - 1].back().part;
    if (before && !before->of_reference && !before->is_last()) {
      if (const auto part = inputs_.part(run, last, before->first + before->count)) return {{last, part}};
    }
    const auto part = next < starts_.size() && !taken_[next] ? inputs_.part(run, next, -1) : std::nullopt;
    const auto held_before = [&] {
      const Program& side = part->of_reference ? pair_.reference : pair_.candidate;
      const NodeId now = part->of_reference ? inputs_.of_run(run) : inputs_.of_start(next),
                   earlier = part->of_reference ? inputs_.of_run(run - 1) : inputs_.of_start(last);
      return side.numel(earlier) * part->total == side.numel(now) * part->first;
    };
    if (part && held_before()) return {{next, part, true}};
  }
  for (size_t index = next; index < std::min(next + kRunsTried, starts_.size()); ++index) {
    std::vector<Choice> choices;
    int64_t done = 0;
    for (size_t at = index; at < starts_.size() && !taken_[at]; ++at) {
      const auto part = inputs_.part(run, at, done);
      if (!part || part->first < done) break;
      choices.push_back({at, part});
      done = part->first + part->count;
      if (part->is_last() || !part->of_reference) break;
    }
    if (choices.empty()) continue;
    const Part last = choices.back().part.value_or(Part());
    if (inputs_.is_batch(run, index) || (last.of_reference && last.is_last())) return choices;
  }
  return {};
}

size_t ModelPairing::take(size_t run, size_t index) {
  const uint32_t thread = start(index).scope().thread;
  for (size_t left = uses_[run]; left > 0 && index < starts_.size(); ++index) {
    if (start(index).scope().thread != thread) continue;
    taken_[index] = true;
    --left;
  }
  return index;
}

RunPair ModelPairing::window(size_t run, const Choice& choice) const {
  RunPair run_pair = runs_[run];
  run_pair.part = choice.part;

  run_pair.candidate_entry = starts_[choice.start];
  run_pair.end = static_cast<StepId>(pair_.candidate.steps.size());
  const auto same_thread = [&](size_t other) {
    return start(other).scope().thread == start(choice.start).scope().thread;
  };
  for (size_t before = choice.start; before-- > 0 && run_pair.begin == 0;) {
    if (same_thread(before)) run_pair.begin = starts_[before] + 1;
  }
  for (size_t after = choice.start + 1, left = uses_[run]; after < starts_.size() && left > 0; ++after) {
    if (same_thread(after) && --left == 0) run_pair.end = starts_[after];
  }
  return run_pair;
}

bool admits(const Program& candidate, const RunPair& run_pair, StepId step) {
  const Scope &entry = candidate.steps[run_pair.candidate_entry].scope(),
              &scope = candidate.steps[step].scope();
  // torch::jit::fork runs part of a call on a thread that knows of no call.
  return step >= run_pair.begin && step < run_pair.end &&
         (scope.thread == entry.thread || (entry.run != kNoRun && scope.run == kNoRun));
}

InStep pair_in_step(Pair& pair, WeightPairs& weights, bool resumes) {
  const std::map<int64_t, Run>& runs = pair.reference.runs;
  const std::map<int64_t, int64_t> steps = generation_steps(pair.reference);
  const auto step_of = [&](int64_t run) { return steps.contains(run) ? steps.at(run) : -1; };
  const auto is_given = [&](int64_t run) {
    return step_of(run) > 0 || (resumes && run == runs.begin()->first);
  };
  InStep result;
  std::map<int64_t, RunPair> found;
  for (const ModelRuns& model : find_model_runs(pair, weights)) {
    ModelPairing pairing(pair, model, false);
    for (const RunPair& run_pair : pairing.in_step(is_given)) found[run_pair.run->number] = run_pair;
    result.leaves_calls |= pairing.has_free_starts();
  }
  for (const int64_t number : runs | std::views::keys) {
    const auto next = found.find(number);
    if (next == found.end() ||
        (!result.pairs.empty() && next->second.candidate_entry <= result.pairs.back().candidate_entry))
      break;
    result.pairs.emplace_back(next->second).generation_step = step_of(number);
  }
  result.leaves_runs = result.pairs.size() < runs.size();
  result.leaves_calls |= result.pairs.size() < found.size();
  return result;
}

RunPairing pair_runs(Pair& pair, WeightPairs& weights, bool is_partial) {
  RunPairing pairing;
  for (const ModelRuns& model : find_model_runs(pair, weights))
    ModelPairing(pair, model, is_partial).solve(pairing);
  for (const auto& [number, run] : pair.reference.runs) {
    const auto computes = [&](StepId id) {
      return !pair.reference.steps[id].is(Op::kCopies) && !pair.reference.steps[id].operands.empty();
    };
    if (run.threw) {
      pairing.lone.push_back({&run, LoneRun::kExcused});
    } else if (!run.steps.empty() && std::ranges::none_of(run.steps, computes)) {
      pairing.lone.push_back({&run, LoneRun::kModelMissing});  // there is nothing to find it by
    }
  }
  std::ranges::stable_sort(pairing.lone, {}, [](const LoneRun& lone) { return lone.run->number; });
  const std::map<int64_t, int64_t> steps = generation_steps(pair.reference);
  for (auto* pairs : {&pairing.first, &pairing.repeated}) {
    std::ranges::stable_sort(*pairs, {}, &RunPair::reference_entry);
    for (RunPair& run_pair : *pairs) {
      if (const auto step = steps.find(run_pair.run->number); step != steps.end())
        run_pair.generation_step = step->second;
    }
  }
  return pairing;
}

}  // namespace layerdiff
