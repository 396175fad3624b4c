// One side goes round a loop more often than the other, as it does after tracing on a shorter input.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

// The steps that one line of code ran in a call, with the same weight each time.
using Rounds = std::vector<StepId>;

auto steps_of_call(const RunPair& run_pair, Side side) {
  const std::vector<StepId>& own = run_pair.run->steps;
  return side == Side::kReference ? std::views::iota(own.front(), own.back() + 1)
                                  : std::views::iota(run_pair.candidate_entry, run_pair.end);
}

// Those that end in the region. A layer comes first.
std::vector<Rounds> repeated_lines(const Suspect& suspect, Side side) {
  const Program& program = suspect.program(side);
  const auto weight_of = [&](StepId step) {
    const NodeId weight = main_weight(program, program.steps[step]);
    return weight == kNone ? 0 : program.snapshot(weight).storage + 1;
  };
  std::vector<Rounds> lines;
  for (const StepId id : suspect.steps(side) | std::views::reverse | std::views::take(kMaxStepsTried)) {
    const auto is_twin = [&](StepId step) {
      return is_same_line(program, step, id) && weight_of(step) == weight_of(id);
    };
    if (std::ranges::any_of(lines, [&](const Rounds& rounds) { return is_twin(rounds[0]); })) continue;
    Rounds rounds;
    std::ranges::copy_if(steps_of_call(suspect.run_pair, side), std::back_inserter(rounds), is_twin);
    // Two steps on one line are seldom a loop.
    if (rounds.size() > (weight_of(id) != 0 ? 1 : 2)) {
      lines.push_back(std::move(rounds));
    } else if (weight_of(id) != 0 && suspect.counterpart(side, id) == kNone) {
      return {};  // a layer is missing, and not a round
    }
  }
  std::ranges::stable_partition(lines, [&](const Rounds& rounds) { return weight_of(rounds[0]) != 0; });
  return lines;
}

// How often the other side goes round. Tracing writes a cell out as its parts, which still read its weight
// once.
int64_t other_rounds(Suspect& suspect, Side side, const Rounds& rounds) {
  const Program &program = suspect.program(side), &other = suspect.program(other_side(side));
  const NodeId weight = main_weight(program, program.steps[rounds[0]]);
  if (weight == kNone)
    return std::ranges::count_if(rounds, [&](StepId id) { return suspect.counterpart(side, id) != kNone; });
  const auto is_same = [&](const Operand& in) {
    return in.is_weight && (side == Side::kReference ? suspect.pair.same_weight(weight, in.node)
                                                     : suspect.pair.same_weight(in.node, weight));
  };
  return std::ranges::count_if(steps_of_call(suspect.run_pair, other_side(side)), [&](StepId id) {
    return std::ranges::any_of(other.steps[id].operands, is_same);
  });
}

// Each line's last result becomes that of an earlier round.
Changes ended_early(Suspect& suspect, Side side, std::span<const Rounds> lines, int64_t all, int64_t kept) {
  const Program& program = suspect.program(side);
  Changes changes;
  for (const Rounds& rounds : lines) {
    if (std::ssize(rounds) % all != 0) continue;
    const auto &last = program.steps[rounds.back()].outputs,
               &earlier = program.steps[rounds[rounds.size() / all * kept - 1]].outputs;
    for (size_t index = 0; index < std::min(last.size(), earlier.size()); ++index) {
      auto values = suspect.value(side, earlier[index]);
      if (!values) values = readable_values(program, earlier[index]);
      if (values) changes.values[last[index]] = widened(*values);
    }
  }
  return changes;
}

std::optional<Explanation> longer_on(Suspect& suspect, Side side) {
  const std::vector<Rounds> lines = repeated_lines(suspect, side);
  if (lines.empty() || suspect.wanted() == nullptr || suspect.got() == nullptr) return std::nullopt;
  const bool in_reference = side == Side::kReference;
  const Array &longer = *(in_reference ? suspect.wanted() : suspect.got()),
              &shorter = *(in_reference ? suspect.got() : suspect.wanted());
  // An optimiser may have computed the first round in advance.
  const bool skips_first = in_reference && suspect.counterpart(side, lines[0][0]) == kNone &&
                           suspect.counterpart(side, lines[0][1]) != kNone;
  const int64_t all = std::ssize(lines[0]), kept = other_rounds(suspect, side, lines[0]) + int{skips_first};
  if (kept == 0 || kept >= all) return std::nullopt;
  auto proof = suspect.agrees_after(side, ended_early(suspect, side, lines, all, kept));
  // Each round may add a part to the result.
  if (!proof && numel(longer) * kept == numel(shorter) * all && is_part_of(shorter, longer)) proof = Proof();
  if (!proof) return std::nullopt;
  const mistake::LoopCount loop{short_name(suspect.program(side).steps[lines[0].back()]),
                                in_reference ? all : kept, in_reference ? kept : all};
  return at_step(side, lines[0].back(), {Cause::kOperator, loop, proof});
}

}  // namespace

bool is_same_line(const Program& program, StepId a, StepId b) {
  const auto place = [&](StepId id) {
    const Step& step = program.steps[id];
    const Site& site = program.trace.sites[step.scope().site];
    return std::tuple(step.schema, step.module(), site.line, site.address);
  };
  return place(a) == place(b);
}

std::optional<Explanation> other_loop_count(Suspect& suspect) {
  if (suspect.link.role == LinkRole::kAfterwards || suspect.run_pair.part || !suspect.has_unmatched_steps())
    return std::nullopt;
  auto explanation = longer_on(suspect, Side::kReference);
  return explanation ? explanation : longer_on(suspect, Side::kCandidate);
}

}  // namespace layerdiff
