#include "analyzer/explain/weight_relation.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

NodeId equal_parameter(Suspect& suspect, const Array& values) {
  const Program& reference = suspect.reference;
  for (const Step& step : reference.steps) {
    for (const Operand& operand : step.operands) {
      const Parameter* parameter = operand.is_weight ? reference.parameter(operand.node) : nullptr;
      if (parameter == nullptr || reference.numel(operand.node) != numel(values)) continue;
      const auto other = readable_values(reference, operand.node);
      if (other && deviation(*other, values) <= kExactRelation) return operand.node;
    }
    if (step.scope().run > suspect.trial.alignment.run_pairs[suspect.trial.link.run_pair].run->number) break;
  }
  return kNone;
}

}  // namespace

WeightRelation relate_weights(Suspect& suspect, NodeId weight, const Array& wanted, const Array& got) {
  const Array a = to_doubles(wanted), b = to_doubles(got);
  const Metrics metrics = measure(a, b);
  if (metrics.tally.non_finite_mismatches > 0)
    return {"non-finite", "holds NaN or Inf", "check how it is loaded"};
  if (const auto [low, high] = std::ranges::minmax(doubles(b)); low == high && numel(b) > 1) {
    return {"not loaded", fmt::format("is all {:g}, as if it had never been loaded", low),
            "load it; buffers need loading as well as parameters"};
  }
  for (const DType narrow : {DType::kFloat16, DType::kBFloat16}) {
    if (std::ranges::equal(doubles(a), doubles(b),
                           [&](double x, double y) { return rounded_to(narrow, x) == y; })) {
      return {"rounded", fmt::format("is the reference's rounded to {}", info(narrow).name),
              "save and load it as float32"};
    }
  }
  if (const NodeId other = equal_parameter(suspect, got); other != kNone) {
    const char* sequel = count_readers(suspect, other) > 1    ? ", which is thus used twice"
                         : count_readers(suspect, weight) > 0 ? ", and its own is in another layer"
                                                              : "";
    return {"misplaced",
            "holds the reference's " + suspect.reference.parameter_name(*suspect.reference.parameter(other)) +
                sequel,
            "load each tensor by its own name"};
  }
  if (deviation_in_any_order(a, b) <= kExactRelation) {
    const bool is_transposed = describe_rearrangement(a, b, kExactRelation).has_value();
    return {"rearranged",
            is_transposed ? "is the reference's transposed" : "is the reference's in another order",
            "load it in the reference's layout"};
  }
  LineFit fit;
  for (int64_t i = 0; i < numel(a); ++i) fit.add(doubles(a)[i], doubles(b)[i]);
  if (numel(a) > 2 && fit.unexplained_squares() <= kExactRelation * kExactRelation * fit.total_squares()) {
    const bool shifted = std::abs(fit.offset()) > kExactRelation * metrics.tally.all.max_reference;
    return {"scaled",
            fmt::format("is the reference's times {:.6g}{}", fit.factor(),
                        shifted ? fmt::format(" {:+.6g}", fit.offset()) : ""),
            "load it unchanged"};
  }
  if (metrics.cosine < kRelatedCosine) {
    return {"not loaded", "is unrelated to the reference's, as if it had never been loaded",
            "load it; check that its name matches the checkpoint's"};
  }
  return {"stale",
          fmt::format("differs from the reference's by rel {:.1e}, most at {}", metrics.rel_l2,
                      to_string(metrics.worst_index)),
          "export the weights again from the reference's checkpoint"};
}

std::string weight_name(const Program& program, StepId reader, NodeId weight) {
  if (const Parameter* parameter = program.parameter(weight)) return program.parameter_name(*parameter);
  const Step& step = program.steps[reader];
  return short_name(step) + "'s " +
         step.argument_name(*std::ranges::find(step.operands, weight, &Operand::node));
}

size_t count_readers(Suspect& suspect, NodeId reference_weight) {
  const RunPair& call = suspect.trial.alignment.run_pairs[suspect.trial.link.run_pair];
  const auto& steps = suspect.candidate.steps;
  return std::count_if(steps.begin() + call.candidate_entry, steps.begin() + call.end, [&](const Step& step) {
    return std::ranges::any_of(step.operands, [&](const Operand& operand) {
      return operand.is_weight && suspect.trial.pair.same_weight(reference_weight, operand.node);
    });
  });
}

}  // namespace layerdiff
