#include "hook/core/nn_registry.h"

#include <algorithm>
#include <utility>

namespace layerdiff {

void NnRegistry::constructed(const void* module) {
  modules_[address_of(module)].reset();
  stale_ = true;
}

void NnRegistry::seen(const void* module) { stale_ |= modules_.try_emplace(address_of(module)).second; }

void NnRegistry::registered(const void* module, const void* tensor) {
  constructed(module);
  tensors_.insert(address_of(tensor));
}

// Drops the dead, and follows children to modules that were copied and so never reported.
void NnRegistry::inspect_all() {
  std::vector<uintptr_t> pending;
  pending.reserve(modules_.size());
  for (const auto& [address, module] : modules_) pending.push_back(address);
  while (!pending.empty()) {
    const uintptr_t address = pending.back();
    pending.pop_back();
    auto& module = modules_[address];
    module = inspect_module(address, string_size_, std::move(module));
    if (!module) continue;
    for (const auto& child : module->children) {
      if (modules_.try_emplace(child.address).second) pending.push_back(child.address);
    }
  }
  std::erase_if(modules_, [](const auto& item) { return !item.second; });
}

void NnRegistry::add_node(uintptr_t address, size_t parent, const std::string& name) {
  const auto found = modules_.find(address);
  std::vector<ModuleTree::Node>& nodes = models_.back().nodes;
  const Place place{models_.size() - 1, nodes.size()};
  // As in named_modules(), a shared module goes by its first name.
  if (found == modules_.end() || !places_.try_emplace(address, place).second) return;
  const std::optional<InspectedModule>& inspected = found->second;
  if (!inspected) return;
  const InspectedModule& module = *inspected;
  nodes.push_back({parent, to_text(name), to_text(module.type)});
  for (const auto* members : {&module.parameters, &module.buffers}) {
    for (const auto& member : *members) {
      weights_.try_emplace(member.address,
                           WeightPlace{place, address, member.name, members == &module.buffers});
    }
  }
  for (const auto& child : module.children) {
    add_node(child.address, place.node, name.empty() ? child.name : name + "." + child.name);
  }
}

void NnRegistry::refresh() {
  if (!std::exchange(stale_, false)) return;
  inspect_all();
  std::set<uintptr_t> children;
  std::vector<std::pair<size_t, uintptr_t>> roots;
  for (const auto& [address, module] : modules_) {
    if (!module || (module->children.empty() && module->parameters.empty() && module->buffers.empty()))
      continue;
    roots.emplace_back(module->children.size(), address);
    for (const auto& child : module->children) children.insert(child.address);
  }
  // A stray copy of a layer shares its weights, and must not take them from the model.
  std::ranges::sort(roots, std::greater<>());
  models_.clear();
  places_.clear();
  weights_.clear();
  for (const auto& [size, address] : roots) {
    if (children.contains(address)) continue;
    models_.push_back({address, {}, 0});
    add_node(address, 0, "");
  }
  std::erase_if(tensors_, [this](uintptr_t tensor) { return !weights_.contains(tensor); });
}

ModuleId NnRegistry::declared(Place place) {
  Model& model = models_[place.model];
  if (model.root == 0) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): only a key
    model.root = table_.declare(reinterpret_cast<const void*>(model.address), model.nodes);
  }
  return model.root + static_cast<ModuleId>(place.node);
}

ModuleId NnRegistry::module_at(const void* module) {
  seen(module);
  refresh();
  const auto found = places_.find(address_of(module));
  return found == places_.end() ? 0 : declared(found->second);
}

std::optional<NnRegistry::Weight> NnRegistry::weight_at(const void* tensor) {
  if (!is_registered(tensor)) return std::nullopt;
  // The module may have died since, and another tensor taken this address.
  if (const auto known = weights_.find(address_of(tensor)); known != weights_.end() && !stale_) {
    stale_ = !inspect_module(known->second.module, string_size_, std::nullopt);
  }
  refresh();
  const auto found = weights_.find(address_of(tensor));
  if (found == weights_.end()) return std::nullopt;
  return Weight{declared(found->second.place), found->second.name, found->second.is_buffer};
}

bool NnRegistry::is_model_type(std::string_view type) {
  refresh();
  return std::ranges::any_of(models_,
                             [&](const Model& model) { return view_of(model.nodes[0].type) == type; });
}

}  // namespace layerdiff
