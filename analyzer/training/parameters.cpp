#include "analyzer/training/parameters.h"

#include <ranges>

#include "analyzer/graph/load.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

const Parameter* declaration_of(const TrainingStep& step, const Slot& slot) {
  const auto& all = step.program->parameters;
  const auto found = std::find_if(all.rbegin(), all.rend(), [&](const Parameter* parameter) {
    return step.storage_of(parameter->tensor) == slot.storage &&
           may_overlap(parameter->tensor.geometry, slot.geometry);
  });
  return found == all.rend() ? nullptr : *found;
}

// The one with the most parameters. A module that was never registered shows as a model of its own.
bool is_in_main_model(const TrainingStep& step, const Slot& slot) {
  std::map<ModuleId, int> counts;
  for (const Parameter* parameter : step.program->parameters)
    ++counts[step.program->root_of(parameter->module)];
  const Parameter* declared = declaration_of(step, slot);
  return declared != nullptr &&
         counts[step.program->root_of(declared->module)] == std::ranges::max(counts | std::views::values);
}

// Empty for a tensor that is computed in each call.
std::optional<ParameterPair::End> end_for(const TrainingStep& step, Tensor view) {
  const Program& program = *step.program;
  // A copy that keeps the layout stands for its source.
  for (NodeId node = program.view(view); declaration_of(step, step.slot_of(view)) == nullptr;) {
    const auto writes = program.writes(node);
    if (writes.size() != 1 || !program.steps[writes[0].step].is(Op::kCopies) ||
        program.steps[writes[0].step].operands.empty() ||
        std::ranges::any_of(step.gradients, [&](const Gradient* it) {
          return step.storage_of(it->parameter) == step.storage_of(view);
        }))
      break;
    const auto source = same_view(program.geometry(writes[0].output), view.geometry,
                                  program.tensor(program.steps[writes[0].step].operands[0].node));
    if (!source) break;
    node = program.view(view = *source);
  }
  for (const Gradient* gradient : step.gradients) {
    if (step.storage_of(gradient->parameter) == step.storage_of(view) &&
        covers(gradient->parameter.geometry, view.geometry))
      return ParameterPair::End{step.slot_of(gradient->parameter), view.geometry};
  }
  const Parameter* declared = declaration_of(step, step.slot_of(view));
  if (declared != nullptr && covers(declared->tensor.geometry, view.geometry))
    return ParameterPair::End{step.slot_of(declared->tensor), view.geometry};
  return program.is_stored(program.view(view))
             ? std::optional(ParameterPair::End{step.slot_of(view), view.geometry})
             : std::nullopt;
}

class ParameterPairing {
 public:
  ParameterPairing(const TrainingStep& reference, const TrainingStep& candidate,
                   std::deque<ParameterPair>& pairs)
      : reference_(reference), candidate_(candidate), pairs_(pairs) {}

  void add_layer(const Pair& pair, const Matching& matching, StepId id) {
    const Step& step = pair.reference.steps[id];
    for (const Share& share : matching.shares_of(id)) {
      for (const TensorPair& both : {shared_weights(pair, id, share), shared_biases(pair, id, share)}) {
        if (both) add(both->first, both->second, &step, &pair.candidate.steps[share.candidate]);
      }
    }
    const StepId other = matching.candidate_of(id);
    if (other == kNone || !matching.shares_of(id).empty()) return;
    for (const Operand& weight : step.operands) {
      if (!weight.is_weight) continue;
      const auto [counterpart, is_transposed] = counterpart_weight(pair, matching, id, weight, other);
      if (counterpart == nullptr) continue;
      Tensor offered = pair.candidate.tensor(counterpart->node);
      if (is_transposed) {
        std::ranges::reverse(offered.geometry.shape);
        std::ranges::reverse(offered.geometry.strides);
      }
      add(pair.reference.tensor(weight.node), offered, &step, &pair.candidate.steps[other]);
    }
  }

  // For those that no pair of layers reads. A namesake goes first.
  void add_by_contents(Pair& pair, const Slot& slot) {
    const auto wanted = reference_.course_of(slot);
    std::vector<Slot> offered;
    offered.reserve(candidate_.gradients.size() + pair.candidate.parameters.size());
    for (const Gradient* gradient : candidate_.gradients)
      offered.push_back(candidate_.slot_of(gradient->parameter));
    for (const Parameter* parameter : pair.candidate.parameters)
      offered.push_back(candidate_.slot_of(parameter->tensor));
    std::ranges::stable_partition(
        offered, [&](const Slot& other) { return name_of(candidate_, other) == name_of(reference_, slot); });
    for (const Slot& other : offered) {
      const auto course = candidate_.course_of(other);
      const auto is_taken = [&](const ParameterPair& known) { return known.candidate.slot == other; };
      if (wanted && course && other.geometry.numel() == slot.geometry.numel() &&
          std::ranges::none_of(pairs_, is_taken) && pair.equal_weights(wanted->before, course->before))
        return add(wanted->before, course->before, nullptr, nullptr);
    }
  }

