#include "analyzer/render/page/provenance.h"

#include <algorithm>

#include "analyzer/judge/assessment.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

constexpr size_t kMostOperators = 24;
constexpr int kLongestAncestry = 16;

ShownOperator describe(const Program& program, StepId id) {
  const Step& step = program.steps[id];
  ShownOperator shown{step.schema->name};
  for (size_t index = 0; index < step.op->arguments.size(); ++index)
    shown.arguments.push_back(
        {step.schema->arguments[index].name, to_string(plain_value(program, step, index))});
  return shown;
}

OperatorPair describe_both(const Pair& pair, StepId reference, StepId candidate) {
  ShownOperator theirs = describe(pair.reference, reference), ours = describe(pair.candidate, candidate);
  for (const ArgumentDifference& difference : argument_differences(pair, reference, candidate)) {
    ShownArgument& wanted = theirs.arguments[difference.argument];
    wanted.differs = true;
    for (ShownArgument& argument : ours.arguments) argument.differs |= argument.name == wanted.name;
  }
  return {std::move(theirs), std::move(ours)};
}

struct Stretch {
  std::set<StepId> reference, candidate;
};

// The link's region, and those before it that end in the same call of the same module.
Stretch stretch_before(const Assessment& assessment, size_t link) {
  const Program& reference = assessment.bench().pair.reference;
  const auto& links = assessment.bench().alignment.links;
  const auto call_of = [&](size_t index) {
    const StepId origin = reference.origin(links[index].reference);
    const Scope scope = origin == kNone ? Scope() : reference.steps[origin].scope();
    return std::tuple(scope.run, scope.module, scope.call);
  };
  const bool is_in_module = std::get<ModuleId>(call_of(link)) != 0;
  Stretch stretch;
  LinkSet pending{link}, seen{link};
  while (!pending.empty() && stretch.reference.size() < kMostOperators) {
    const Regions regions = assessment.regions(pending.extract(std::prev(pending.end())).value());
    stretch.reference.insert(regions.reference.steps.begin(), regions.reference.steps.end());
    stretch.candidate.insert(regions.candidate.steps.begin(), regions.candidate.steps.end());
    for (const size_t earlier : regions.frontier_links()) {
      if (is_in_module && call_of(earlier) == call_of(link) && seen.insert(earlier).second)
        pending.insert(earlier);
    }
  }
  return stretch;
}

enum class Domain : uint8_t { kUnknown, kSpatial, kSequence, kAttention };

Domain domain_of(const Program& program, const Step& step) {
  if (step.is(Op::kOnImages)) return Domain::kSpatial;
  const bool has_four_dims = program.geometry(step.outputs[0]).shape.size() == 4;
  if (step.is(Op::kAttention) || (step.is(Op::kProduct) && !step.has_weights() && has_four_dims))
    return Domain::kAttention;
  return step.is(Op::kOnTokens) ? Domain::kSequence : Domain::kUnknown;
}

// The nearest step before the node that tells what its dimensions are.
StepId telling_step(const Program& program, NodeId node) {
  StepId id = program.origin(node);
  for (int left = kLongestAncestry; id != kNone && left > 0; --left) {
    const Step& step = program.steps[id];
    if (domain_of(program, step) != Domain::kUnknown) return id;
    id = step.parents.empty() ? kNone : step.parents.front();
  }
  return kNone;
}

}  // namespace

Provenance provenance_of(const Assessment& assessment, size_t link) {
  const Pair& pair = assessment.bench().pair;
  const Matching& matching = assessment.bench().alignment.matching;
  auto [theirs, ours] = stretch_before(assessment, link);
  std::vector<std::pair<StepId, StepId>> lines;
  const auto add_unmatched_before = [&, &theirs = theirs, &ours = ours](StepId end) {
    for (auto step = ours.begin(); step != ours.end() && *step < end;) {
      const StepId counterpart = matching.reference_of(*step);
      const bool is_awaited = theirs.contains(counterpart) && matching.candidate_of(counterpart) == *step;
      if (!is_awaited) lines.emplace_back(kNone, *step);
      step = is_awaited ? std::next(step) : ours.erase(step);
    }
  };
  for (const StepId step : theirs) {
    const StepId counterpart = matching.candidate_of(step);
    const bool is_matched = ours.erase(counterpart) > 0;
    if (is_matched) add_unmatched_before(counterpart);
    lines.emplace_back(step, is_matched ? counterpart : kNone);
  }
  for (const StepId step : ours) lines.emplace_back(kNone, step);

  Provenance provenance{.omitted = lines.size() - std::min(lines.size(), kMostOperators)};
  for (const auto& [reference, candidate] : std::span(lines).subspan(provenance.omitted)) {
    provenance.operators.push_back(reference == kNone ? OperatorPair{{}, describe(pair.candidate, candidate)}
                                   : candidate == kNone
                                       ? OperatorPair{describe(pair.reference, reference), {}}
                                       : describe_both(pair, reference, candidate));
  }
  return provenance;
}

std::vector<std::string> dimension_names(const Program& program, int node, const Shape& shape) {
  const StepId id = telling_step(program, node);
  const size_t rank = shape.size();
  if (id == kNone) return std::vector<std::string>(rank);
  const Step& step = program.steps[id];
  const Domain domain = domain_of(program, step);
  // After a permute or a reshape the step's own layout no longer says what is what.
  const Shape& made = program.geometry(step.outputs[0]).shape;
  const bool keeps_last = rank > 0 && !made.empty() && shape.back() == made.back();
  if (domain == Domain::kSpatial && shape == made && rank == 3) return {"batch", "channel", "position"};
  if (domain == Domain::kSpatial && shape == made && rank == 4) return {"batch", "channel", "row", "column"};
  if (domain == Domain::kSpatial && shape == made && rank == 5)
    return {"batch", "channel", "depth", "row", "column"};
  if (domain == Domain::kSpatial && rank == 2 && squeezed(shape) == squeezed(made))
    return {"batch", "channel"};
  if (domain == Domain::kAttention && shape == made && rank == 4)
    return {"batch", "head", "position", step.is(Op::kProduct) ? "key or feature" : "feature"};
  std::vector<std::string> names(rank);
  if (domain == Domain::kSequence && keeps_last) {
    if (rank == 3) return {"batch", "position", "feature"};
    names.back() = "feature";
  }
  return names;
}

}  // namespace layerdiff
