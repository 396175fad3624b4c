// Arguments that two counterparts do not have alike, each tried on the other side.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/graph/arguments.h"

namespace layerdiff {
namespace {

// An argument that two counterparts do not have alike.
struct Unlike {
  StepId step = kNone, other = kNone;
  ArgumentPair argument;

  StepId on(Side side) const { return side == Side::kReference ? step : other; }
  const NormalArgument& of(Side side) const {
    return side == Side::kReference ? argument.reference : argument.candidate;
  }
  bool is_tensor() const {
    return holds_tensor(argument.reference.value) || holds_tensor(argument.candidate.value);
  }
};

std::vector<NodeId> nodes_of(const Suspect& suspect, const Unlike& unlike, Side side) {
  std::vector<NodeId> nodes;
  for (const Operand& operand : suspect.program(side).steps[unlike.on(side)].operands) {
    if (operand.argument == unlike.of(side).index) nodes.push_back(operand.node);
  }
  return nodes;
}

// A weight or a first state of another size, as other groups or another kernel bring with them.
bool has_other_size(const Suspect& suspect, const Unlike& unlike) {
  const auto wanted = nodes_of(suspect, unlike, Side::kReference),
             got = nodes_of(suspect, unlike, Side::kCandidate);
  return !std::ranges::equal(wanted, got, [&](NodeId a, NodeId b) {
    const bool is_own = suspect.reference.is_stored(a) && suspect.candidate.is_stored(b) &&
                        !suspect.regions.reference.frontier.contains(a);
    return !is_own || suspect.reference.numel(a) == suspect.candidate.numel(b);
  });
}

std::vector<Unlike> unlike_arguments(const Suspect& suspect, bool with_tensors) {
  std::vector<Unlike> found;
  for (const auto& [id, other] : suspect.pairs) {
    const Step& step = suspect.reference.steps[id];
    for (ArgumentPair& argument :
         paired_arguments(suspect.reference, step, suspect.candidate, suspect.candidate.steps[other])) {
      const Unlike unlike{id, other, std::move(argument)};
      // The other side's tensors in a join would only hand on its result.
      if (unlike.is_tensor() && step.is(Op::kJoins) && step.follows_layer && unlike.argument.differs)
        continue;
      const auto index = unlike.argument.reference.index;
      const bool is_added_later =
          index && step.has_role(*index, Arg::kBias) && suspect.matching.bias_after(other) != kNone;
      if (unlike.is_tensor() ? with_tensors && !is_added_later &&
                                   (unlike.argument.differs || has_other_size(suspect, unlike))
                             : unlike.argument.differs)
        found.push_back(unlike);
    }
  }
  return found;
}

// The other side's value, in the form that this spelling of the operator takes.
Value in_form_of(const Value& own, const NormalArgument& wanted, const Step& other) {
  const auto number = as_number(wanted.value);
  if (own.kind == ValueKind::kBool) return {ValueKind::kBool, number.value_or(0) != 0 ? 1 : 0};
  if (wanted.index && other.op->arguments[*wanted.index].kind == ValueKind::kList &&
      own.kind != ValueKind::kInt)
    return other.op->arguments[*wanted.index];
  return own.kind == ValueKind::kList && number ? Value{.kind = ValueKind::kList, .items = {wanted.value}}
                                                : wanted.value;
}

// Gives one side those of the other's arguments that it can take.
std::optional<Proof> agrees_with(Suspect& suspect, Side side, std::span<const Unlike> arguments) {
  const Side from = other_side(side);
  Changes changes;
  for (const Unlike& unlike : arguments) {
    const std::optional<size_t> index = unlike.of(side).index;
    if (!index) continue;
    const Step& step = suspect.program(side).steps[unlike.on(side)];
    const auto own = nodes_of(suspect, unlike, side), others = nodes_of(suspect, unlike, from);
    if (holds_tensor(unlike.of(from).value)) {
      // A recurrent layer lists the weights of all its layers and directions.
      if (own.size() > others.size())
        changes.arguments.try_emplace({unlike.on(side), *index}, step.op->arguments[*index])
            .first->second.items.resize(others.size());
      for (size_t item = 0; item < others.size() && own.size() >= others.size(); ++item) {
        if (const auto values = suspect.value(from, others[item])) changes.values[own[item]] = *values;
      }
    } else if (step.has_role(*index, Arg::kBias) && !own.empty()) {
      changes.values[own[0]] = make_zeros(DType::kFloat64, suspect.program(side).shape(own[0]));
    } else {
      changes.arguments[{unlike.on(side), *index}] = in_form_of(step.op->arguments[*index], unlike.of(from),
                                                                suspect.program(from).steps[unlike.on(from)]);
    }
  }
  return changes.values.empty() && changes.arguments.empty() ? std::nullopt
                                                             : suspect.agrees_after(side, changes);
}

// Leaves in `arguments` only those that move a value.
std::optional<Proof> fewest_that_agree(Suspect& suspect, Side side, std::vector<Unlike>& arguments) {
  auto proof = agrees_with(suspect, side, arguments);
  // Steps that are paired by their order alone may have other arguments and be right.
  for (size_t index = 0; !proof && arguments.size() > 1 && index < std::min(arguments.size(), kMaxStepsTried);
       ++index) {
    proof = agrees_with(suspect, side, std::span(arguments).subspan(index, 1));
    if (proof) arguments = {arguments[index]};
  }
  for (size_t index = arguments.size(); proof && index-- > 0 && arguments.size() > 1;) {
    std::vector<Unlike> fewer = arguments;
    fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(index));
    // A kernel's size comes with its weight.
    const bool is_implied = !arguments[index].of(side).index && !arguments[index].is_tensor();
    if (is_implied && std::ranges::any_of(fewer, &Unlike::is_tensor)) continue;
    if (const auto still = agrees_with(suspect, side, fewer))
      std::tie(arguments, proof) = std::pair(fewer, still);
  }
  return proof;
}

std::optional<std::string> unless_none(const Value& value, const std::string& text) {
  return value.kind == ValueKind::kNone ? std::nullopt : std::optional(text);
}

Explanation describe_arguments(const Suspect& suspect, std::vector<Unlike> arguments,
                               std::optional<Proof> proof) {
  std::ranges::stable_partition(arguments, std::not_fn(&Unlike::is_tensor));
  // Such lists only follow the settings.
  if (!arguments[0].is_tensor())
    std::erase_if(arguments, [](const Unlike& unlike) {
      return unlike.is_tensor() && !unlike.argument.reference.value.items.empty();
    });
  const Unlike& first = arguments[0];
  mistake::Arguments found;
  for (const Unlike& unlike : arguments) {
    const Step &step = suspect.reference.steps[unlike.step], &other = suspect.candidate.steps[unlike.other];
    const auto& [wanted, got, differs] = unlike.argument;
    const bool is_constant =
        wanted.index && step.has_role(*wanted.index, Arg::kOther | Arg::kSelf) && !unlike.is_tensor();
    const bool is_overload = step.schema->name == other.schema->name &&
                             wanted.index.has_value() != got.index.has_value() &&
                             (wanted.index ? got : wanted).value.kind == ValueKind::kNone;
    const bool names_op = is_constant || is_overload || unlike.step != first.step ||
                          !step.is(Op::kReplayable) || step.is(Op::kHasModes);
    found.settings.push_back({is_constant ? "" : wanted.name, names_op ? short_name(step) : "",
                              unless_none(wanted.value, wanted.text), unless_none(got.value, got.text),
                              unlike.is_tensor()});
    if (!is_overload) continue;
    found.overload.emplace();
    for (const SchemaArgument& formal : other.schema->arguments | std::views::drop(1))
      found.overload->push_back(formal.name);
  }
  const auto is_learned = [&](const Unlike& unlike) {
    return std::ranges::any_of(kSides, [&](Side side) {
      const auto index = unlike.of(side).index;
      return index &&
             suspect.program(side).steps[unlike.on(side)].has_role(*index, Arg::kLearned | Arg::kBias);
    });
  };
  return {std::ranges::all_of(arguments, is_learned) ? Cause::kWeights : Cause::kArgument, found, proof,
          first.step, first.other};
}

std::optional<Explanation> proved_arguments(Suspect& suspect, const std::vector<Unlike>& all) {
  for (const Side side : kSides) {
    // The candidate is changed only where the reference cannot take all that differs.
    const auto lacks = [](const Unlike& unlike) {
      return !unlike.argument.reference.index || unlike.is_tensor();
    };
    if (all.empty() || (side == Side::kCandidate && std::ranges::none_of(all, lacks))) break;
    std::vector<Unlike> arguments = all;
    if (const auto proof = fewest_that_agree(suspect, side, arguments))
      return describe_arguments(suspect, arguments, proof);
  }
  return std::nullopt;
}

}  // namespace

