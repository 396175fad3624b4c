#include "analyzer/align/weight_index.h"

#include <algorithm>
#include <set>

namespace layerdiff {
namespace {

template <typename Key>
WeightIndex::Entries lookup(const std::multimap<Key, const WeightIndex::Entry*>& index, const Key& key) {
  WeightIndex::Entries found;
  for (auto [entry, last] = index.equal_range(key); entry != last; ++entry) found.push_back(entry->second);
  return found;
}

}  // namespace

NodeId main_weight(const Program& program, const Step& step) {
  NodeId largest = kNone;
  for (const Operand& operand : step.operands) {
    if (operand.is_weight && (largest == kNone || program.numel(operand.node) > program.numel(largest))) {
      largest = operand.node;
    }
  }
  return largest;
}

WeightIndex::WeightIndex(Pair& pair) : pair_(pair) {
  const Program& program = pair.candidate;
  // A cast on every call gives a new tensor each time, so entries go by the stored one.
  std::map<std::tuple<uint64_t, int64_t, int64_t>, Entry*> known;
  for (StepId id = 0; id < std::ssize(program.steps); ++id) {
    if (program.steps[id].kind->copies) continue;
    for (const Operand& operand : program.steps[id].operands) {
      const Geometry& geometry = program.geometry(operand.node);
      const bool is_leaf = program.origin(operand.node) == kNone;
      if (!operand.is_weight && !(is_leaf && is_inexact(geometry.dtype) && !geometry.shape.empty())) continue;
      Entry*& entry =
          known[{program.snapshot(program.source(operand.node)).storage, geometry.offset, geometry.numel()}];
      if (entry == nullptr) {
        const Parameter* parameter = program.parameter(operand.node);
        entry = &entries_.emplace_back(operand.node,
                                       parameter != nullptr ? program.parameter_name(*parameter) : "");
        by_size_.emplace(geometry.numel(), entry);
        if (const auto hash = program.storage_hash(operand.node)) by_hash_.emplace(*hash, entry);
        if (parameter != nullptr) by_name_.emplace(entry->name, entry);
      }
      if (entry->readers.empty() || entry->readers.back() != id) entry->readers.push_back(id);
    }
  }
  std::set<NodeId> seen;
  for (const Step& step : pair.reference.steps) {
    const NodeId weight = main_weight(pair.reference, step);
    if (weight != kNone && seen.insert(weight).second)
      reference_by_size_.emplace(pair.reference.numel(weight), weight);
  }
  names_agree_ = check_names();
}

const WeightIndex::Entries& WeightIndex::with_contents(NodeId reference_weight) {
  const auto [cached, is_new] = found_.try_emplace(reference_weight);
  Entries& entries = cached->second;
  if (!is_new) return entries;
  if (const auto hash = pair_.reference.storage_hash(reference_weight)) entries = lookup(by_hash_, *hash);
  if (!entries.empty()) return entries;
  entries = lookup(by_size_, pair_.reference.numel(reference_weight));
  std::erase_if(entries,
                [&](const Entry* entry) { return !pair_.same_weight(reference_weight, entry->node); });
  return entries;
}

bool WeightIndex::is_spoken_for(NodeId candidate_weight, NodeId except) {
  const auto [first, last] = reference_by_size_.equal_range(pair_.candidate.numel(candidate_weight));
  return with_contents(except).empty() && std::any_of(first, last, [&](const auto& other) {
           return pair_.same_weight(other.second, candidate_weight) &&
                  with_contents(other.second).size() == 1;
         });
}

WeightIndex::Entries WeightIndex::with_name(NodeId reference_weight) const {
  const Parameter* parameter = pair_.reference.parameter(reference_weight);
  return parameter == nullptr ? Entries() : lookup(by_name_, pair_.reference.parameter_name(*parameter));
}

// A weight that sits under a name the reference lacks, while another has its name, shows a different scheme.
bool WeightIndex::check_names() {
  std::set<std::string> reference_names;
  for (const Parameter* parameter : pair_.reference.parameters) {
    reference_names.insert(pair_.reference.parameter_name(*parameter));
  }
  int balance = 0;
  for (const auto& [size, weight] : reference_by_size_) {
    const Entries named = with_name(weight);
    if (named.empty()) continue;
    if (std::ranges::any_of(named,
                            [&](const Entry* entry) { return pair_.same_weight(weight, entry->node); })) {
      ++balance;
    } else if (std::ranges::any_of(with_contents(weight), [&](const Entry* entry) {
                 return !reference_names.contains(entry->name);
               })) {
      balance -= 4;
    }
  }
  return balance >= 0;
}

}  // namespace layerdiff
