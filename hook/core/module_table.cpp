#include "hook/core/module_table.h"

#include <algorithm>
#include <utility>

#include "common/split.h"

namespace layerdiff {

ModuleId ModuleTable::declare(const void* model, const std::vector<ModuleTree::Node>& nodes) {
  Declared& declared = models_[model];
  if (declared.root != 0 && declared.nodes == nodes) return declared.root;
  const auto root = static_cast<ModuleId>(modules_.size());
  declared = {nodes, root};
  for (const ModuleTree::Node& node : nodes) {
    const auto id = static_cast<ModuleId>(modules_.size());
    const ModuleId parent = id == root ? 0 : root + static_cast<ModuleId>(node.parent);
    const Module module{parent, std::string(view_of(node.name)), std::string(view_of(node.type))};
    writer_.add(module);
    // The root's empty name matches '*', which must not select everything below it.
    const bool inherits = parent != root && modules_[parent].selected;
    modules_.push_back({module, root, inherits || options_.selects_module(module.name), {}});
    if (parent != 0) modules_[parent].children.push_back(id);
  }
  return root;
}

ModuleId ModuleTable::resolve(ModuleId root, std::string_view hierarchy, ModuleId hint) {
  const auto [known, is_new] =
      resolved_.try_emplace(checksum(std::as_bytes(std::span(hierarchy)), uint64_t{root} << 32 | hint));
  if (is_new) known->second = search(root, hierarchy, hint);
  return known->second;
}

ModuleId ModuleTable::search(ModuleId root, std::string_view hierarchy, ModuleId hint) const {
  ModuleId current = root;
  for (const std::string_view entry : split(hierarchy, '\n')) {
    // "name(Type)::method", or "::function" for a free function.
    const size_t open = entry.find('('), close = entry.find(")::");
    if (open == std::string_view::npos || close == std::string_view::npos || entry.starts_with("SELF("))
      continue;
    const std::string_view name = entry.substr(0, open), type = entry.substr(open + 1, close - open - 1);
    const auto fits = [&](ModuleId id) {
      const std::string_view path = modules_[id].name;
      return modules_[id].type == type && path.substr(path.rfind('.') + 1) == name;
    };

    ModuleId best = 0;
    size_t best_score = 0;
    for (std::vector<ModuleId> level = modules_[current].children, below; !level.empty();
         level = std::exchange(below, {})) {
      for (const ModuleId id : level) {
        if (!fits(id)) {
          below.insert(below.end(), modules_[id].children.begin(), modules_[id].children.end());
          continue;
        }
        const std::string &path = modules_[id].name, &near = modules_[hint].name;
        const auto shared = static_cast<size_t>(std::ranges::mismatch(path, near).in1 - path.begin());
        const size_t score = 1 + (modules_[id].parent == current ? SIZE_MAX / 2 : 0) + shared;
        if (score > best_score) std::tie(best, best_score) = std::pair(id, score);
      }
      if (best != 0 && modules_[best].parent == current) break;
    }
    if (best != 0) current = best;
  }
  return current;
}

}  // namespace layerdiff