mistake::Setting setting_of(const Step& step, size_t argument, const Value& reference,
                            const Value& candidate) {
  const auto spelled = [&](const Value& value) {
    return unless_none(value, to_string(*step.schema, *step.kind, argument, value));
  };
  const bool is_constant = step.has_role(argument, Arg::kOther | Arg::kSelf);
  return {is_constant ? "" : step.schema->arguments[argument].name,
          is_constant || step.is(Op::kHasModes) ? short_name(step) : "", spelled(reference),
          spelled(candidate)};
}

std::optional<Explanation> wrong_argument(Suspect& suspect) {
  return proved_arguments(suspect, unlike_arguments(suspect, false));
}

std::optional<Explanation> wrong_tensor_argument(Suspect& suspect) {
  const std::vector<Unlike> arguments = unlike_arguments(suspect, true);
  return std::ranges::any_of(arguments, &Unlike::is_tensor) ? proved_arguments(suspect, arguments)
                                                            : std::nullopt;
}

bool has_unlike_arguments(const Suspect& suspect) { return !unlike_arguments(suspect, true).empty(); }

// An operator that is never run, such as a custom one, can only be read.
std::optional<Explanation> unproved_argument(Suspect& suspect) {
  std::vector<Unlike> arguments = unlike_arguments(suspect, false);
  std::erase_if(arguments, [&](const Unlike& unlike) {
    return suspect.reference.steps[unlike.step].is(Op::kReplayable);
  });
  if (arguments.empty()) return std::nullopt;
  return describe_arguments(suspect, arguments, std::nullopt);
}

}  // namespace layerdiff
