#include <regex>

#include "analyzer/explain/blame.h"
#include "analyzer/graph/load.h"

namespace layerdiff {
namespace {

using Group = std::vector<const Occurrence*>;

std::string without_indices(const std::string& name) {
  static const std::regex kIndex(R"(\d+(?=\.)|\.\d+$)");
  return name.size() > 256 ? name : std::regex_replace(name, kIndex, "*");
}

template <typename T>
void add_once(std::vector<T>& items, const T& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

std::set<ModuleId> modules_of(const Group& group) {
  std::set<ModuleId> modules;
  for (const Occurrence* occurrence : group) modules.insert(occurrence->blame.module);
  return modules;
}

// A mistake in a block's code shows in that layer of every block.
bool spares_no_block(const Pair& pair, const Group& group) {
  const std::set<ModuleId> modules = modules_of(group);
  const Place& place = group[0]->blame.place;
  const std::string pattern = without_indices(place.module);
  const Program& reference = pair.reference;
  const auto is_spared = [&](const ModuleCall& call) {
    return call.run == place.run && !modules.contains(call.module) &&
           reference.trace.modules[call.module].type == place.type &&
           without_indices(reference.module_name(call.module)) == pattern;
  };
  return group[0]->explanation.cause != Cause::kUnknown &&
         std::ranges::all_of(modules,
                             [&](ModuleId module) {
                               return module == group[0]->blame.module ||
                                      without_indices(reference.module_name(module)) == pattern;
                             }) &&
         std::ranges::none_of(reference.calls, is_spared);
}

// An order in which the same mistake, in whatever layer, is equal.
bool precedes(const Explanation& a, const Explanation& b) {
  const auto kind = [](const Explanation& of) { return std::pair(id_of(of.cause), of.what.index()); };
  if (kind(a) != kind(b)) return kind(a) < kind(b);
  const auto is_less = [&]<typename Mistake>(const Mistake& first) {
    if constexpr (requires { first.likeness(); })
      return first.likeness() < std::get<Mistake>(b.what).likeness();
    return false;
  };
  return std::visit(is_less, a.what);
}

struct ByLikeness {
  bool operator()(const Occurrence* a, const Occurrence* b) const {
    const auto kind = [](const Occurrence* of) { return std::pair(of->is_warning, of->is_harmless); };
    return kind(a) != kind(b) ? kind(a) < kind(b) : precedes(a->explanation, b->explanation);
  }
};

bool holds_weights_of(const Occurrence& layer, const Occurrence& other) {
  const auto* wrong = std::get_if<mistake::Weights>(&layer.explanation.what);
  return wrong != nullptr && std::ranges::any_of(wrong->weights, [&](const WeightRelation& weight) {
           return weight.kind == WeightRelation::kMisplaced &&
                  weight.other.starts_with(other.blame.place.module + ".");
         });
}

bool is_one_mistake(const Pair& pair, const Group& group) {
  const size_t modules = modules_of(group).size();
  if (group[0]->explanation.spreads || modules >= kManyLayers) return true;
  if (const auto* wrong = std::get_if<mistake::Weights>(&group[0]->explanation.what);
      wrong != nullptr && wrong->likeness() == WeightRelation::kMisplaced && modules == 2) {
    // Two layers that hold each other's weights.
    const Occurrence* other = *std::ranges::find_if(group, [&](const Occurrence* occurrence) {
      return occurrence->blame.module != group[0]->blame.module;
    });
    return holds_weights_of(*group[0], *other) && holds_weights_of(*other, *group[0]);
  }
  return spares_no_block(pair, group);
}

Finding to_finding(const Pair& pair, const Group& group) {
  const Occurrence& first = *group[0];
  const Explanation& explanation = first.explanation;
  Finding finding{first.blame.place, explanation};
  for (const Occurrence* occurrence : group) {
    add_once(finding.layers, occurrence->blame.place.module);
    add_once(finding.runs, occurrence->blame.place.run);
    if (occurrence->witness)
      finding.witnesses.emplace_back(*occurrence->witness).place = occurrence->blame.place;
  }
  if (first.witness && first.witness->assessment == 0) finding.link = first.witness->link;
  finding.is_harmless = first.is_harmless;
  if (!explanation.proof) {
    for (const ModuleId module : first.blame.span) finding.span.push_back(pair.reference.module_name(module));
  }
  for (const StepId id : first.reference_steps)
    finding.reference_operators.push_back(pair.reference.steps[id].recorded->name);
  if (!explanation.at_input) {
    for (const StepId id : first.candidate_steps)
      finding.candidate_operators.push_back(pair.candidate.steps[id].recorded->name);
  }
  const bool is_extra = first.reference_steps.empty() && !finding.candidate_operators.empty();
  const Step* step = nullptr;
  if (is_extra || (first.blame.reference_step == kNone && first.blame.candidate_step != kNone)) {
    step = &pair.candidate.steps[first.blame.candidate_step];
  } else if (first.blame.reference_step != kNone) {
    step = &pair.reference.steps[first.blame.reference_step];
  }
  finding.op = step != nullptr ? step->recorded->name : "";
  finding.is_collective = step != nullptr && step->is(Op::kCollective);
  finding.reference_source = source_location(pair.reference.trace, first.blame.reference_site);
  finding.candidate_source = source_location(pair.candidate.trace, first.blame.candidate_site);
  name_onnx_node(pair, first, finding);
  name_ggml_node(pair, first, finding);
  return finding;
}

}  // namespace

bool are_alike(const Explanation& a, const Explanation& b) { return !precedes(a, b) && !precedes(b, a); }

Findings group_findings(const Pair& pair, const std::vector<Occurrence>& occurrences,
                        const std::set<Cause>& allowed) {
  std::map<std::tuple<bool, Cause, std::string>, Group> by_pattern;
  std::map<const Occurrence*, Group, ByLikeness> alike;
  for (const Occurrence& occurrence : occurrences)
    by_pattern[{occurrence.is_warning, occurrence.explanation.cause,
                without_indices(occurrence.blame.place.module)}]
        .push_back(&occurrence);
  for (const auto& [key, group] : by_pattern) {
    // One mistake in every block can be proved in another way where a block's regions are cut otherwise.
    const bool is_in_every_block = !group[0]->explanation.spreads && spares_no_block(pair, group) &&
                                   modules_of(group).size() >= kManyBlocks;
    for (const Occurrence* occurrence : group)
      alike[is_in_every_block ? group[0] : occurrence].push_back(occurrence);
  }
  std::vector<Group> groups;
  for (auto& [key, group] : alike) {
    std::ranges::sort(group, {},
                      [](const Occurrence* occurrence) { return std::pair(occurrence->order, occurrence); });
    std::map<std::pair<std::string, std::optional<std::string>>, Group> by_module;
    for (const Occurrence* occurrence : group)
      by_module[{occurrence->blame.place.module, occurrence->blame.place.model}].push_back(occurrence);
    if (is_one_mistake(pair, group)) by_module = {{{}, group}};
    for (auto& [module, members] : by_module) groups.push_back(std::move(members));
  }
  std::ranges::stable_sort(groups, {}, [](const Group& group) { return group[0]->order; });
  Findings result;
  for (const Group& group : groups) {
    const bool is_warning = group[0]->is_warning || allowed.contains(group[0]->explanation.cause);
    (is_warning ? result.warnings : result.findings).push_back(to_finding(pair, group));
  }
  return result;
}

}  // namespace layerdiff
