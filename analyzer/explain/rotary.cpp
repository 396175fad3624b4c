#include <algorithm>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/graph/arguments.h"

namespace layerdiff {
namespace {

// How the reference computes the rotary tables that a region reads.
struct Rotary {
  StepId angles = kNone;  // positions times frequencies
  NodeId positions = kNone;
  NodeId frequencies = kNone;
  std::set<NodeId> tables;
  std::set<NodeId> rotated;  // the queries and keys
  Region steps;
};

// The product of positions and frequencies behind a table of sines or cosines.
StepId angles_behind(const Program& program, NodeId table) {
  const StepId origin = program.origin(table);
  if (origin == kNone || program.steps[origin].follows_layer) return kNone;
  std::vector<StepId> chain = reach(program, {origin}, &Step::parents, [](StepId) { return true; });
  chain.insert(chain.begin(), origin);
  const auto turn = std::ranges::find_if(chain, [&](StepId id) { return program.steps[id].is(Op::kTurns); });
  const auto product = std::find_if(turn, chain.end(), [&](StepId id) {
    const Step& step = program.steps[id];
    return step.is(Op::kMultiply | Op::kProduct | Op::kOuterProduct | Op::kEinsum) &&
           step.operands.size() == 2 && step.has_weights();
  });
  return product == chain.end() ? kNone : *product;
}

std::optional<Rotary> find_rotary(const Suspect& suspect) {
  const Program& program = suspect.reference;
  const int64_t run = suspect.run_pair.run->number;
  Rotary rotary;
  const auto add_table = [&](NodeId node) {
    const StepId angles = angles_behind(program, node);
    if (angles == kNone || program.steps[angles].run() != run) return false;
    rotary.angles = angles;
    rotary.tables.insert(node);
    return true;
  };
  add_table(suspect.link.reference);
  for (const StepId id : suspect.reference_steps) {
    const auto& operands = program.steps[id].operands;
    for (size_t i = 0; i < 2 && operands.size() == 2 && program.steps[id].follows_layer; ++i) {
      if (add_table(operands[i].node)) rotary.rotated.insert(operands[1 - i].node);
    }
  }
  if (rotary.angles == kNone) return std::nullopt;
  for (const Operand& operand : program.steps[rotary.angles].operands)
    (operand.is_weight ? rotary.frequencies : rotary.positions) = operand.node;
  if (rotary.positions == kNone) return std::nullopt;

  rotary.steps = region_behind(program, {rotary.tables.begin(), rotary.tables.end()},
                               [&](StepId id) { return id >= rotary.angles; });
  return rotary;
}

std::optional<Proof> reproduces_with(Suspect& suspect, const Rotary& rotary, NodeId node, const auto& change,
                                     std::optional<double> gain = std::nullopt) {
  const Program& program = suspect.reference;
  const Replay replay{program, rotary.steps, suspect.engine,
                      [&](NodeId in) { return widened(program.values(in)); }};
  Changes inputs, tables;
  StepResults results;
  inputs.values[node] = mapped(program.values(node), change);
  for (const NodeId table : rotary.tables) {
    const auto outcome = replay.run(table, inputs, results);
    const Array* values = std::get_if<Array>(&outcome);
    if (values == nullptr || (gain && (values->dtype != DType::kFloat64 || numel(*values) == 0)))
      return std::nullopt;
    tables.values[table] = *values;
  }
  if (gain && tables.values.size() == 2) {
    // They are a sine and a cosine.
    const double own =
        std::hypot(doubles(tables.values.begin()->second)[0], doubles(tables.values.rbegin()->second)[0]);
    for (auto& [table, values] : tables.values)
      values = mapped(values, [&](double it) { return it * *gain / own; });
  }
  return suspect.reference_reproduces(tables);
}

// The tables are the fault unless other layers of the candidate have the right ones.
Explanation located(const Suspect& suspect, const Rotary& rotary, Explanation explanation) {
  explanation.spreads = !suspect.regions.reference.frontier.contains(*rotary.tables.begin());
  if (explanation.spreads) explanation.reference_step = rotary.angles;
  return explanation;
}

std::optional<Explanation> wrong_positions(Suspect& suspect, const Rotary& rotary) {
  const auto recorded = readable_values(suspect.reference, rotary.positions);
  if (!recorded || numel(*recorded) == 0) return std::nullopt;
  const double first = doubles(to_doubles(*recorded))[0];
  for (const double offset : std::set{-1.0, 1.0, -first, 1 - first, first, 2.0, -2.0}) {
    const auto proof = offset == 0 ? std::nullopt
                                   : reproduces_with(suspect, rotary, rotary.positions,
                                                     [&](double at) { return at + offset; });
    if (proof) return located(suspect, rotary, shifted_positions(first, offset, *proof));
  }
  const auto proof = reproduces_with(suspect, rotary, rotary.positions, [](double) { return 0.0; });
  if (!proof) return std::nullopt;
  return Explanation{Cause::kOperator, mistake::NoRotation{}, proof};
}

// The slowest frequency is base^(2/d - 1), and the sine of its first angle is a table's smallest entry.
std::set<double> bases_suggested(Suspect& suspect, double exponent, double position) {
  std::set<double> bases;
  const auto suggest = [&](NodeId node) {
    const auto values = suspect.candidate_value(node);
    if (!values || !is_inexact(values->dtype) || numel(*values) < 2) return;
    double smallest = 1;
    const Array numbers = to_doubles(*values);
    for (const double entry : doubles(numbers))
      smallest = entry != 0 ? std::min(smallest, std::abs(entry)) : smallest;
    const double base = std::pow(std::asin(smallest) / position, 1 / exponent);
    if (base > 2 && base < kLargestBase && bases.size() < kMaxBases)
      bases.insert(to_digits(base, kBaseDigits));
  };
  if (suspect.candidate_steps.empty()) suggest(suspect.link.candidate);
  for (const StepId id : suspect.candidate_steps) {
    for (const Operand& operand : suspect.candidate.steps[id].operands) {
      const StepId origin = suspect.candidate.origin(operand.node);
      if (suspect.candidate.steps[id].follows_layer && !operand.is_weight &&
          (origin == kNone || !suspect.candidate.steps[origin].follows_layer))
        suggest(operand.node);
    }
  }
  return bases;
}

std::optional<Explanation> wrong_base(Suspect& suspect, const Rotary& rotary) {
  const auto frequencies = readable_values(suspect.reference, rotary.frequencies),
             positions = readable_values(suspect.reference, rotary.positions);
  const auto count = static_cast<double>(stored_elements(suspect.reference.geometry(rotary.frequencies)));
  if (!frequencies || !positions || count < 2 || numel(*positions) == 0) return std::nullopt;
  const double exponent = 1 / count - 1;
  const double base = std::pow(std::ranges::min(doubles(to_doubles(*frequencies))), 1 / exponent);
  for (const double got :
       bases_suggested(suspect, exponent, std::max(doubles(to_doubles(*positions))[0], 1.0))) {
    const auto proof = reproduces_with(suspect, rotary, rotary.frequencies, [&](double frequency) {
      return std::pow(frequency, std::log(got) / std::log(base));
    });
    if (proof) return located(suspect, rotary, {Cause::kArgument, mistake::RotaryBase{base, got}, proof});
  }
  return std::nullopt;
}

// What the candidate's region multiplies its positions by, and then their sines.
struct Turning {
  Array frequencies;
  double gain = 1;
};

std::optional<Turning> turning_offered(Suspect& suspect) {
  const Program& program = suspect.candidate;
  for (const StepId id : suspect.candidate_steps) {
    const Step& step = program.steps[id];
    const auto turn = std::ranges::find_if(step.children,
                                           [&](StepId child) { return program.steps[child].is(Op::kTurns); });
    if (step.follows_layer || step.operands.size() != 2 || turn == step.children.end() ||
        program.parameter(step.operands[1].node) != nullptr || !program.writes(step.operands[1].node).empty())
      continue;
    const auto values = suspect.candidate_value(step.operands[1].node);
    if (!values || values->shape.size() != 1 || numel(*values) < 2) continue;
    const std::vector<StepId>& next = program.steps[*turn].children;
    const Value* gain = next.size() == 1 && program.steps[next[0]].is(Op::kMultiply)
                            ? program.steps[next[0]].argument(Arg::kOther)
                            : nullptr;
    return Turning{to_doubles(*values), gain != nullptr ? as_number(*gain).value_or(1) : 1};
  }
  return std::nullopt;
}

std::optional<Explanation> wrong_scaling(Suspect& suspect, const Rotary& rotary, const Turning& offered) {
  const auto recorded = readable_values(suspect.reference, rotary.frequencies);
  const Array& got = offered.frequencies;
  if (!recorded || numel(*recorded) != numel(got)) return std::nullopt;
  const Array ratios = combined(got, *recorded, std::divides<>());
  const auto all = doubles(ratios);
  const auto first =
      std::ranges::find_if(all, [](double ratio) { return std::abs(ratio - 1) > kSameScale; }) - all.begin();
  size_t next = 0;
  const auto proof = first == std::ssize(all)
                         ? std::nullopt
                         : reproduces_with(
                               suspect, rotary, rotary.frequencies,
                               [&](double) { return doubles(got)[next++]; }, offered.gain);
  if (!proof) return std::nullopt;
  const bool is_even = std::ranges::max(all) - std::ranges::min(all) <= kSameScale * all[0];
  return located(suspect, rotary,
                 {Cause::kArgument,
                  mistake::RotaryFrequencies{is_even ? std::optional(all[0]) : std::nullopt, first,
                                             doubles(to_doubles(*recorded))[first], doubles(got)[first]},
                  proof});
}

// It is seen and not proved, since no value of the reference's can stand for it.
std::optional<Explanation> wrong_width(Suspect& suspect, const Rotary& rotary) {
  const auto got = turning_offered(suspect);
  const int64_t count = stored_elements(suspect.reference.geometry(rotary.frequencies));
  if (!got || numel(got->frequencies) == count) return std::nullopt;
  return spreading({Cause::kArgument, mistake::RotaryWidth{2 * count, 2 * numel(got->frequencies)}});
}

// A channel can be turned with its neighbour, or with the one half a head away. A converter that reorders
// the rows to suit may do so for the queries and not for the keys.
std::optional<Explanation> wrong_pairing(Suspect& suspect, const Rotary& rotary) {
  for (const bool has_neighbours : {true, false}) {
    Changes all;
    for (const NodeId node : rotary.rotated) {
      const StepId origin = suspect.reference.origin(node);
      const bool is_half_turned = origin != kNone && suspect.reference.steps[origin].is(Op::kJoins);
      const auto values = is_half_turned ? std::nullopt : suspect.reference_value(node);
      if (!values || values->shape.empty() || numel(*values) == 0 || values->shape.back() % 2 != 0) continue;
      const int64_t half = values->shape.back() / 2, rows = numel(*values) / half / 2;
      const Array pairs = reshaped(*values, has_neighbours ? Shape{rows, half, 2} : Shape{rows, 2, half});
      all.values[node] = reshaped(permuted(pairs, std::array<size_t, 3>{0, 2, 1}), values->shape);
    }
    std::vector<Changes> tried{all};
    for (const auto& one : all.values) tried.push_back({.values = {one}});
    for (const Changes& changes : std::span(tried).first(all.values.size() == 2 ? 3 : 1)) {
      if (const auto proof = changes.values.empty() ? std::nullopt : suspect.reference_reproduces(changes))
        return Explanation{Cause::kLayout, mistake::RotaryPairs{has_neighbours, &changes == tried.data()},
                           proof};
    }
  }
  return std::nullopt;
}

}  // namespace

// The frequencies would otherwise pass for a wrong weight.
std::optional<Explanation> other_rotary_scaling(Suspect& suspect) {
  const auto offered = turning_offered(suspect);
  const auto rotary = offered ? find_rotary(suspect) : std::nullopt;
  return offered && rotary ? wrong_scaling(suspect, *rotary, *offered) : std::nullopt;
}

std::optional<Explanation> rotary_fault(Suspect& suspect) {
  const auto rotary = find_rotary(suspect);
  if (!rotary) return std::nullopt;
  for (const auto hypothesis : {wrong_pairing, wrong_base, wrong_positions, wrong_width}) {
    if (auto explanation = hypothesis(suspect, *rotary)) return explanation;
  }
  return std::nullopt;
}

}  // namespace layerdiff