 private:
  void add(const Tensor& wanted, const Tensor& offered, const Step* step, const Step* other) {
    const auto reference = end_for(reference_, wanted), candidate = end_for(candidate_, offered);
    if (!reference || !candidate || wanted.geometry.numel() != offered.geometry.numel() ||
        is_complex(wanted.geometry.dtype) || is_complex(offered.geometry.dtype) ||
        std::ranges::any_of(pairs_, [&](const ParameterPair& known) {
          return known.reference.slot == reference->slot && known.candidate.slot == candidate->slot &&
                 covers(known.reference.view, reference->view);
        }))
      return;
    const Parameter* declared = declaration_of(reference_, reference->slot);
    ParameterPair& added =
        pairs_.emplace_back(ParameterPair{*reference, *candidate, name_of(reference_, reference->slot)});
    added.module = declared != nullptr ? declared->module : step != nullptr ? step->module() : 0;
    added.is_buffer = declared != nullptr && declared->is_buffer;
    added.is_in_model = {is_in_main_model(reference_, reference->slot),
                         is_in_main_model(candidate_, candidate->slot)};
    if (step == nullptr) return;
    added.source = source_location(candidate_.program->trace, other->scope().site);
    const Value *momentum = step->argument(Arg::kMomentum), *other_momentum = other->argument(Arg::kMomentum);
    if (momentum != nullptr && other_momentum != nullptr)
      added.momentum = {momentum->real, other_momentum->real};
  }

  const TrainingStep &reference_, &candidate_;
  std::deque<ParameterPair>& pairs_;
};

}  // namespace

void pair_parameters(const TrainingStep& reference, TrainingStep& candidate,
                     std::deque<ParameterPair>& pairs) {
  Pair pair(*reference.program, *candidate.program);
  WeightPairs weights(pair);
  declare_weights(*candidate.program, weights.undeclared_uses());
  const Alignment alignment = align(pair, weights, pair_runs(pair, weights, true).first);
  ParameterPairing pairing(reference, candidate, pairs);
  for (StepId id = 0; id < std::ssize(pair.reference.steps); ++id)
    pairing.add_layer(pair, alignment.matching, id);
  for (const Slot& slot : unpaired_parameters(reference, pairs)) pairing.add_by_contents(pair, slot);
}

std::vector<Slot> unpaired_parameters(const TrainingStep& reference, const std::deque<ParameterPair>& pairs) {
  std::map<Slot, int64_t> lacking;
  for (const Gradient* gradient : reference.gradients)
    lacking[reference.slot_of(gradient->parameter)] = gradient->parameter.geometry.numel();
  for (const ParameterPair& pair : pairs) {
    if (const auto found = lacking.find(pair.reference.slot); found != lacking.end())
      found->second -= stored_elements(pair.reference.view);
  }
  std::vector<Slot> slots;
  for (const auto& [slot, count] : lacking) {
    const auto course = reference.course_of(slot);
    if (count > 0 && course && course->after) slots.push_back(slot);
  }
  return slots;
}

std::string name_of(const TrainingStep& step, const Slot& slot) {
  const Parameter* declared = declaration_of(step, slot);
  return declared != nullptr ? step.program->parameter_name(*declared) : to_string(slot.geometry.shape);
}

Array paired_part(const Array& whole, const ParameterPair::End& end) {
  return project(to_doubles(whole), end.slot.geometry, end.view);
}

Array paired_part(const TrainingStep& step, const Tensor& whole, const ParameterPair::End& end) {
  return paired_part(step.program->values(whole), end);
}

Array with_part(const Array& whole, const ParameterPair::End& end, const Array& part) {
  return assemble({{to_doubles(whole), end.slot.geometry}, {part, end.view}}, end.slot.geometry);
}

void follow(ParameterPair::End& end, const TrainingStep& step) {
  const auto course = step.course_of(end.slot);
  const auto view =
      course && course->after ? same_view(end.slot.geometry, end.view, *course->after) : std::nullopt;
  if (course && course->after && view) end = {step.slot_of(*course->after), view->geometry};
}

}  // namespace layerdiff
