// Where a linked tensor came from.
#include <algorithm>

#include "analyzer/render/page/page_data.h"

namespace layerdiff {
namespace {

constexpr size_t kMostOperators = 24;
constexpr int kLongestAncestry = 16;

Json describe_step(const std::optional<ShownStep>& step, Side side) {
  if (!step) return nullptr;
  Json arguments = Json::array();
  for (const ShownArgument& argument : step->arguments)
    arguments.push_back(
        Json::array({clipped(argument.name), clipped(value_of(argument, side)), argument.differs}));
  return {{"name", clipped(step->op)}, {"arguments", arguments}};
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

Json provenance_of(const Assessment& assessment, size_t link, const StepLists& more) {
  auto [wanted, offered] = stretch_before(assessment, link);
  wanted.insert(more.reference.begin(), more.reference.end());
  offered.insert(more.candidate.begin(), more.candidate.end());
  // Where the reference has no step of its own, those on either side of the tensor show the place.
  const Link& linked = assessment.links[link];
  if (wanted.empty() && linked.role != LinkRole::kInput) {
    wanted = {assessment.reference.origin(linked.reference), linked.reference_reader};
    wanted.erase(kNone);
    for (const StepId step : wanted) offered.insert(assessment.matching.candidate_of(step));
    offered.erase(kNone);
  }
  const Difference difference = side_by_side(
      assessment, {{wanted.begin(), wanted.end()}, {offered.begin(), offered.end()}}, kMostOperators);
  Json operators = Json::array();
  for (const StepLine& line : difference.steps)
    operators.push_back(Json::array(
        {describe_step(line.reference, Side::kReference), describe_step(line.candidate, Side::kCandidate)}));
  return {{"operators", operators}, {"omittedOperators", difference.earlier_steps}};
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
