#include <algorithm>
#include <set>

#include "analyzer/graph/load.h"
#include "common/forward_frame.h"

namespace layerdiff {
namespace {

bool is_container(const Module& module) {
  return module.type == "torch::nn::SequentialImpl" || module.type == "torch::nn::ModuleListImpl" ||
         module.type == "torch::nn::ModuleDictImpl";
}

class Namer {
 public:
  explicit Namer(const ProcessTrace& trace) : trace_(trace), children_(trace.modules.size()) {
    for (ModuleId id = 1; id < trace.modules.size(); ++id) {
      children_[trace.modules[id].parent].push_back(id);
      if (!is_container(trace.modules[id])) types_.insert(trace.modules[id].type);
    }
    for (const Site& site : trace.sites) visible_types_.insert(forward_class(site.function));
  }

  // `before` and `after` are the nearest named modules in the same run; one may be 0.
  ModuleId name(SiteId site, ModuleId before, ModuleId after) {
    const ModuleId guess = from_neighbours(before, after), seen = from_stack(site, before, after);
    // A forward that was inlined shows on the stack as its caller's.
    const bool is_inlined = seen < guess && !visible_types_.contains(trace_.modules[guess].type);
    return seen == 0 || is_inlined ? guess : seen;
  }

 private:
  ModuleId from_stack(SiteId site, ModuleId before, ModuleId after) {
    for (; site != 0; site = trace_.sites[site].caller) {
      const std::string_view type = forward_class(trace_.sites[site].function);
      if (!types_.contains(type)) continue;
      const ModuleId ending = enclosing(before, type), starting = enclosing(after, type);
      const uint64_t address = trace_.sites[site].address;
      // Between two blocks of one class, the first block showed which of its lines come before its layers.
      if (ending == 0 && starting != 0) opening_lines_.insert(address);
      if (starting != 0 && opening_lines_.contains(address)) return starting;
      if (ending != 0) return ending;
      if (const ModuleId module = weightless(before != 0 ? before : after, type)) return module;
    }
    return 0;
  }

  ModuleId parent(ModuleId module) const { return trace_.modules[module].parent; }

  ModuleId enclosing(ModuleId module, std::string_view type) const {
    while (module != 0 && trace_.modules[module].type != type) module = parent(module);
    return module;
  }

  // A user's module with no weights, such as an activation: the nearest of its class, preferably a later one.
  ModuleId weightless(ModuleId near, std::string_view type) const {
    for (ModuleId holder = parent(near); holder != 0; holder = parent(holder)) {
      ModuleId found = 0;
      for (const ModuleId child : children_[holder]) {
        if (trace_.modules[child].type == type && found < near) found = child;
      }
      if (found != 0) return found;
    }
    return 0;
  }

  // A container has no code, so what lies between two of its children ends the first.
  ModuleId from_neighbours(ModuleId before, ModuleId after) const {
    ModuleId common = before != 0 ? before : after, below = 0;
    for (ModuleId other = after; other != 0 && common != other;) {
      if (common > other) {
        if (!is_container(trace_.modules[common]) && common != before) below = common;
        common = parent(common);
      } else {
        other = parent(other);
      }
    }
    if (before == 0 || after == 0 || common == 0) {
      for (common = std::max(before, after); parent(common) != 0;) common = parent(common);
    }
    if (is_container(trace_.modules[common]) && below != 0) return below;
    while (parent(common) != 0 && (is_container(trace_.modules[common]) || children_[common].empty())) {
      if (before == after && common == before && !trace_.modules[common].type.starts_with("torch::nn::"))
        break;
      common = parent(common);
    }
    return common;
  }

  const ProcessTrace& trace_;
  std::vector<std::vector<ModuleId>> children_;
  std::set<std::string, std::less<>> types_;
  std::set<std::string_view> visible_types_;
  std::set<uint64_t> opening_lines_;
};

void name_thread(const std::vector<Scope*>& scopes, Namer& namer) {
  const Scope* previous = nullptr;
  for (auto gap = scopes.begin(); gap != scopes.end();) {
    const auto next = std::find_if(gap, scopes.end(), [](const Scope* scope) { return scope->module != 0; });
    const Scope* following = next == scopes.end() ? nullptr : *next;
    const bool inside_run = previous != nullptr && following != nullptr && previous->run == following->run;
    for (; gap != next; ++gap) {
      Scope& scope = **gap;
      if (inside_run) scope.run = previous->run;
      const auto in_same_run = [&](const Scope* other) {
        return other != nullptr && other->run == scope.run ? other->module : 0;
      };
      if (scope.run != kNoRun)
        scope.module = namer.name(scope.site, in_same_run(previous), in_same_run(following));
    }
    previous = following;
    if (gap != scopes.end()) ++gap;
  }
}

}  // namespace

void infer_nn_scopes(ProcessTrace& trace) {
  std::set<uint64_t> withdrawn;
  for (const Event& event : trace.events) {
    const auto* leave = std::get_if<Leave>(&event);
    if (leave != nullptr && leave->outcome == Outcome::kNotACall) withdrawn.insert(leave->call);
  }
  std::map<uint32_t, std::vector<Scope*>> threads;
  for (Event& event : trace.events) {
    auto* op = std::get_if<Operator>(&event);
    if (op == nullptr) continue;
    if (withdrawn.contains(op->scope.call)) op->scope = {op->scope.thread, kNoRun, 0, 0, op->scope.site};
    threads[op->scope.thread].push_back(&op->scope);
  }
  Namer namer(trace);
  for (const auto& [thread, scopes] : threads) name_thread(scopes, namer);
}

}  // namespace layerdiff
