#include "analyzer/weights/weight_index.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace layerdiff {
namespace {

// A tensor that one step fills with a constant is more often a cache or a mask.
bool may_be_weight(const Program& program, const Operand& operand) {
  const Geometry& geometry = program.geometry(operand.node);
  const StepId origin = program.origin(operand.node);
  return operand.is_weight ||
         (is_inexact(geometry.dtype) && !geometry.shape.empty() && program.is_stored(operand.node) &&
          (origin == kNone ||
           (program.steps[origin].run() == kNoRun && !program.steps[origin].operands.empty())));
}

// Equal for the same elements of one stored tensor, although a cast on every call gives a new tensor each
// time and the program may overwrite it between calls.
std::vector<int64_t> place_of(const Program& program, NodeId node) {
  std::vector<int64_t> place;
  for (const NodeId source = program.source(node);;
       node = program.steps[program.writes(node).back().step].operands[0].node) {
    place.insert(place.end(), {program.geometry(node).offset, program.numel(node)});
    if (node == source || program.writes(node).empty()) break;
  }
  place.push_back(static_cast<int64_t>(program.snapshot(node).storage));
  return place;
}

}  // namespace

WeightIndex::WeightIndex(Pair& pair) : pair_(pair) {
  const Program& program = pair.candidate;
  for (StepId id = 0; id < std::ssize(program.steps); ++id) {
    const Step& step = program.steps[id];
    // Packing weights at start-up is no use of them.
    if (step.is(Op::kCopies) || (step.is_stored && step.run() == kNoRun && step.is(Op::kJoins))) continue;
    for (const Operand& operand : step.operands) {
      if (may_be_weight(program, operand)) add_reader(id, operand.node);
    }
  }
  std::set<NodeId> weights, main_weights;
  for (const Step& step : pair.reference.steps) {
    for (const Operand& operand : step.operands) {
      if (operand.is_weight) weights.insert(operand.node);
    }
    if (step.has_weights()) main_weights.insert(main_weight(pair.reference, step));
  }
  for (const NodeId weight : weights) {
    for (const Entry* entry : with_contents(weight)) known_.insert(entry);
  }
  names_agree_ = check_names(main_weights);
}

void WeightIndex::add_reader(StepId step, NodeId node) {
  const Program& program = pair_.candidate;
  const Geometry& geometry = program.geometry(node);
  auto& [tensor, contents] = by_place_[place_of(program, node)];
  if (tensor == nullptr) {
    tensor = &tensors_.emplace_back(node);
    if (const Parameter* parameter = program.parameter(node)) {
      tensor->name = program.parameter_name(*parameter);
      tensor->is_mapped = program.given_names.contains(parameter);
      by_name_.emplace(tensor->name, tensor);
    }
    const auto hash = program.storage_hash(node);
    Entry*& equal = hash ? by_hash_[*hash] : contents;
    if (equal == nullptr) {
      equal = &contents_.emplace_back(node, std::vector<StepId>(), tensor->name);
      SizeGroup& group = by_size_[geometry.numel()];
      group.entries.push_back(equal);
      group.dtypes.insert(geometry.dtype);
    }
    tensor->contents = contents = equal;
    tensor->copies = 1;
    ++contents->copies;
  }
  by_node_[node] = contents;
  for (Entry* entry : {tensor, contents}) {
    if (entry->readers.empty() || entry->readers.back() != step) entry->readers.push_back(step);
  }
}

const WeightIndex::Entry* WeightIndex::entry_of(NodeId candidate_weight) const {
  const auto found = by_node_.find(candidate_weight);
  return found == by_node_.end() ? nullptr : found->second;
}

std::vector<std::pair<StepId, NodeId>> WeightIndex::undeclared_uses() const {
  std::vector<std::pair<StepId, NodeId>> uses;
  for (const Entry* entry : known_) {
    for (const StepId reader : entry->readers) {
      for (const Operand& operand : pair_.candidate.steps[reader].operands) {
        if (!operand.is_weight && entry_of(operand.node) == entry) uses.emplace_back(reader, operand.node);
      }
    }
  }
  return uses;
}

const WeightIndex::Entries& WeightIndex::with_contents(NodeId reference_weight) {
  const auto [cached, is_new] = found_.try_emplace(reference_weight);
  if (!is_new) return cached->second;
  const auto hash = pair_.reference.storage_hash(reference_weight);
  const auto equal = hash ? by_hash_.find(*hash) : by_hash_.end();
  return cached->second = equal != by_hash_.end() ? Entries{equal->second} : with_moments(reference_weight);
}

WeightIndex::Entries WeightIndex::with_moments(NodeId reference_weight) {
  const Geometry& geometry = pair_.reference.geometry(reference_weight);
  const auto sized = by_size_.find(geometry.numel());
  if (sized == by_size_.end()) return {};
  SizeGroup& group = sized->second;
  for (const Entry* entry : std::exchange(group.entries, {}))
    group.by_magnitude.emplace(pair_.magnitude(pair_.candidate, entry->node), entry);
  double tolerance = 0;
  for (const DType dtype : group.dtypes) tolerance = std::max(tolerance, cast_tolerance(geometry, dtype));
  const double magnitude = pair_.magnitude(pair_.reference, reference_weight);
  Entries found;
  for (const auto& [other, entry] :
       std::ranges::subrange(group.by_magnitude.lower_bound(magnitude * (1 - 2 * tolerance)),
                             group.by_magnitude.upper_bound(magnitude * (1 + 2 * tolerance)))) {
    if (pair_.same_weight(reference_weight, entry->node)) found.push_back(entry);
  }
  return found;
}

WeightIndex::Entries WeightIndex::named_like(NodeId reference_weight) const {
  const Parameter* parameter = pair_.reference.parameter(reference_weight);
  if (parameter == nullptr) return {};
  const auto [first, last] = by_name_.equal_range(pair_.reference.parameter_name(*parameter));
  const auto named = std::ranges::subrange(first, last) | std::views::values;
  return {named.begin(), named.end()};
}

WeightIndex::Entries WeightIndex::with_name(NodeId reference_weight) const {
  Entries named = named_like(reference_weight);
  if (!names_agree_ || std::ranges::any_of(named, &Entry::is_mapped))
    std::erase_if(named, [](const Entry* entry) { return !entry->is_mapped; });
  return named;
}

// A weight that sits under a name the reference lacks, while another has its name, shows a different scheme.
bool WeightIndex::check_names(const std::set<NodeId>& reference_weights) {
  std::set<std::string> reference_names;
  for (const Parameter* parameter : pair_.reference.parameters) {
    reference_names.insert(pair_.reference.parameter_name(*parameter));
  }
  int balance = 0;
  for (const NodeId weight : reference_weights) {
    const Entries named = named_like(weight);
    const auto is_equal = [&](const Entry* entry) { return pair_.same_weight(weight, entry->node); };
    const auto is_foreign = [&](const Entry* entry) { return !reference_names.contains(entry->name); };
    if (std::ranges::any_of(named, is_equal)) {
      ++balance;
    } else if (!named.empty() && std::ranges::any_of(with_contents(weight), is_foreign)) {
      balance -= kForeignNameWeight;
    }
  }
  return balance >= 0;
}

}  // namespace layerdiff
