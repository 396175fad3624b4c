#include "analyzer/explain/difference.h"

#include <algorithm>

#include "analyzer/explain/blame.h"
#include "analyzer/judge/recipe.h"
#include "analyzer/tensor/elements.h"

namespace layerdiff {
namespace {

ShownStep shown_alone(const Program& program, StepId id) {
  ShownStep shown{short_name(program.steps[id])};
  for (const NormalArgument& argument : normal_arguments(program, program.steps[id])) {
    const bool is_dtype = argument.index && program.steps[id].has_role(*argument.index, Arg::kDType);
    if (!is_dtype || argument.value.kind != ValueKind::kNone)
      shown.arguments.push_back({argument.name, argument.text});
  }
  return shown;
}

std::optional<Element> worst_element(const Pair& pair, NodeId wanted, NodeId offered, bool is_transposed) {
  if (pair.reference.numel(wanted) != pair.candidate.numel(offered)) return std::nullopt;
  const auto a = readable_values(pair.reference, wanted), b = readable_values(pair.candidate, offered);
  if (!a || !b || !comparable(*a, *b)) return std::nullopt;
  return measure(*a, is_transposed ? transposed(*b) : *b).worst;
}

// The candidate's may be transposed, a block of a fused weight, or added in a step of its own.
void compare_weights(const Bench& bench, StepId id, StepId other, const Operand& weight,
                     ShownArgument& wanted, ShownArgument& got) {
  if (!bench.matching.shares_of(id).empty()) {
    wanted.differs |= !same_weights(bench.pair, bench.matching, id, other);
    return;
  }
  const auto [counterpart, is_transposed] = counterpart_weight(bench.pair, bench.matching, id, weight, other);
  if (counterpart == nullptr) return;
  if (got.value == to_string(Value())) {
    got.value =
        to_string(Value{.kind = ValueKind::kTensor, .tensor = bench.candidate.tensor(counterpart->node)});
    wanted.differs = false;
  }
  if (wanted.worst || bench.pair.equal_weights(weight.node, counterpart->node, is_transposed)) return;
  wanted.differs = true;
  wanted.worst = got.worst = worst_element(bench.pair, weight.node, counterpart->node, is_transposed);
  if (got.worst && is_transposed) std::ranges::reverse(got.worst->index);
}

StepLine shown_together(const Bench& bench, StepId id, StepId other) {
  const Step& step = bench.reference.steps[id];
  ShownStep wanted{short_name(step)}, got{wanted.op};
  bool is_equal = true;
  for (const auto& [own, offered, differs] :
       paired_arguments(bench.reference, step, bench.candidate, bench.candidate.steps[other])) {
    const bool are_tensors = own.value.kind == ValueKind::kTensor && offered.value.kind == ValueKind::kTensor;
    const bool is_cast =
        are_tensors && own.value.tensor.geometry.dtype != offered.value.tensor.geometry.dtype;
    ShownArgument& a = wanted.arguments.emplace_back(own.name, own.text, differs || is_cast);
    ShownArgument& b = got.arguments.emplace_back(offered.name, offered.text);
    for (const Operand& operand : step.operands) {
      if (operand.argument == own.index &&
          (operand.is_weight || is_computed_weight(bench.reference, step, operand)))
        compare_weights(bench, id, other, operand, a, b);
    }
    b.differs = a.differs;
    is_equal &= !a.differs;
  }
  if (step.is(Op::kHasModes) && !is_equal) got.op = short_name(bench.candidate.steps[other]);
  return {wanted, got, is_equal, {id, other}};
}

size_t keep_last(const Program& program, std::vector<StepId>& steps, size_t most) {
  std::erase_if(steps, [&](StepId id) {
    const Step& step = program.steps[id];
    return step.is(Op::kCopies) &&
           (step.operands.empty() || program.dtype(step.operands[0].node) == program.dtype(step.result()));
  });
  const size_t surplus = steps.size() - std::min(most, steps.size());
  steps.erase(steps.begin(), steps.begin() + static_cast<ptrdiff_t>(surplus));
  return surplus;
}

}  // namespace

void quote_integers(const Array& reference, const Array& candidate, Difference& difference) {
  for (int64_t at = 0; at < std::min(numel(reference), numel(candidate)) && !is_inexact(reference.dtype);
       ++at) {
    if (element_text(reference, at) == element_text(candidate, at)) continue;
    difference.reference.integer = element_text(reference, at);
    difference.candidate.integer = element_text(candidate, at);
    difference.worst = {index_of(at, reference.shape)};
    return;
  }
}

std::vector<std::pair<StepId, StepId>> paired_steps(const Bench& bench, const StepLists& steps) {
  std::vector<std::pair<StepId, StepId>> pairs;
  std::vector<StepId> offered = steps.candidate;
  std::erase_if(offered, [&](StepId id) { return bench.matching.is_separate_bias(id); });
  for (const bool matched_only : {true, false}) {
    for (const StepId step : steps.reference) {
      if (std::ranges::find(pairs, step, &std::pair<StepId, StepId>::first) != pairs.end()) continue;
      const auto other = std::ranges::find_if(offered, [&](StepId id) {
        return is_same_family(bench.reference.steps[step], bench.candidate.steps[id]) &&
               (!matched_only || bench.matching.are_counterparts(step, id));
      });
      if (other == offered.end()) continue;
      pairs.emplace_back(step, *other);
      offered.erase(other);
    }
  }
  std::ranges::sort(pairs);
  return pairs;
}

Difference side_by_side(const Bench& bench, StepLists steps, size_t most) {
  Difference difference;
  difference.earlier_steps =
      keep_last(bench.reference, steps.reference, most) + keep_last(bench.candidate, steps.candidate, most);
  const auto pairs = paired_steps(bench, steps);
  std::set<StepId> lone(steps.candidate.begin(), steps.candidate.end());
  for (const auto& [id, other] : pairs) {
    lone.erase(other);
    lone.erase(bench.matching.bias_after(other));
  }
  const auto add_lone_before = [&](StepId end) {
    while (!lone.empty() && *lone.begin() < end) {
      const StepId other = lone.extract(lone.begin()).value();
      difference.steps.push_back({std::nullopt, shown_alone(bench.candidate, other), false, {kNone, other}});
    }
  };
  auto next = pairs.begin();
  for (const StepId id : steps.reference) {
    if (next == pairs.end() || next->first != id) {
      difference.steps.push_back({shown_alone(bench.reference, id), std::nullopt, false, {id, kNone}});
      continue;
    }
    add_lone_before(next->second);
    difference.steps.push_back(shown_together(bench, id, (next++)->second));
  }
  add_lone_before(static_cast<StepId>(bench.candidate.steps.size()));
  return difference;
}

Difference difference_of(const std::deque<Assessment>& assessments, const Finding& finding) {
  if (const auto& tensors = finding.explanation.tensors) return {tensors->first, tensors->second};
  const Assessment& assessment = assessments[finding.witnesses[0].assessment];
  const size_t index = finding.witnesses[0].link;
  const Regions regions = assessment.regions(index);
  Difference difference = side_by_side(
      assessment,
      finding.explanation.steps.value_or(StepLists{regions.reference.steps, regions.candidate.steps}),
      kMaxCompared);
  for (size_t line = 0; line < difference.steps.size(); ++line) {
    const auto [step, other] = difference.steps[line].ids;
    if ((step != kNone && step == finding.explanation.reference_step) ||
        (other != kNone && other == finding.explanation.candidate_step))
      difference.focus = line;
  }
  const Link& link = assessment.links[index];
  difference.reference = {assessment.reference.dtype(link.reference),
                          assessment.reference.shape(link.reference)};
  difference.candidate = {assessment.candidate.dtype(link.candidate),
                          assessment.candidate.shape(link.candidate)};
  if (const auto& metrics = assessment.metrics(index); metrics && metrics->is_estimate) {
    difference.estimate = metrics->deviation;
  } else if (metrics && !metrics->identical) {
    difference.worst = metrics->worst;
  }
  if (difference.worst && difference.worst->reference == difference.worst->candidate) {
    const auto wanted = readable_values(assessment.reference, link.reference),
               got = readable_values(assessment.candidate, link.candidate);
    if (wanted && got) quote_integers(*wanted, *got, difference);
  }
  return difference;
}

}  // namespace layerdiff
