#pragma once

#include <unordered_map>

#include "common/options.h"
#include "hook/backend_api.h"

namespace layerdiff {

// The modules of every model seen so far, whichever front end declared them.
class ModuleTable {
 public:
  struct Entry : Module {
    ModuleId root = 0;
    bool selected = false;
    std::vector<ModuleId> children;
  };

  ModuleTable(TraceWriter& writer, const RecordingOptions& options) : writer_(writer), options_(options) {}

  // Returns the root's id; the other nodes follow it in order. A model that has not changed keeps its ids.
  ModuleId declare(const void* model, const std::vector<ModuleTree::Node>& nodes);

  size_t size() const { return modules_.size(); }
  const Entry& operator[](ModuleId id) const { return modules_[id]; }

  // The module below `root` that a TorchScript hierarchy names. An entry lacks the containers above it,
  // so several may fit: `hint` is a module that the operator is known to be near.
  ModuleId resolve(ModuleId root, std::string_view hierarchy, ModuleId hint);

 private:
  struct Declared {
    std::vector<ModuleTree::Node> nodes;
    ModuleId root = 0;
  };

  ModuleId search(ModuleId root, std::string_view hierarchy, ModuleId hint) const;

  TraceWriter& writer_;
  const RecordingOptions& options_;
  std::vector<Entry> modules_{1};
  std::unordered_map<const void*, Declared> models_;
  std::unordered_map<uint64_t, ModuleId> resolved_;  // by a hash of the arguments
};

}  // namespace layerdiff
