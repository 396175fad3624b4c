// A composite, such as nn.TransformerEncoderLayer in inference, is one operator. This opens it, to say which
// part is at fault.
#include <algorithm>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

const Operand* operand_named(const Step& step, std::string_view name) {
  const auto found =
      std::ranges::find_if(step.operands, [&](const Operand& in) { return step.argument_name(in) == name; });
  return found == step.operands.end() ? nullptr : &*found;
}

Argument argument_named(Trial& trial, const Step& step, const std::string& name) {
  if (name == "true" || name == "false") return {ValueKind::kBool, name == "true" ? 1 : 0};
  if (name.starts_with('['))
    return {.kind = ValueKind::kList,
            .items = {argument_named(trial, step, name.substr(1, name.size() - 2))}};
  if (const Operand* tensor = operand_named(step, name)) {
    const auto values = trial.reference_value(tensor->node);
    if (!values) throw std::bad_optional_access();
    return {.kind = ValueKind::kTensor, .array = *values};
  }
  const Value* value = find_argument(*step.schema, *step.op, name);
  return value == nullptr ? Argument() : Argument{value->kind, value->integer, value->real};
}

// Stages that the candidate computes too clear all those before them.
ModuleId first_missing_stage(Suspect& suspect, const Step& step, std::span<const Stage> stages,
                             Engine& engine) {
  std::vector<Moments> offered;
  for (const StepId id : suspect.candidate_steps) {
    if (const auto values = suspect.candidate_value(suspect.candidate.result(id)))
      offered.push_back(moments(*values));
  }
  std::map<std::string, Argument> results;
  ModuleId missing = 0;
  for (const Stage& stage : stages) {
    std::vector<Argument> arguments(stage.arguments.size());
    std::ranges::transform(stage.arguments, arguments.begin(), [&](const std::string& name) {
      return results.contains(name) ? results[name] : argument_named(suspect, step, name);
    });
    results[stage.result] = {.kind = ValueKind::kTensor,
                             .array = engine.run(stage.name, stage.overload, arguments).at(0)};
    const Moments wanted = moments(results[stage.result].array);
    const Operand* weight = operand_named(step, stage.weight);
    const Parameter* parameter = weight != nullptr ? suspect.reference.parameter(weight->node) : nullptr;
    if (std::ranges::any_of(offered,
                            [&](const Moments& other) { return distance(wanted, other) <= kSameStage; })) {
      missing = 0;
    } else if (missing == 0) {
      missing = parameter != nullptr ? parameter->module : step.module();
    }
  }
  return missing;
}

}  // namespace

ModuleId part_of_composite(Suspect& suspect) try {
  if (suspect.reference_steps.empty() || suspect.candidate_steps.size() < 2) return 0;
  const Step& step = suspect.reference.steps[suspect.reference_steps.back()];
  const std::vector<Stage> stages = stages_of(*step.schema, *step.op);
  Engine* engine = stages.empty() ? nullptr : suspect.engine.get();
  return engine != nullptr ? first_missing_stage(suspect, step, stages, *engine) : 0;
} catch (const std::exception&) {
  return 0;  // the whole is then to blame
}

}  // namespace layerdiff
