#pragma once

#include "analyzer/explain/finding.h"
#include "analyzer/judge/assessment.h"

namespace layerdiff {

// A link that differs.
struct Suspect : Trial {
  Suspect(const Assessment& assessment, size_t index)
      : Trial(assessment, index, assessment.regions(index)), judgement(assessment.judgement(index)) {}
  const Judgement& judgement;
};

// Empty if it does not fit.
using Hypothesis = std::optional<Explanation>(Suspect&);
Hypothesis received_from_ranks, input_fault, non_finite, training_mode, kernel_fault, wrong_token,
    position_offset, wrong_folded_norm, wrong_weights, written_out_attention_fault, wrong_argument,
    exchanged_layers, reordered_rows, fused_attention_fault, rotary_fault, view_for_permute, guessed_argument,
    wrong_layout, missing_batch_dimension, missing_or_extra_step, missing_span, different_steps, wrong_output,
    other_rows, lazy_conjugation;

// The first hypothesis that reproduces the values, or the cause "unknown".
Explanation explain(Suspect& suspect);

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
