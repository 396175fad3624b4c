// The runs and samples whose input has no equal. They go by order, since that input may be the very mistake.
#include <algorithm>
#include <ranges>

#include "analyzer/contract/generation.h"
#include "analyzer/contract/model_pairing.h"
#include "common/options.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

std::vector<int64_t> rows_outside(const std::vector<Part>& parts) {
  std::vector<bool> is_taken(parts.empty() ? 0 : parts[0].total);
  for (const Part& part : parts) {
    for (int64_t row = part.first; row < std::min(part.first + part.count, std::ssize(is_taken)); ++row)
      is_taken[row] = true;
  }
  std::vector<int64_t> rows;
  std::ranges::copy_if(std::views::iota(int64_t{0}, std::ssize(is_taken)), std::back_inserter(rows),
                       [&](int64_t row) { return !is_taken[row]; });
  return rows;
}

bool was_selected(const Program& program, int64_t run) try {
  return run < 0 || RecordingOptions({}, program.trace.property("runs"), {}).selects_run(run);
} catch (const Error&) {
  return true;  // no hook wrote that selection
}

bool has_same_inputs(const Program& program, const RunPair& a, const RunPair& b) {
  const auto is_same = [&](const NamedNode& x, const NamedNode& y) {
    return deviation_within(program, x.node, y.node) == 0;
  };
  const auto weight = [&](const RunPair& of) {
    return main_weight(program, program.steps[of.reference_entry]);
  };
  return weight(a) == weight(b) && a.run->method == b.run->method &&
         std::ranges::equal(a.run->inputs, b.run->inputs, is_same);
}

}  // namespace

std::vector<int64_t> ModelPairing::rows_left_of_run(size_t run) const {
  std::vector<Part> parts;
  for (const auto& [index, part, has_earlier_rows] : chosen_[run]) {
    if (part && part->of_reference && !has_earlier_rows) parts.push_back(*part);
  }
  return rows_outside(parts);
}

std::vector<int64_t> ModelPairing::rows_left_of_start(size_t start) const {
  const auto shared = shared_starts_.find(start);
  return shared == shared_starts_.end() ? std::vector<int64_t>() : rows_outside(shared->second);
}

bool ModelPairing::needs_counterpart(size_t run) const {
  return !excuses_.contains(run) && (chosen_[run].empty() || !rows_left_of_run(run).empty());
}

bool ModelPairing::take_rows(size_t run, size_t start, std::optional<Part> part, bool at_first_free) {
  if (!part || uses_[run] != 1 || (part->of_reference ? taken_[start] : !chosen_[run].empty())) return false;
  if (part->of_reference ? !chosen_[run].empty() : taken_[start]) {
    const std::vector<int64_t> left = part->of_reference ? rows_left_of_run(run) : rows_left_of_start(start);
    if (at_first_free && !left.empty()) part->first = left[0];
    if (!std::ranges::includes(left, std::views::iota(part->first, part->first + part->count))) return false;
  }
  choose(run, {start, part});
  return true;
}

// A batch of which some samples were found may have the others in any order.
void ModelPairing::pair_samples_by_value() {
  for (size_t run = 0; run < runs_.size(); ++run) {
    if (chosen_[run].empty()) {
      for (const size_t start : shared_starts_ | std::views::keys) {
        const std::vector<int64_t> left = rows_left_of_start(start);
        if (!left.empty() && inputs_.fit(run, start) &&
            take_rows(run, start, inputs_.part(run, start, left[0]), false))
          break;
      }
      continue;
    }
    std::vector<int64_t> left = rows_left_of_run(run);
    for (size_t start = 0; start < starts_.size() && !left.empty(); ++start) {
      if (!taken_[start] && inputs_.fit(run, start) &&
          take_rows(run, start, inputs_.part(run, start, left[0]), false))
        left = rows_left_of_run(run);
    }
  }
}

