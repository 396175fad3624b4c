#include "analyzer/contract/generation.h"

namespace layerdiff {
namespace {

// A model with no cache is given its whole sequence again.
bool extends(const Program& program, NodeId earlier, NodeId later) {
  if (program.numel(later) != program.numel(earlier) + 1) return false;
  const auto a = readable_values(program, earlier), b = readable_values(program, later);
  return a && b && a->dtype == b->dtype &&
         std::ranges::equal(bytes_of(*a), bytes_of(*b).first(bytes_of(*a).size()));
}

}  // namespace

bool has_state(const Program& program, const Run& run) {
  const auto is_earlier = [&](StepId id) {
    const Run* other = program.run_of(id);
    return other != nullptr && other != &run && other->module == run.module;
  };
  // Beam search puts the rows of a cache in another order between two runs.
  const auto is_left = [&](StepId id) {
    const Step& step = program.steps[id];
    return is_earlier(id) ||
           (step.run() == kNoRun && step.is(Op::kTakesRows) && program.is_float(step.result()) &&
            std::ranges::any_of(step.parents, is_earlier));
  };
  return std::ranges::any_of(
      run.steps, [&](StepId id) { return std::ranges::any_of(program.steps[id].parents, is_left); });
}

bool is_fed_back(const Program& program, NodeId input) {
  const StepId origin = program.origin(input);
  if (origin == kNone) return false;
  const auto in_run = [&](StepId step) { return program.steps[step].run() != kNoRun; };
  return in_run(origin) ||
         std::ranges::any_of(reach(program, {origin}, &Step::parents, std::not_fn(in_run)), in_run);
}

NodeId indices_of(const Program& program, StepId lookup) {
  for (const Operand& operand : program.steps[lookup].operands) {
    if (!program.is_float(operand.node)) return operand.node;
  }
  return kNone;
}

StepId token_lookup(const Program& program, const Run& run) {
  StepId found = kNone;
  for (const StepId id : run.steps) {
    const Step& step = program.steps[id];
    if (!step.is(Op::kLookup) || !step.has_weights() || indices_of(program, id) == kNone) continue;
    const StepId origin = program.origin(indices_of(program, id));
    if (origin == kNone || program.steps[origin].run() != run.number) return id;
    if (found == kNone && !program.steps[origin].follows_layer) found = id;
  }
  return found;
}

int64_t tokens_at(const Program& program, StepId lookup) {
  const NodeId indices = lookup == kNone ? kNone : indices_of(program, lookup);
  return indices == kNone || program.shape(indices).empty() ? 0 : program.shape(indices).back();
}

bool scores_tokens(const Program& program, const Run& run, NodeId output) {
  return !program.shape(output).empty() && std::ranges::any_of(run.steps, [&](StepId id) {
    const Step& step = program.steps[id];
    const NodeId table = step.is(Op::kLookup) ? main_weight(program, step) : kNone;
    return table != kNone && program.shape(table).size() == 2 &&
           program.shape(table)[0] == program.shape(output).back();
  });
}

Shape token_ids(const Program& program, NodeId tokens) {
  const bool fits =
      tokens != kNone && !program.is_float(tokens) && squeezed(program.shape(tokens)).size() <= 1;
  const auto values = fits ? readable_values(program, tokens) : std::nullopt;
  if (!values) return {};
  const Array ids = to_doubles(*values);
  return {doubles(ids).begin(), doubles(ids).end()};
}

std::map<int64_t, int64_t> generation_steps(const Program& program) {
  std::map<int64_t, int64_t> steps;
  std::map<ModuleId, std::pair<int64_t, NodeId>> latest;  // each model's run, and its tokens
  for (const auto& [number, run] : program.runs) {
    const StepId lookup = token_lookup(program, run);
    if (lookup == kNone) continue;
    const NodeId tokens = indices_of(program, lookup);
    if (const auto before = latest.find(run.module); before != latest.end()) {
      const auto [earlier, earlier_tokens] = before->second;
      if (has_state(program, run) || extends(program, earlier_tokens, tokens))
        steps[number] = steps[earlier] + 1;
    }
    latest[run.module] = {number, tokens};
  }
  return steps;
}

}  // namespace layerdiff
