#include "analyzer/explain/blame.h"

#include <algorithm>

namespace layerdiff {
namespace {

// The reference's module with the name of the candidate's, or of the nearest one above it.
ModuleId namesake(const Pair& pair, ModuleId candidate_module, ModuleId reference_root) {
  const auto& modules = pair.reference.trace.modules;
  for (ModuleId id = candidate_module; id != 0; id = pair.candidate.trace.modules[id].parent) {
    const std::string& name = pair.candidate.module_name(id);
    for (ModuleId other = reference_root;
         other < modules.size() && (other == reference_root || modules[other].parent != 0); ++other) {
      if (modules[other].name == name && !name.empty()) return other;
    }
  }
  return 0;
}

// A container has no code of its own.
bool is_container(const Program& program, ModuleId module) {
  const std::string& type = program.trace.modules[module].type;
  return type.find("Sequential") != std::string::npos || type.find("ModuleList") != std::string::npos;
}

// The innermost module that holds the steps. Where that is just the model or a list of its layers, the first
// of them say more.
ModuleId module_around(const Program& program, const std::vector<StepId>& steps) {
  ModuleId common = program.steps[steps[0]].module(), first = common;
  bool has_own_step = false;
  for (const StepId id : steps) {
    common = program.common_ancestor(common, program.steps[id].module());
    if (program.trace.modules[common].parent != 0 && !is_container(program, common)) first = common;
  }
  for (const StepId id : steps) has_own_step |= program.steps[id].module() == common;
  return has_own_step ? common : first;
}

ModuleId with_code(const Program& program, ModuleId module, ModuleId inside) {
  if (module == 0 || !is_container(program, module)) return module;
  while (inside != 0 && inside != module && program.trace.modules[inside].parent != module)
    inside = program.trace.modules[inside].parent;
  return inside != 0 ? inside : module;
}

// Where a tensor got the order of its elements. The next layer may only flatten it again.
const Scope* where_ordered(const Program& program, NodeId node, const Region& region) {
  const bool is_flat = program.geometry(node).is_contiguous();
  const Scope* view = program.viewed_in(node);
  if (!region.steps.empty() && (view == nullptr || is_flat))
    return &program.steps[region.steps.back()].scope();
  for (const NodeId earlier : program.nodes_on(program.snapshot_id(node))) {
    if (is_flat && program.viewed_in(earlier) != nullptr && program.geometry(earlier).is_contiguous() &&
        program.numel(earlier) == program.numel(node)) {
      return program.viewed_in(earlier);
    }
  }
  return view;
}

// For steps that only the candidate has, and for views.
ModuleId module_between(const Trial& trial, StepId extra, ModuleId root) {
  const Program &reference = trial.reference, &candidate = trial.candidate;
  const Link& link = trial.link;
  const StepId origin = reference.origin(link.reference);
  const ModuleId before = origin != kNone ? reference.steps[origin].module() : 0;
  const ModuleId after =
      link.reference_reader != kNone ? reference.steps[link.reference_reader].module() : root;
  const ModuleId common = before == 0 ? root : reference.common_ancestor(before, after);
  if (extra == kNone) {
    const Scope* view = where_ordered(reference, link.reference, trial.regions.reference);
    return view != nullptr && view->module != 0 ? view->module : with_code(reference, common, before);
  }
  const Step& step = candidate.steps[extra];
  const auto run = candidate.runs.find(step.run());
  const bool is_announced = run != candidate.runs.end() && run->second.inputs_announced;
  const ModuleId named = namesake(trial.pair, step.module(), root);
  if (named != 0 && (is_announced || step.scope().call != 0)) return named;
  // A factor or an offset on a layer's result reads as a fault of that layer.
  const bool is_adjustment = step.is(Op::kArithmetic) && step.parents.size() == 1;
  if (is_adjustment && before != 0 && !is_announced) return before;
  return named != 0 ? named : with_code(reference, common, before);
}

}  // namespace

Place place_of(const Program& reference, ModuleId module, int64_t run) {
  Place place{reference.module_name(module), reference.trace.modules[module].type, run};
  const ModuleId root = reference.root_of(module != 0 ? module : reference.runs.at(run).module);
  const auto& modules = reference.trace.modules;
  if (reference.models.size() > 1) {
    const auto earlier = std::ranges::count_if(reference.models, [&](ModuleId other) {
      return other < root && modules[other].type == modules[root].type;
    });
    place.model = modules[root].type + (earlier > 0 ? "#" + std::to_string(earlier + 1) : "");
  }
  place.rank = reference.rank();
  return place;
}

Blame blame(const Trial& trial, const Explanation& explanation) {
  const Program &reference = trial.reference, &candidate = trial.candidate;
  const Link& link = trial.link;
  const Matching& matching = trial.matching;
  const Run& run = *trial.alignment.run_pairs[link.run_pair].run;
  Blame result{{}, explanation.module, explanation.reference_step, explanation.candidate_step};
  if (result.reference_step == kNone) result.reference_step = matching.reference_of(result.candidate_step);
  if (result.candidate_step == kNone) result.candidate_step = matching.candidate_of(result.reference_step);

  std::vector<StepId> suspects = explanation.is_in_views ? std::vector<StepId>() : trial.reference_steps;
  if (!explanation.span.empty()) suspects = explanation.span;
  if (result.reference_step != kNone) suspects = {result.reference_step};
  const auto is_in_run = [&](StepId id) { return std::ranges::binary_search(run.steps, id); };
  const bool reaches_into_run = std::ranges::any_of(suspects, is_in_run);
  if (reaches_into_run) std::erase_if(suspects, std::not_fn(is_in_run));
  // A mask or a table that feeds the region from elsewhere is rarely the fault, and would widen the blame.
  const auto is_activation = [&](StepId id) { return reference.steps[id].follows_layer; };
  if (std::ranges::any_of(suspects, is_activation)) std::erase_if(suspects, std::not_fn(is_activation));
  const auto is_side_branch = [&](StepId id) { return reference.steps[id].module() == run.module; };
  if (!suspects.empty() && !is_side_branch(suspects.back())) std::erase_if(suspects, is_side_branch);

  if (result.reference_step == kNone)
    result.reference_step = suspects.empty() ? link.reference_reader : suspects.back();
  const StepId extra =
      trial.candidate_steps.empty() || explanation.is_in_views ? kNone : trial.candidate_steps.back();
  if (result.candidate_step == kNone) result.candidate_step = extra != kNone ? extra : link.candidate_reader;
  // Padding that only the candidate does is meant for the layer that reads it.
  if (result.module == 0 && link.misshapen && extra != kNone && matching.reference_of(extra) == kNone &&
      candidate.steps[extra].is(Op::kPads) && link.reference_reader != kNone) {
    result.module = reference.steps[link.reference_reader].module();
  }
  if (result.module == 0 && reaches_into_run) {
    result.module = module_around(reference, suspects);
    for (const StepId id : suspects) {
      const ModuleId module = reference.steps[id].module();
      if (module != result.module && std::ranges::count(result.span, module) == 0)
        result.span.push_back(module);
    }
  } else if (result.module == 0 && run.module != 0) {
    result.module =
        module_between(trial, explanation.candidate_step != kNone ? explanation.candidate_step : extra,
                       reference.root_of(run.module));
  }

  const auto site = [](const Program& program, StepId step, NodeId node, bool is_view) -> SiteId {
    if (const Scope* view = program.viewed_in(node); is_view && view != nullptr) return view->site;
    return step == kNone ? 0 : program.steps[step].scope().site;
  };
  const bool is_view =
      explanation.is_in_views || (trial.reference_steps.empty() && trial.candidate_steps.empty());
  result.reference_site = site(reference, result.reference_step, link.reference, is_view);
  result.candidate_site = site(candidate, result.candidate_step, link.candidate, is_view);

  result.place = place_of(reference, result.module, run.number);
  result.place.generation_step = trial.alignment.run_pairs[link.run_pair].generation_step;
  const bool is_fed_back = !suspects.empty() && !reaches_into_run &&
                           !reference.steps[suspects.back()].parents.empty() &&
                           link.reference_reader != kNone && !reference.is_float(link.reference);
  if (explanation.at_input || is_fed_back || link.role == LinkRole::kAfterwards) {
    result.place.module =
        explanation.at_input || link.role != LinkRole::kAfterwards ? kInputModule : kOutputModule;
    result.place.type.clear();
    result.module = 0;
  }
  return result;
}

}  // namespace layerdiff