// The candidate would have had this number for it, to judge by the nearest run that is paired.
bool ModelPairing::is_left_out(size_t run, int64_t row) const {
  if (pair_.candidate.trace.property("runs").empty()) return false;
  int64_t number = runs_[run].run->number;
  for (size_t distance = 0; distance < runs_.size(); ++distance) {
    const size_t near = distance <= run && !chosen_[run - distance].empty() ? run - distance : run + distance;
    if (near >= runs_.size() || chosen_[near].empty()) continue;
    const auto& [index, part, has_earlier_rows] = chosen_[near][0];
    const Part rows = part && part->of_reference ? *part : Part{true, 0, 1, 1};
    number = start(index).run() +
             ((number - runs_[near].run->number) * rows.total + row - rows.first) / rows.count;
    break;
  }
  return !was_selected(pair_.candidate, number);
}

void ModelPairing::excuse_runs() {
  const Program& reference = pair_.reference;
  if (std::ranges::none_of(chosen_, &std::vector<Choice>::empty)) return;
  for (size_t run = 0; run + 1 < runs_.size(); ++run) {
    const InputKind kind = input_kind(reference, inputs_.of_run(run));
    const bool is_paired = !chosen_[run].empty();
    if (is_paired ? kind != InputKind::kConstant
                  : kind == InputKind::kData && !(excuses_.contains(run - 1) && continues(run)))
      break;
    if (!is_paired) excuses_[run] = LoneRun::kExcused;
  }

  // The first of equal runs stands for them all, even if it has to be paired by order.
  std::multimap<double, size_t> distinct;
  for (const bool is_paired : {true, false}) {
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (chosen_[run].empty() == is_paired || excuses_.contains(run) || continues(run)) continue;
      const double magnitude = pair_.magnitude(reference, inputs_.of_run(run));
      const auto [first, last] = distinct.equal_range(magnitude);
      const auto is_repeated = [&](const auto& other) {
        return has_same_inputs(reference, runs_[other.second], runs_[run]);
      };
      if (!is_paired && std::ranges::any_of(std::ranges::subrange(first, last) | std::views::take(kRunsTried),
                                            is_repeated)) {
        excuses_[run] = LoneRun::kExcused;
      } else {
        distinct.emplace(magnitude, run);
      }
    }
  }

  std::map<size_t, LoneRun::Reason> left_out;
  for (size_t run = 0; run < runs_.size(); ++run) {
    if (chosen_[run].empty() && !excuses_.contains(run) && is_left_out(run, 0))
      left_out[run] = LoneRun::kNotSelected;
  }
  if (left_out.size() + excuses_.size() < runs_.size() || starts_.empty()) excuses_.merge(left_out);
}

// Extra calls are most often warm-up, and come first. A prompt shows by its size.
size_t ModelPairing::first_real_call(const std::vector<size_t>& runs, const std::vector<size_t>& free) const {
  if (const int64_t number = runs_[runs[0]].run->number; !pair_.reference.trace.property("runs").empty()) {
    const auto same = std::ranges::find(free, number, [&](size_t index) { return start(index).run(); });
    if (same != free.end()) return *same;
  }
  size_t needed = 0;
  for (const size_t run : runs) needed += uses_[run];
  const size_t extra = free.size() - std::min(needed, free.size());

  for (const size_t index : free | std::views::take(std::min(extra + 1, kRunsTried))) {
    if (extra > 0 && inputs_.are_related(runs[0], index)) return index;
  }
  // A call that goes on from a cache is no prompt, whatever its size.
  std::vector<size_t> prompts;
  std::ranges::copy_if(free | std::views::take(kRunsTried), std::back_inserter(prompts), [&](size_t index) {
    return candidate_run(index) == nullptr || !has_state(pair_.candidate, *candidate_run(index));
  });
  if (!prompts.empty() && prompts.size() < std::min(free.size(), kRunsTried) && !continues(runs[0]) &&
      !pair_.reference.is_float(inputs_.of_run(runs[0]))) {
    return std::ranges::min(prompts | std::views::reverse, {}, [&](size_t index) {
      return std::abs(pair_.candidate.numel(inputs_.of_start(index)) -
                      pair_.reference.numel(inputs_.of_run(runs[0])));
    });
  }
  for (size_t skipped = extra + 1; skipped-- > 0;) {
    if (pair_.candidate.numel(inputs_.of_start(free[skipped])) ==
        pair_.reference.numel(inputs_.of_run(runs[0])))
      return free[skipped];
  }
  return free[extra];
}

