#include "analyzer/show/source.h"

#include "analyzer/align/alignment.h"
#include "analyzer/graph/load.h"

namespace layerdiff {
namespace {

Item item_of(const StoredTensor& tensor, size_t process = 0) {
  const bool is_weight = !tensor.run && (tensor.type == "parameter" || tensor.type == "buffer");
  return {tensor.name,
          tensor.type,
          tensor.run.value_or(kNoRun),
          tensor.geometry.value_or(Geometry()),
          tensor.device,
          tensor.has_values ? tensor.read : nullptr,
          process,
          tensor.node,
          is_weight,
          tensor.geometry.has_value()};
}

bool same_elements(const Program& program, NodeId a, NodeId b) {
  const Geometry &first = program.geometry(a), &second = program.geometry(b);
  return a == b || (first.is_contiguous() && second.is_contiguous() && first.offset == second.offset &&
                    first.dtype == second.dtype && first.numel() == second.numel());
}

// What the alignment of one pair of processes makes of the reference's tensors.
class Counterparts {
 public:
  Counterparts(const Source& reference, const Source& candidate, size_t process)
      : reference_(*reference.programs[process]), candidate_(candidate), process_(process) {
    Pair pair(*reference.programs[process], *candidate.programs[process]);
    WeightPairs weights(pair);
    declare_weights(*candidate.programs[process], weights.undeclared_uses());
    for (const Link& link : align(pair, weights, pair_runs(pair, weights).first).links)
      links_.emplace(reference_.snapshot_id(link.reference), link);
    for (const Item& item : candidate.items) {
      if (item.process == process) named_.emplace(item.node, &item);
    }
  }

  ItemPair pair_of(const Item& item) const {
    const auto [first, last] = links_.equal_range(reference_.snapshot_id(item.node));
    const auto found = std::find_if(first, last, [&](const auto& entry) {
      return same_elements(reference_, entry.second.reference, item.node);
    });
    if (found == last) return {item, std::nullopt};
    return {item, candidate_item(found->second.candidate, item.name), !found->second.misshapen};
  }

 private:
  Item candidate_item(NodeId node, const std::string& preferred_name) const {
    const auto [first, last] = named_.equal_range(node);
    const auto namesake =
        std::find_if(first, last, [&](const auto& entry) { return entry.second->name == preferred_name; });
    if (first != last) return *(namesake != last ? namesake : first)->second;
    const auto& program = candidate_.programs[process_];
    const StepId origin = program->origin(node);
    if (origin == kNone) return item_of(tensor_at(program, node, "-", "", kNoRun), process_);
    const Step& step = program->steps[origin];
    return item_of(tensor_at(program, node, step.recorded->name, "operator", step.run()), process_);
  }

  const Program& reference_;
  const Source& candidate_;
  size_t process_;
  std::multimap<SnapshotId, Link> links_;
  std::multimap<NodeId, const Item*> named_;
};

using Namesakes = std::map<std::pair<size_t, std::string>, std::vector<const Item*>>;

Namesakes by_name(std::span<const Item> items) {
  Namesakes groups;
  for (const Item& item : items) groups[{item.process, item.name}].push_back(&item);
  return groups;
}

}  // namespace

Item Item::with_geometry() const {
  Item item = *this;
  if (has_geometry) return item;
  const TensorData data = read();
  item.geometry = Geometry::contiguous(data.array.dtype, data.array.shape);
  item.has_geometry = true;
  item.is_flat = !data.has_shape;
  return item;
}

Source::Source(fs::path from) : path(std::move(from)) {
  const bool is_recording = !holds_tensor_files(path);
  if (is_recording) programs = load_programs(path);
  for (size_t process = 0; process < programs.size(); ++process) {
    for (const StoredTensor& tensor : tensors_of(programs[process]))
      items.push_back(item_of(tensor, process));
  }
  if (is_recording && !has_added_arrays(path)) return;
  const TensorSet set = is_recording ? open_added_arrays(path) : open_tensors(path);
  const Names distinct = set.distinct_names();
  for (size_t i = 0; i < distinct.size(); ++i) items.emplace_back(item_of(set.tensors[i])).name = distinct[i];
  is_lone = items.size() == 1 && set.tensors[0].is_unnamed;
}

Names Source::names() const {
  Names all(items.size());
  std::ranges::transform(items, all.begin(), &Item::name);
  return all;
}

std::vector<ItemPair> pair_items(const Source& reference, std::span<const Item> wanted,
                                 const Source& candidate, std::span<const Item> offered) {
  std::vector<ItemPair> pairs;
  if (reference.is_lone || candidate.is_lone) {
    for (const Item& item : wanted) {
      for (const Item& other : offered) pairs.push_back({item, other});
    }
    return pairs;
  }
  Namesakes wanted_names = by_name(wanted), offered_names = by_name(offered);
  std::map<size_t, Counterparts> aligned;
  for (const Item& item : wanted) {
    const auto &siblings = wanted_names[{item.process, item.name}],
               &namesakes = offered_names[{item.process, item.name}];
    const size_t occurrence = std::ranges::lower_bound(siblings, &item) - siblings.begin();
    const bool can_align = !item.is_weight && item.node != kNone &&
                           item.process < std::min(reference.programs.size(), candidate.programs.size());
    ItemPair& pair = pairs.emplace_back(ItemPair{item});
    if (siblings.size() != namesakes.size() && can_align) {
      pair =
          aligned.try_emplace(item.process, reference, candidate, item.process).first->second.pair_of(item);
    } else if (occurrence < namesakes.size()) {
      pair.candidate = *namesakes[occurrence];
    }
  }
  std::set<std::pair<size_t, std::string>> taken;
  for (const ItemPair& pair : pairs) {
    if (pair.candidate) taken.emplace(pair.candidate->process, pair.candidate->name);
  }
  for (const Item& item : offered) {
    const std::pair key(item.process, item.name);
    if (wanted_names[key].empty() && !taken.contains(key)) pairs.push_back({std::nullopt, item});
  }
  return pairs;
}

}  // namespace layerdiff
