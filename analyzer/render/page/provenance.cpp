// Where a linked tensor came from.
#include <algorithm>

#include "analyzer/judge/recipe.h"
#include "analyzer/render/page/page_data.h"

namespace layerdiff {
namespace {

constexpr size_t kMostOperators = 24;
constexpr int kLongestAncestry = 16;

// Null for no step. `differing` names the arguments that differ from the counterpart's.
Json describe_step(const Program& program, StepId id, const std::set<std::string>& differing) {
  if (id == kNone) return nullptr;
  const Step& step = program.steps[id];
  Json arguments = Json::array();
  for (size_t index = 0; index < step.op->arguments.size(); ++index) {
    const std::string& name = step.schema->arguments[index].name;
    arguments.push_back(Json::array(
        {clipped(name), clipped(to_string(plain_value(program, step, index))), differing.contains(name)}));
  }
  return {{"name", clipped(step.schema->name)}, {"arguments", arguments}};
}

Json describe_both(const Pair& pair, StepId reference, StepId candidate) {
  std::set<std::string> differing;
  if (reference != kNone && candidate != kNone) {
    for (const ArgumentDifference& difference : argument_differences(pair, reference, candidate))
      differing.insert(pair.reference.steps[reference].schema->arguments[difference.argument].name);
  }
  return Json::array({describe_step(pair.reference, reference, differing),
                      describe_step(pair.candidate, candidate, differing)});
}

struct Stretch {
  std::set<StepId> reference, candidate;
};

// The link's region, and those before it that end in the same call of the same module.
Stretch stretch_before(const Assessment& assessment, size_t link) {
  const Program& reference = assessment.reference;
  const auto& links = assessment.links;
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
  const bool has_four_dims = program.shape(step.result()).size() == 4;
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

Json provenance_of(const Assessment& assessment, size_t link) {
  const Matching& matching = assessment.matching;
  auto [wanted, offered] = stretch_before(assessment, link);
  std::vector<std::pair<StepId, StepId>> lines;
  const auto add_unmatched_before = [&, &wanted = wanted, &offered = offered](StepId end) {
    for (auto step = offered.begin(); step != offered.end() && *step < end;) {
      const StepId counterpart = matching.reference_of(*step);
      const bool is_awaited = wanted.contains(counterpart) && matching.candidate_of(counterpart) == *step;
      if (!is_awaited) lines.emplace_back(kNone, *step);
      step = is_awaited ? std::next(step) : offered.erase(step);
    }
  };
  for (const StepId step : wanted) {
    const StepId counterpart = matching.candidate_of(step);
    const bool is_matched = offered.erase(counterpart) > 0;
    if (is_matched) add_unmatched_before(counterpart);
    lines.emplace_back(step, is_matched ? counterpart : kNone);
  }
  for (const StepId step : offered) lines.emplace_back(kNone, step);

  const size_t omitted = lines.size() - std::min(lines.size(), kMostOperators);
  Json operators = Json::array();
  for (const auto& [reference, candidate] : std::span(lines).subspan(omitted))
    operators.push_back(describe_both(assessment.pair, reference, candidate));
  return {{"operators", operators}, {"omittedOperators", omitted}};
}

Names dimension_names(const Program& program, NodeId node, const Shape& shape) {
  const StepId id = telling_step(program, node);
  const size_t rank = shape.size();
  if (id == kNone) return Names(rank);
  const Step& step = program.steps[id];
  const Domain domain = domain_of(program, step);
  // After a permute or a reshape the step's own layout no longer says what is what.
  const Shape& made = program.shape(step.result());
  const bool keeps_last = rank > 0 && !made.empty() && shape.back() == made.back();
  if (domain == Domain::kSpatial && shape == made && rank == 3) return {"batch", "channel", "position"};
  if (domain == Domain::kSpatial && shape == made && rank == 4) return {"batch", "channel", "row", "column"};
  if (domain == Domain::kSpatial && shape == made && rank == 5)
    return {"batch", "channel", "depth", "row", "column"};
  if (domain == Domain::kSpatial && rank == 2 && squeezed(shape) == squeezed(made))
    return {"batch", "channel"};
  if (domain == Domain::kAttention && shape == made && rank == 4)
    return {"batch", "head", "position", step.is(Op::kProduct) ? "key or feature" : "feature"};
  Names names(rank);
  if (domain == Domain::kSequence && keeps_last) {
    if (rank == 3) return {"batch", "position", "feature"};
    names.back() = "feature";
  }
  return names;
}

}  // namespace layerdiff
