#pragma once

#include "analyzer/explain/finding.h"
#include "analyzer/judge/assessment.h"

namespace layerdiff {

// A link that differs.
struct Suspect : Trial {
  Suspect(const Assessment& all, size_t link_index, Regions around)
      : Trial(all, link_index, std::move(around)), assessment(all) {}
  const Assessment& assessment;
  const Judgement& judgement = assessment.judgement(index);
  const std::vector<std::pair<StepId, StepId>> pairs =
      paired_steps(*this, {reference_steps, candidate_steps});

  StepId counterpart(Side side, StepId step) const {
    return side == Side::kReference ? matching.candidate_of(step) : matching.reference_of(step);
  }
};

constexpr Side kSides[]{Side::kReference, Side::kCandidate};

inline Side other_side(Side side) { return side == Side::kReference ? Side::kCandidate : Side::kReference; }

inline Explanation at_step(Side side, StepId step, Explanation explanation) {
  (side == Side::kReference ? explanation.reference_step : explanation.candidate_step) = step;
  return explanation;
}

// Empty if it does not fit.
using Hypothesis = std::optional<Explanation>(Suspect&);
Hypothesis received_from_ranks, input_fault, non_finite, training_mode, kernel_fault, wrong_token,
    position_offset, wrong_folded_norm, wrong_weights, weights_not_in_sketch, written_out_attention_fault,
    wrong_argument, exchanged_layers, reordered_rows, fused_attention_fault, rotary_fault, view_for_permute,
    guessed_argument, wrong_layout, missing_batch_dimension, missing_or_extra_step, missing_span,
    different_steps, wrong_output, other_rows, lazy_conjugation, wrong_tensor_argument, unproved_argument,
    misread_mask, kept_state, other_loop_count, overwritten_tensor, other_tensor_read, misread_input,
    other_rotary_base, other_fill, wrong_output_shape, exchanged_operands, other_attention_split,
    batch_for_sequence, other_convention, other_padding, other_prompt, other_window, wrong_gain,
    other_rotary_scaling;

// The first hypothesis that reproduces the values, or the cause "unknown".
Explanation first_that_fits(Suspect& suspect);

// For a link that was judged in slices: a mistake that is found in one and proved in all.
std::optional<Explanation> proved_in_slices(const Suspect& whole);

// Whether the changes are of arguments, steps and weights alone, and so hold for any input.
bool holds_for_any_input(const Trial& trial, const std::pair<Side, Changes>& remedy);

// Two linear layers in a row, whose units between them the candidate has reordered or rescaled.
struct Regauged {
  StepId last = kNone;
  // For each weight of the two, the candidate's with that undone. Empty if it has none.
  std::map<NodeId, std::optional<Array>> weights;
};
std::optional<Regauged> regauged_layers(Suspect& suspect);
std::optional<Explanation> wrong_weights_among(Suspect& suspect,
                                               const std::map<NodeId, std::optional<Array>>& offered);

// A call that is given the reference's batch, and returns another number of samples. No link need differ.
std::optional<Explanation> fixed_batch(const Bench& bench, const RunPair& run_pair);

// The side whose region alone reads what an earlier call has left.
std::optional<Side> state_read(const Suspect& suspect);
bool has_unlike_arguments(const Suspect& suspect);
// Whether two steps come from one place in the program's code.
bool is_same_line(const Program& program, StepId a, StepId b);
// Whether one holds some or all of the other's values, as a view would.
bool is_part_of(const Array& part, const Array& whole);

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

}  // namespace layerdiff
