#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "analyzer/explain/explanation.h"
#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

Explanation describe_layout(Suspect& suspect, const Array& wanted, const Array& got, double allowed,
                            std::string proof) {
  Trial& trial = suspect.trial;
  Explanation explanation{.cause = "layout", .proof = std::move(proof), .signature = "rearranged"};
  explanation.message = describe_rearrangement(wanted, got, allowed)
                            .value_or(fmt::format("your {} holds the reference's values in another order",
                                                  to_string(got.shape)));
  explanation.fix = "use the reference's permute or transpose there: view and reshape never move elements";
  if (trial.reference_steps.size() == 1 && trial.candidate_steps.size() == 1 && trial.has_unmatched_steps()) {
    const std::string theirs = list_steps(suspect.reference, trial.reference_steps);
    explanation.message += fmt::format(": it runs {} where the reference runs {}",
                                       list_steps(suspect.candidate, trial.candidate_steps), theirs);
    explanation.fix = "use " + theirs;
  }
  return explanation;
}

// The same values in some order, once a factor is taken out: queries may be scaled before or after the
// product.
std::optional<Array> at_scale_of(const Array& offered, const Array& wanted) {
  if (!comparable(wanted, offered) || offered.dtype != DType::kFloat64) return std::nullopt;
  const Moments target = moments(wanted);
  const double factor = target.magnitude / moments(offered).magnitude;
  Array scaled = make_array(offered.dtype, offered.shape);
  std::ranges::transform(doubles(offered), doubles(scaled).begin(),
                         [&](double value) { return value * factor; });
  return distance(target, moments(scaled)) <= kSameReplayed ? std::optional(scaled) : std::nullopt;
}

// The candidate's operand in the shape of the reference's. Keys are often held transposed.
std::optional<Array> in_shape_of(const Array& offered, const Array& wanted) {
  if (squeezed(offered.shape) == squeezed(wanted.shape)) return reshaped(offered, wanted.shape);
  std::vector<size_t> order(offered.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (order.size() < 2) return std::nullopt;
  std::iter_swap(order.end() - 1, order.end() - 2);
  const Array flipped = permuted(offered, order);
  return squeezed(flipped.shape) == squeezed(wanted.shape) ? std::optional(reshaped(flipped, wanted.shape))
                                                           : std::nullopt;
}

// A step that the candidate writes out by hand may be fed the right values in the wrong order.
std::optional<Explanation> rearranged_operands(Suspect& suspect) {
  Trial& trial = suspect.trial;
  std::vector<Array> offered;
  for (const StepId id : trial.candidate_steps) {
    for (const Operand& operand : suspect.candidate.steps[id].operands) {
      if (auto values = operand.is_weight ? std::nullopt : trial.candidate_value(operand.node))
        offered.push_back(*values);
    }
  }
  for (const StepId id : trial.reference_steps) {
    Changes changes;
    std::optional<std::pair<Array, Array>> example;
    for (const Operand& operand : suspect.reference.steps[id].operands) {
      const auto wanted = operand.is_weight ? std::nullopt : trial.reference_value(operand.node);
      for (const Array& other : offered) {
        const auto rescaled = wanted ? at_scale_of(other, *wanted) : std::nullopt;
        if (!wanted || !rescaled) continue;
        const auto arranged = in_shape_of(*rescaled, *wanted);
        if (!arranged || deviation(*wanted, *arranged) <= kSameReplayed) continue;
        changes.values[operand.node] = *arranged;
        if (!example) example = {*wanted, *arranged};
      }
    }
    if (const auto residual = example ? trial.reference_reproduces(changes) : std::nullopt;
        residual && example) {
      Explanation explanation = describe_layout(suspect, example->first, example->second, kSameReplayed,
                                                reproduced("with its inputs in your order", *residual));
      explanation.message =
          fmt::format("at the input of {}, {}", short_name(suspect.reference.steps[id]), explanation.message);
      explanation.reference_step = id;
      return explanation;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> wrong_layout(Suspect& suspect) {
  Trial& trial = suspect.trial;
  if (trial.wanted() == nullptr || trial.got() == nullptr) return std::nullopt;
  const double residual = deviation_in_any_order(*trial.wanted(), *trial.got());
  // Sorting alone brings two noisy copies of a large tensor closer together.
  const double allowed =
      std::min(trial.allowance(), kSortedShare * trial.deviation_between(*trial.wanted(), *trial.got()));
  if (residual >= allowed) return rearranged_operands(suspect);
  return describe_layout(
      suspect, *trial.wanted(), *trial.got(), trial.allowance(),
      fmt::format("on your inputs both sides give the same values once sorted (rel {:.0e})", residual));
}

// The same step on the same values, where a missing dimension makes it work along another axis.
std::optional<Explanation> missing_batch_dimension(Suspect& suspect) {
  Trial& trial = suspect.trial;
  const auto input = std::ranges::find_if(trial.alignment.links, [&](const Link& link) {
    return link.role == LinkRole::kInput && link.run_pair == trial.link.run_pair &&
           suspect.reference.geometry(link.reference).shape.size() !=
               suspect.candidate.geometry(link.candidate).shape.size();
  });
  if (input == trial.alignment.links.end()) return std::nullopt;
  Changes changes;
  for (const auto& [step, other] : paired_steps(trial)) {
    for (const auto& [wanted, offered] :
         corresponding_operands(trial.pair, trial.alignment.matching, step, other)) {
      const auto values = trial.reference_value(wanted->node);
      const Shape& shape = suspect.candidate.geometry(offered->node).shape;
      if (values && values->shape != shape && numel(*values) == numel(shape))
        changes.values[wanted->node] = reshaped(*values, shape);
    }
  }
  const auto residual = changes.values.empty() ? std::nullopt : trial.reference_reproduces(changes);
  if (!residual) return std::nullopt;
  const std::string theirs = to_string(suspect.reference.geometry(input->reference).shape);
  return Explanation{
      .cause = "input-shape",
      .message = fmt::format("the input is {} here and {} in the reference, which changes what {} does",
                             to_string(suspect.candidate.geometry(input->candidate).shape), theirs,
                             list_steps(suspect.reference, trial.reference_steps)),
      .proof = reproduced("on tensors of your shape", *residual),
      .fix = "give the input the shape " + theirs + ", as with unsqueeze(0)",
      .signature = "rank",
      .spreads = true,
      .at_input = true};
}

}  // namespace layerdiff