// Whether the candidate has enough samples for these runs, in other batches.
bool ModelPairing::add_up(const std::vector<size_t>& runs, const std::vector<size_t>& free) const {
  int64_t balance = 0;
  for (const size_t run : runs) balance += pair_.reference.numel(inputs_.of_run(run));
  for (const size_t index : free) balance -= pair_.candidate.numel(inputs_.of_start(index));
  return balance <= 0 && runs.size() != free.size() && !free.empty() && inputs_.fit(runs[0], free.back()) &&
         (balance == 0 || inputs_.is_batch(runs[0], free.back()));
}

void ModelPairing::pair_by_order() {
  std::vector<size_t> runs, free;
  std::ranges::copy_if(std::views::iota(size_t{0}, runs_.size()), std::back_inserter(runs),
                       [&](size_t run) { return needs_counterpart(run); });
  if (runs.empty()) return;
  std::ranges::copy_if(std::views::iota(size_t{0}, starts_.size()), std::back_inserter(free),
                       [&](size_t index) { return !taken_[index]; });
  const bool any_paired = free.size() < starts_.size();

  size_t warm_ups = 0, needed = 0;
  for (const size_t run : runs) needed += uses_[run];
  while (warm_ups < free.size() && free[warm_ups] == warm_ups &&
         input_kind(pair_.candidate, inputs_.of_start(warm_ups)) != InputKind::kData)
    ++warm_ups;
  const bool needs_first = runs[0] == 0 || excuses_.contains(runs[0] - 1);
  if (needs_first) warm_ups = std::min(warm_ups, free.size() - std::min(needed, free.size()));
  const std::vector<size_t> later(free.begin() + static_cast<ptrdiff_t>(warm_ups), free.end());
  if (add_up(runs, later) || !add_up(runs, free)) free = later;

  const bool has_batches = add_up(runs, free);
  size_t next = any_paired || has_batches || free.empty() ? 0 : first_real_call(runs, free);
  const auto give = [&](size_t run, size_t index) {
    const bool splits = has_batches || !chosen_[run].empty() || shared_starts_.contains(index);
    if (splits && take_rows(run, index, inputs_.fit(run, index), true)) return true;
    if (taken_[index] || !chosen_[run].empty()) return false;
    choose(run, {index});
    return true;
  };
  std::ranges::copy(shared_starts_ | std::views::keys, std::back_inserter(free));
  std::ranges::sort(free);
  for (const size_t run : runs) {
    if (run > 0 && !chosen_[run - 1].empty()) next = std::max(next, chosen_[run - 1].back().start);
    for (auto index = std::ranges::lower_bound(free, next); index != free.end() && needs_counterpart(run);
         ++index) {
      if (give(run, *index)) next = *index;
    }
  }
  // The candidate may take its inputs in another order.
  for (const size_t run : any_paired && !is_partial_ ? runs : std::vector<size_t>()) {
    for (auto index = free.begin(); index != free.end() && needs_counterpart(run) && !continues(run); ++index)
      give(run, *index);
  }
}

void ModelPairing::list_lone_runs(RunPairing& pairing) const {
  for (size_t run = 0; run < runs_.size(); ++run) {
    const Run* lone = runs_[run].run;
    if (const auto excuse = excuses_.find(run); excuse != excuses_.end()) {
      pairing.lone.push_back({lone, excuse->second});
    } else if (chosen_[run].empty()) {
      pairing.lone.push_back({lone, starts_.empty() ? LoneRun::kModelMissing : LoneRun::kMissing});
    }
    const std::vector<int64_t> rows = rows_left_of_run(run);
    const int64_t left_out = std::ranges::count_if(rows, [&](int64_t row) { return is_left_out(run, row); });
    if (left_out > 0) pairing.lone.push_back({lone, LoneRun::kNotSelected, left_out});
    if (left_out < std::ssize(rows))
      pairing.lone.push_back({lone, LoneRun::kMissing, std::ssize(rows) - left_out});
  }
}

}  // namespace layerdiff
