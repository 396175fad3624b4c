#pragma once

#include <map>
#include <set>
#include <unordered_set>

#include "hook/core/module_table.h"
#include "hook/core/nn_inspection.h"

namespace layerdiff {

// Names torch::nn modules. The shim reports their addresses; the trees are read when a name is first needed,
// which is after construction, whether or not the program ever calls eval() or load().
class NnRegistry {
 public:
  struct Weight {
    ModuleId module = 0;
    std::string name;
    bool is_buffer = false;
  };

  NnRegistry(ModuleTable& table, size_t string_size) : table_(table), string_size_(string_size) {}

  void constructed(const void* module);
  void seen(const void* module);
  void registered(const void* module, const void* tensor);

  // 0 for a module that has no weights and belongs to no model, such as a temporary ReLU.
  ModuleId module_at(const void* module);
  std::optional<Weight> weight_at(const void* tensor);
  bool is_registered(const void* tensor) const { return tensors_.contains(address_of(tensor)); }
  bool is_model_type(std::string_view type);

 private:
  struct Model {
    uintptr_t address = 0;
    std::vector<ModuleTree::Node> nodes;
    ModuleId root = 0;  // once declared
  };
  struct Place {
    size_t model = 0;
    size_t node = 0;
  };
  struct WeightPlace {
    Place place;
    uintptr_t module = 0;
    std::string name;
    bool is_buffer = false;
  };

  static uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
  void refresh();
  void inspect_all();
  void add_node(uintptr_t address, size_t parent, const std::string& name);
  ModuleId declared(Place place);

  ModuleTable& table_;
  size_t string_size_;
  bool stale_ = false;
  std::map<uintptr_t, std::optional<InspectedModule>> modules_;
  std::unordered_set<uintptr_t> tensors_;
  std::vector<Model> models_;
  std::unordered_map<uintptr_t, Place> places_;
  std::unordered_map<uintptr_t, WeightPlace> weights_;
};

}  // namespace layerdiff
