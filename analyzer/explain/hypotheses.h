#pragma once

#include "analyzer/explain/finding.h"
#include "analyzer/judge/judgement.h"

namespace layerdiff {

// A link that differs.
struct Suspect {
  Trial& trial;
  const Judgement& judgement;
  const Program& reference = trial.pair.reference;
  const Program& candidate = trial.pair.candidate;
};

using Hypothesis = std::optional<Explanation> (*)(Suspect&);

// The first hypothesis that reproduces the values, or the cause "unknown".
Explanation explain(Suspect& suspect);

std::optional<Explanation> received_from_ranks(Suspect& suspect);
std::optional<Explanation> input_fault(Suspect& suspect);
std::optional<Explanation> non_finite(Suspect& suspect);
std::optional<Explanation> training_mode(Suspect& suspect);
std::optional<Explanation> kernel_fault(Suspect& suspect);
std::optional<Explanation> wrong_token(Suspect& suspect);
std::optional<Explanation> position_offset(Suspect& suspect);
std::optional<Explanation> wrong_folded_norm(Suspect& suspect);
std::optional<Explanation> wrong_weights(Suspect& suspect);
std::optional<Explanation> written_out_attention_fault(Suspect& suspect);
std::optional<Explanation> wrong_argument(Suspect& suspect);
std::optional<Explanation> exchanged_layers(Suspect& suspect);
std::optional<Explanation> reordered_rows(Suspect& suspect);
std::optional<Explanation> fused_attention_fault(Suspect& suspect);
std::optional<Explanation> rotary_fault(Suspect& suspect);
std::optional<Explanation> view_for_permute(Suspect& suspect);
std::optional<Explanation> guessed_argument(Suspect& suspect);
std::optional<Explanation> wrong_layout(Suspect& suspect);
std::optional<Explanation> missing_batch_dimension(Suspect& suspect);
std::optional<Explanation> missing_or_extra_step(Suspect& suspect);
std::optional<Explanation> missing_span(Suspect& suspect);
std::optional<Explanation> different_steps(Suspect& suspect);

// The reference's steps from the last results that the candidate's region computes too.
std::vector<StepId> unexplained_steps(Suspect& suspect);
// The first submodule of a composite whose result the candidate does not compute. 0 if none.
ModuleId part_of_composite(Suspect& suspect);
// Of the first head. Empty if that cannot be told.
std::optional<bool> attention_scores_agree(Suspect& suspect);
Explanation shifted_positions(double first, double offset, Proof proof);

// A dropped clamp or eps shows as a NaN a step later. The finding then leads with that.
Explanation with_non_finite_sequel(Suspect& suspect, Explanation explanation);

Names names_of(const Program& program, const std::vector<StepId>& steps);

mistake::Setting setting_of(const Step& step, size_t argument, const Value& reference,
                            const Value& candidate);

WeightName weight_name(const Program& program, StepId reader, NodeId weight);
// For a weight that the reference's step reads.
WeightRelation relate_weights(Suspect& suspect, StepId reader, NodeId weight, const Array& wanted,
                              const Array& got);
// How many steps of the candidate's run read a weight with these contents.
size_t count_readers(Suspect& suspect, NodeId reference_weight);

// The steps of the two regions that are counterparts, matched or else of one kind and in order.
std::vector<std::pair<StepId, StepId>> paired_steps(const Trial& trial);

}  // namespace layerdiff
