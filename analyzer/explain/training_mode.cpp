#include <algorithm>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

StepId first_in_training(const Program& program, const std::vector<StepId>& steps) {
  const auto found =
      std::ranges::find_if(steps, [&](StepId id) { return program.steps[id].is_in_training_mode(); });
  return found == steps.end() ? kNone : *found;
}

// Dropout in eval mode does nothing, so only its module call shows where it is.
ModuleId idle_dropout(const Suspect& suspect) {
  const Program& program = suspect.reference;
  const SnapshotId wanted = program.identity(suspect.link.reference);
  for (const ModuleCall& call : program.calls) {
    if (call.outputs.size() == 1 && program.snapshot_id(call.outputs[0].node) == wanted &&
        program.trace.modules[call.module].type.find("Dropout") != std::string::npos) {
      return call.module;
    }
  }
  return 0;
}

// Switches the step to eval mode.
Changes in_eval_mode(const Program& program, StepId id) {
  Changes changes;
  const Step& step = program.steps[id];
  for (size_t index = 0; index < step.op->arguments.size(); ++index) {
    if (step.has_role(index, Arg::kTrain | Arg::kUsesBatch))
      changes.arguments[{id, index}] = {ValueKind::kBool};
    if (step.has_role(index, Arg::kAttentionDropout)) changes.arguments[{id, index}] = {ValueKind::kFloat};
  }
  return changes;
}

}  // namespace

std::optional<Explanation> training_mode(Suspect& suspect) {
  const StepId wanted = first_in_training(suspect.reference, suspect.reference_steps);
  const StepId offered = first_in_training(suspect.candidate, suspect.candidate_steps);
  if (wanted == kNone && offered == kNone) return std::nullopt;
  const Step& step = offered != kNone ? suspect.candidate.steps[offered] : suspect.reference.steps[wanted];
  const bool both = wanted != kNone && offered != kNone;
  if (both && !step.is_random()) return std::nullopt;

  mistake::TrainingMode mode{short_name(step), wanted != kNone, offered != kNone};
  std::optional<Proof> proof;
  if (both) {
    const auto first = suspect.reference_with(in_eval_mode(suspect.reference, wanted));
    const auto second = suspect.candidate_with(in_eval_mode(suspect.candidate, offered));
    if (first && second && deviation(*first, *second) <= suspect.allowance())
      proof = {Proof::kRepaired, deviation(*first, *second)};
  } else {
    proof = offered != kNone ? suspect.candidate_repaired(in_eval_mode(suspect.candidate, offered))
                             : suspect.reference_reproduces(in_eval_mode(suspect.reference, wanted));
  }
  // Training moves a norm's statistics, so from the second call on eval mode no longer undoes it.
  for (const auto& [reference_step, candidate_step] : suspect.pairs) {
    if (proof || both || step.is_random() || (reference_step != wanted && candidate_step != offered))
      continue;
    if (wanted != kNone) {
      Changes changes = in_eval_mode(suspect.reference, wanted);
      for (const Operand& weight : suspect.reference.steps[wanted].operands) {
        const Operand* other =
            counterpart_weight(suspect.pair, suspect.matching, wanted, weight, candidate_step).first;
        if (other == nullptr ||
            !suspect.reference.steps[wanted].has_role(weight.argument, Arg::kMean | Arg::kVariance))
          continue;
        if (const auto values = suspect.candidate_value(other->node)) changes.values[weight.node] = *values;
      }
      proof = suspect.reference_reproduces(changes);
    } else {
      Changes changes = in_eval_mode(suspect.reference, reference_step);
      for (auto& [place, value] : changes.arguments) value.integer = 1;
      proof = suspect.reference_reproduces(changes);
    }
    mode.statistics_moved = true;
  }
  const ModuleId module = wanted == kNone && step.is(Op::kDropout) ? idle_dropout(suspect) : 0;
  return spreading({Cause::kTrainingMode, mode, proof, wanted, offered, module});
}

}  // namespace layerdiff
