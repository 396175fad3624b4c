#include <algorithm>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

NodeId equal_parameter(Suspect& suspect, const Array& values) {
  const Program& reference = suspect.reference;
  const double magnitude = moments(values).magnitude;
  for (const Step& step : reference.steps) {
    for (const Operand& operand : step.operands) {
      if (!operand.is_weight || reference.numel(operand.node) != numel(values) ||
          std::abs(suspect.pair.magnitude(reference, operand.node) - magnitude) > kCloseMoments * magnitude ||
          reference.parameter(operand.node) == nullptr)
        continue;
      const auto other = readable_values(reference, operand.node);
      if (other && deviation(*other, values) <= kExactRelation) return operand.node;
    }
    if (step.run() > suspect.run_pair.run->number) break;
  }
  return kNone;
}

}  // namespace

WeightRelation relate_weights(Suspect& suspect, StepId reader, NodeId weight, const Array& wanted,
                              const Array& got) {
  using enum WeightRelation::Kind;
  const Program& reference = suspect.reference;
  const WeightName name = weight_name(reference, reader, weight);
  const Array a = to_doubles(wanted), b = to_doubles(got);
  const Metrics metrics = measure(a, b);
  if (metrics.tally.non_finite_mismatches > 0) return {name, kNonFinite};
  if (const auto [low, high] = std::ranges::minmax(doubles(b)); low == high && numel(b) > 1)
    return {name, kConstant, low};
  for (const DType narrow : {DType::kFloat16, DType::kBFloat16}) {
    if (std::ranges::equal(doubles(a), doubles(b),
                           [&](double x, double y) { return rounded_to(narrow, x) == y; }))
      return {.weight = name, .kind = kRounded, .other = std::string(info(narrow).name)};
  }
  if (const NodeId other = equal_parameter(suspect, got); other != kNone) {
    return {.weight = name,
            .kind = kMisplaced,
            .other = reference.parameter_name(*reference.parameter(other)),
            .is_used_twice = count_readers(suspect, other) > 1,
            .is_own_elsewhere = count_readers(suspect, weight) > 0};
  }
  if (deviation_in_any_order(a, b) <= kExactRelation)
    return {name, find_rearrangement(a, b, kExactRelation) ? kTransposed : kReordered};
  LineFit fit;
  for (int64_t i = 0; i < numel(a); ++i) fit.add(doubles(a)[i], doubles(b)[i]);
  if (numel(a) > 2 && fit.unexplained_squares() <= kExactRelation * kExactRelation * fit.total_squares()) {
    const bool shifted = std::abs(fit.offset()) > kExactRelation * metrics.tally.all.max_reference;
    return {name, kScaled, fit.factor(), shifted ? std::optional(fit.offset()) : std::nullopt};
  }
  const bool is_unrelated = metrics.cosine < kRelatedCosine && 2 * count_outside(a, b, {}) > numel(a);
  return {name, is_unrelated ? kUnrelated : kStale, metrics.rel_l2, {}, metrics.worst.index};
}

WeightName weight_name(const Program& program, StepId reader, NodeId weight) {
  if (const Parameter* parameter = program.parameter(weight)) return {program.parameter_name(*parameter)};
  const Step& step = program.steps[reader];
  const StepId maker = program.origin(weight);
  return {step.argument_name(*std::ranges::find(step.operands, weight, &Operand::node)), short_name(step),
          maker != kNone && computes_weight(program, maker) ? short_name(program.steps[maker]) : ""};
}

size_t count_readers(Suspect& suspect, NodeId reference_weight) {
  const RunPair& run = suspect.run_pair;
  const auto& steps = suspect.candidate.steps;
  return std::count_if(steps.begin() + run.candidate_entry, steps.begin() + run.end, [&](const Step& step) {
    return std::ranges::any_of(step.operands, [&](const Operand& operand) {
      return operand.is_weight && suspect.pair.same_weight(reference_weight, operand.node);
    });
  });
}

}  // namespace layerdiff
