#include <algorithm>
#include <numeric>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

// Steps that write the same values are not what moved them.
bool is_in_views(Suspect& suspect) {
  if (suspect.reference_steps.empty() || suspect.candidate_steps.empty()) return false;
  const auto own = suspect.reference_value(suspect.reference.result(suspect.reference_steps.back())),
             other = suspect.candidate_value(suspect.candidate.result(suspect.candidate_steps.back()));
  return own && other && deviation(*own, *other) <= suspect.allowance();
}

mistake::Rearranged rearranged(Suspect& suspect, const Array& wanted, const Array& got, double allowed) {
  mistake::Rearranged result{got.shape, find_rearrangement(wanted, got, allowed)};
  if (suspect.reference_steps.size() == 1 && suspect.candidate_steps.size() == 1 &&
      suspect.has_unmatched_steps() && !is_in_views(suspect)) {
    result.operators = {short_name(suspect.reference.steps[suspect.reference_steps[0]]),
                        short_name(suspect.candidate.steps[suspect.candidate_steps[0]])};
  }
  return result;
}

// The same values in some order, once a factor is taken out: queries may be scaled before or after the
// product.
std::optional<Array> at_scale_of(const Array& offered, const Array& wanted) {
  if (!comparable(wanted, offered) || offered.dtype != DType::kFloat64) return std::nullopt;
  const Moments target = moments(wanted);
  const double factor = target.magnitude / moments(offered).magnitude;
  Array scaled = mapped(offered, [&](double value) { return value * factor; });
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
  std::vector<Array> offered;
  for (const StepId id : suspect.candidate_steps) {
    for (const Operand& operand : suspect.candidate.steps[id].operands) {
      if (auto values = operand.is_weight ? std::nullopt : suspect.candidate_value(operand.node))
        offered.push_back(*values);
    }
  }
  for (const StepId id : suspect.reference_steps) {
    Changes changes;
    std::optional<std::pair<Array, Array>> example;
    for (const Operand& operand : suspect.reference.steps[id].operands) {
      const auto wanted = operand.is_weight ? std::nullopt : suspect.reference_value(operand.node);
      for (const Array& other : offered) {
        const auto rescaled = wanted ? at_scale_of(other, *wanted) : std::nullopt;
        if (!wanted || !rescaled) continue;
        const auto arranged = in_shape_of(*rescaled, *wanted);
        if (!arranged || deviation(*wanted, *arranged) <= kSameReplayed) continue;
        changes.values[operand.node] = *arranged;
        if (!example) example = {*wanted, *arranged};
      }
    }
    const auto proof = example ? suspect.reference_reproduces(changes) : std::nullopt;
    if (!proof || !example) continue;
    mistake::Rearranged operand = rearranged(suspect, example->first, example->second, kSameReplayed);
    operand.reader = short_name(suspect.reference.steps[id]);
    return Explanation{Cause::kLayout, operand, proof, id};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> wrong_layout(Suspect& suspect) {
  if (suspect.wanted() == nullptr || suspect.got() == nullptr) return std::nullopt;
  const double residual = deviation_in_any_order(*suspect.wanted(), *suspect.got());
  const double allowed = std::min(
      suspect.allowance(), kSortedShare * suspect.deviation_between(*suspect.wanted(), *suspect.got()));
  if (residual >= allowed) return rearranged_operands(suspect);
  const mistake::Rearranged order =
      rearranged(suspect, *suspect.wanted(), *suspect.got(), suspect.allowance());
  // That both give the same values once sorted does not yet say what moved them.
  Explanation explanation{Cause::kLayout, order,
                          order.how ? std::optional(Proof{Proof::kObserved, residual}) : std::nullopt};
  explanation.is_in_views = is_in_views(suspect);
  return explanation;
}

// The same step on the same values, where a missing dimension makes it work along another axis.
std::optional<Explanation> missing_batch_dimension(Suspect& suspect) {
  const auto input = std::ranges::find_if(suspect.links, [&](const Link& link) {
    return link.role == LinkRole::kInput && link.run_pair == suspect.link.run_pair &&
           suspect.reference.shape(link.reference).size() != suspect.candidate.shape(link.candidate).size();
  });
  if (input == suspect.links.end()) return std::nullopt;
  Changes changes;
  for (const auto& [step, other] : suspect.pairs) {
    for (const auto& [wanted, offered] :
         corresponding_operands(suspect.pair, suspect.matching, step, other)) {
      const auto values = suspect.reference_value(wanted->node);
      const Shape& shape = suspect.candidate.shape(offered->node);
      if (values && values->shape != shape && numel(*values) == numel(shape))
        changes.values[wanted->node] = reshaped(*values, shape);
    }
  }
  const auto proof = changes.values.empty() ? std::nullopt : suspect.reference_reproduces(changes);
  if (!proof) return std::nullopt;
  const mistake::InputRank rank{suspect.reference.shape(input->reference),
                                suspect.candidate.shape(input->candidate),
                                names_of(suspect.reference, suspect.reference_steps)};
  return Explanation{
      .cause = Cause::kInputShape, .what = rank, .proof = proof, .at_input = true, .spreads = true};
}

}  // namespace layerdiff
