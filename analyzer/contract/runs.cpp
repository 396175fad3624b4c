#include "analyzer/contract/runs.h"

#include <algorithm>
#include <ranges>

#include "analyzer/contract/entries.h"
#include "analyzer/contract/generation.h"

namespace layerdiff {
namespace {

class ModelPairing {
 public:
  ModelPairing(Pair& pair, const ModelRuns& model)
      : pair_(pair),
        runs_(model.runs),
        starts_(model.starts),
        inputs_(pair, model),
        taken_(starts_.size()),
        chosen_(runs_.size()) {
    for (const RunPair& run : runs_)
      uses_.push_back(run.entries_correspond ? count_uses(pair.reference, *run.run, run.reference_entry) : 1);
  }

  void solve(RunPairing& pairing) {
    size_t next = 0;
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (const auto start = with_same_input(run, next)) chosen_[run] = {{*start}};
      if (chosen_[run].empty() && uses_[run] == 1) chosen_[run] = in_parts(run, next);
      for (const Choice& choice : chosen_[run]) next = take(run, choice.start);
    }
    pair_the_rest();
    for (size_t run = 0; run < runs_.size(); ++run) {
      for (const Choice& choice : chosen_[run]) pairing.first.push_back(window(run, choice));
    }
    if (std::ranges::count(taken_, false) == 0) return;
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (!chosen_[run].empty() && !chosen_[run][0].part) add_repeat(run, chosen_[run][0].start, pairing);
    }
    pairing.unpaired_runs += std::ranges::count(taken_, false) / uses_[0];
  }

 private:
  struct Choice {
    size_t start = 0;
    std::optional<Part> part;
  };

  const Step& start(size_t index) const { return pair_.candidate.steps[starts_[index]]; }
  bool continues(size_t run) const { return has_state(pair_.reference, *runs_[run].run); }

  std::multimap<double, size_t>& free_by_magnitude() {
    if (!by_magnitude_) {
      by_magnitude_.emplace();
      for (size_t index = 0; index < starts_.size(); ++index) {
        if (!taken_[index])
          by_magnitude_->emplace(pair_.magnitude(pair_.candidate, inputs_.of_start(index)), index);
      }
    }
    return *by_magnitude_;
  }

  std::vector<size_t> similar_starts(size_t run) {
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
  std::optional<size_t> with_same_input(size_t run, size_t next) {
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
  std::vector<Choice> in_parts(size_t run, size_t next) {
    if (run > 0 && !chosen_[run - 1].empty()) {
      const auto& [last, before] = chosen_[run - 1].back();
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
      if (part && held_before()) return {{next, part}};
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

  // Returns the index after the last one taken.
  size_t take(size_t run, size_t index) {
    const uint32_t thread = start(index).scope().thread;
    for (size_t left = uses_[run]; left > 0 && index < starts_.size(); ++index) {
      if (start(index).scope().thread != thread) continue;
      taken_[index] = true;
      --left;
    }
    return index;
  }

  // Runs whose input has no equal go by order, since that input may be the very mistake.
  void pair_the_rest() {
    std::vector<size_t> runs, free;
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (chosen_[run].empty()) runs.push_back(run);
    }
    for (size_t index = 0; index < starts_.size(); ++index) {
      if (!taken_[index]) free.push_back(index);
    }
    const bool any_paired = runs.size() < runs_.size();
    if (runs.empty() || free.empty()) return;
    const auto drop_warm_ups = [&](std::vector<size_t>& items, const auto& is_warm_up) {
      std::vector<size_t> kept = items;
      std::erase_if(kept, is_warm_up);
      if (any_paired || !kept.empty()) items = std::move(kept);
    };
    drop_warm_ups(runs, [&](size_t run) { return looks_like_warm_up(pair_.reference, inputs_.of_run(run)); });
    drop_warm_ups(free,
                  [&](size_t index) { return looks_like_warm_up(pair_.candidate, inputs_.of_start(index)); });
    if (runs.empty() || free.empty()) return;

    size_t next = any_paired ? 0 : first_real_call(runs, free);
    for (const size_t run : runs) {
      if (run > 0 && !chosen_[run - 1].empty()) next = std::max(next, chosen_[run - 1].back().start);
      const auto index = std::find_if(std::ranges::lower_bound(free, next), free.end(),
                                      [&](size_t at) { return !taken_[at]; });
      if (index == free.end()) break;
      chosen_[run] = {{*index}};
      next = take(run, *index);
    }
  }

  // Extra calls are most often warm-up, and come first. A prompt shows by its size.
  size_t first_real_call(const std::vector<size_t>& runs, const std::vector<size_t>& free) const {
    size_t needed = 0;
    for (const size_t run : runs) needed += uses_[run];
    const size_t extra = free.size() - std::min(needed, free.size());
    for (size_t skipped = extra + 1; skipped-- > 0;) {
      if (pair_.candidate.numel(inputs_.of_start(free[skipped])) ==
          pair_.reference.numel(inputs_.of_run(runs[0])))
        return free[skipped];
    }
    return free[extra];
  }

  void add_repeat(size_t run, size_t first, RunPairing& pairing) {
    const Program& candidate = pair_.candidate;
    const auto original = candidate.runs.find(start(first).run());
    if (uses_[run] != 1 || original == candidate.runs.end() || continues(run)) return;
    const auto [low, high] =
        free_by_magnitude().equal_range(pair_.magnitude(pair_.candidate, inputs_.of_start(first)));
    for (const auto& [magnitude, index] :
         std::ranges::subrange(low, high) | std::views::reverse | std::views::take(kRunsTried)) {
      if (index < first || taken_[index] || !inputs_.are_same(run, index)) continue;
      const auto repeat = candidate.runs.find(start(index).run());
      if (repeat == candidate.runs.end() || has_state(candidate, repeat->second)) return;
      const auto same = [&](const NamedNode& a, const NamedNode& b) {
        const auto x = readable_values(candidate, a.node), y = readable_values(candidate, b.node);
        return x && y && deviation(*x, *y) == 0;
      };
      if (!std::ranges::equal(original->second.inputs, repeat->second.inputs, same)) continue;
      take(run, index);
      pairing.repeated.push_back(window(run, {index}));
      return;
    }
  }

  RunPair window(size_t run, const Choice& choice) const {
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

  Pair& pair_;
  const std::vector<RunPair>& runs_;
  const std::vector<StepId>& starts_;
  RunInputs inputs_;
  std::vector<bool> taken_;
  std::vector<std::vector<Choice>> chosen_;
  std::vector<size_t> uses_;
  std::optional<std::multimap<double, size_t>> by_magnitude_;  // may still list some that are taken
};

}  // namespace

bool admits(const Program& candidate, const RunPair& run_pair, StepId step) {
  const Scope &entry = candidate.steps[run_pair.candidate_entry].scope(),
              &scope = candidate.steps[step].scope();
  // torch::jit::fork runs part of a call on a thread that knows of no call.
  return step >= run_pair.begin && step < run_pair.end &&
         (scope.thread == entry.thread || (entry.run != kNoRun && scope.run == kNoRun));
}

RunPairing pair_runs(Pair& pair, WeightPairs& weights) {
  RunPairing pairing;
  for (const ModelRuns& model : find_model_runs(pair, weights)) {
    if (!model.starts.empty()) ModelPairing(pair, model).solve(pairing);
  }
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
