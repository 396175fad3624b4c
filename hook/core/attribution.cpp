#include "hook/core/attribution.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/forward_frame.h"

namespace layerdiff {

Attribution::Attribution(TraceWriter& writer, Staging& staging, StorageTracker& tracker,
                         const RecordingOptions& options, size_t string_size)
    : staging_(staging),
      tracker_(tracker),
      options_(options),
      modules_(writer, options),
      nn_(modules_, string_size),
      sites_(writer) {}

void Attribution::bind(const LiveTensor& tensor, ModuleId module, std::string_view name, bool is_buffer) {
  StorageFacts& facts = tracker_.facts(tensor.storage);
  const std::pair key(module, tensor.geometry.offset);
  if (std::ranges::find(facts.declared, key) != facts.declared.end()) return;
  facts.declared.push_back(key);
  facts.owner = module;
  facts.holds_buffer |= is_buffer;
  staging_.add(Parameter{module, std::string(name), is_buffer, tracker_.refer(tensor)});
}

ModuleId Attribution::declare(const void* model, const ModuleTree& tree) {
  const ModuleId root = modules_.declare(model, tree.nodes);
  for (const ModuleTree::Weight& weight : tree.weights) {
    if (!is_recordable(weight.named.tensor)) continue;
    bind(weight.named.tensor, root + static_cast<ModuleId>(weight.node), view_of(weight.named.name),
         weight.is_buffer);
  }
  return root;
}

Attributed Attribution::open_call(ThreadScopes& thread, ModuleId module) {
  const bool is_run = thread.calls.empty();
  const int64_t run = is_run ? next_run_++ : thread.calls.back().scope.run;
  const bool recorded = module != 0 && options_.selects_run(run);
  return {{thread.number, run, module, ++call_count_, 0}, recorded, recorded && (is_run || captures(module))};
}

void Attribution::withdraw_run(int64_t run) {
  if (run == next_run_ - 1) --next_run_;
}

// Code between two runs is the post-processing of one and the pre-processing of the other.
bool Attribution::selects_surroundings() const {
  return selects_next_run() || (next_run_ > 0 && options_.selects_run(next_run_ - 1));
}

Attributed Attribution::locate(ThreadScopes& thread, const Origin& origin) {
  Attributed event;
  const OpenCall* call = thread.enclosing_call();
  event.recorded = call == nullptr ? selects_surroundings() : call->recorded;
  // A forked task counts as the thread that forked it, so that a run has one.
  event.scope = call == nullptr ? Scope{thread.number} : call->scope;
  event.scope.site = origin.is_native ? sites_.intern_native_stack() : sites_.intern(origin.lines);
  event.captured = event.recorded;
  return event;
}

// Says so without reading any module, since the model may still be under construction.
bool Attribution::is_weight(const LiveTensor& tensor) {
  StorageFacts& facts = tracker_.facts(tensor.storage);
  if (nn_.is_registered(tensor.identity)) facts.registered_as = tensor.identity;
  return facts.owner != 0 || facts.registered_as != nullptr;
}

bool Attribution::is_untrained_weight(const LiveTensor& tensor) {
  const StorageFacts& facts = tracker_.facts(tensor.storage);
  const bool is_whole =
      facts.registered_as != nullptr && tensor.geometry.dense_bytes() == tensor.storage.bytes;
  return !facts.is_trained && (is_whole || nn_.is_registered(tensor.identity));
}

ModuleId Attribution::weight_owner(const Operands& operands) {
  ModuleId owner = 0;
  for (const LiveTensor* tensor : operands.tensors) {
    // Several weights may lie in one storage, as those of a recurrent layer do for cuDNN.
    const StorageFacts& facts = tracker_.facts(tensor->storage);
    const bool is_new = facts.registered_as != nullptr && nn_.is_registered(tensor->identity) &&
                        std::ranges::count(facts.declared | std::views::values, tensor->geometry.offset) == 0;
    if (facts.owner == 0 || is_new) {
      if (const auto weight = nn_.weight_at(is_new ? tensor->identity : facts.registered_as)) {
        bind(*tensor, weight->module, weight->name, weight->is_buffer);
      }
    }
    if (owner == 0) owner = tracker_.facts(tensor->storage).owner;
  }
  return owner;
}

Attributed Attribution::attribute(ThreadState& thread, const Origin& origin, const Operands& operands) {
  ThreadScopes& scopes = thread.scopes;
  Attributed op = locate(scopes, origin);
  if (origin.is_backward) {
    op.captured = op.recorded && options_.selects_every_module();
    return op;
  }
  if (scopes.enclosing_call() == nullptr) {
    if (origin.is_native) infer_run(thread, operands, op);
    return op;
  }
  if (!origin.script_hierarchy.empty()) {
    const ModuleId owner = weight_owner(operands);
    ModuleId module = modules_.resolve(op.scope.module, view_of(origin.script_hierarchy),
                                       owner != 0 ? owner : scopes.last_module);
    // A task's hierarchy starts below the module that was forked.
    if (scopes.calls.empty() && module == op.scope.module && owner != 0) module = owner;
    if (module != op.scope.module) op.scope.call = 0;
    op.scope.module = scopes.last_module = module;
  }
  op.captured = op.recorded && captures(op.scope.module);
  return op;
}

// The caller of the outermost forward method of a model on this stack.
std::optional<SiteId> Attribution::model_frame(SiteId site) {
  std::optional<SiteId> caller;
  for (; site != 0; site = sites_[site].caller) {
    const std::string_view type = forward_class(sites_[site].function);
    if (!type.empty() && nn_.is_model_type(type)) caller = sites_[site].caller;
  }
  return caller;
}

// Nothing announces a call of a torch::nn model. It shows in the stack, unless forward was inlined or the
// binary stripped; and in the model's first step running again on data that this run did not produce.
void Attribution::infer_run(ThreadState& thread, const Operands& operands, Attributed& op) {
  InferredRun& run = thread.scopes.inferred;
  bool has_activation = false, derived = false;
  for (const LiveTensor* tensor : operands.tensors) {
    const StorageFacts& facts = tracker_.facts(tensor->storage);
    has_activation |= !is_weight(*tensor);
    // Token ids come from the previous run's logits, and still start a new one.
    derived |=
        run.number != kNoRun && facts.derived_in_run == run.number && is_inexact(tensor->geometry.dtype);
  }

  ModuleId module = 0;
  for (auto call = thread.nn_calls.rbegin(); call != thread.nn_calls.rend() && module == 0; ++call) {
    module = nn_.module_at(call->module);
    if (module != 0 && call->call == 0) call->call = ++call_count_;
    op.scope.call = call->call;
  }
  const auto frame = model_frame(op.scope.site);
  // An optimiser reads weights too.
  bool& is_updating = thread.scopes.is_updating;
  if (std::exchange(thread.scopes.nodes_seen, node_count_) != node_count_) {
    run = {};
    is_updating = true;
  }
  is_updating &= module == 0 && !frame && !operands.is_tracked;
  if (is_updating) return;
  // Outside any forward, an operator on weights alone is the program looking at them.
  if (module != 0 || frame || (operands.reads_values && has_activation)) {
    const ModuleId owner = weight_owner(operands);
    if (module == 0) module = owner;
  }
  op.scope.module = module;

  if (!frame && module == 0) {
    if (run.has_frame) run = {};
    if (derived) op.derives_in_run = run.number;
  } else {
    const bool entered_again = frame ? *frame != run.frame : module != 0 && run.root != modules_[module].root;
    const bool repeats_first_step = run.started && has_activation && !derived &&
                                    operands.schema == run.first_schema && module == run.first_module &&
                                    (!frame || op.scope.site == run.first_site);
    if (run.number == kNoRun || frame.has_value() != run.has_frame || entered_again || repeats_first_step) {
      run = {next_run_++, modules_[module].root, frame.value_or(0), frame.has_value()};
      has_inferred_runs_ = true;
    }
    if (!run.started && has_activation) {
      run.started = true;
      run.first_schema = operands.schema;
      run.first_module = module;
      run.first_site = op.scope.site;
    }
    op.scope.run = op.derives_in_run = run.number;
    op.recorded = options_.selects_run(run.number);
  }

  if (module != 0) thread.scopes.last_module = module;
  // Code with no module of its own is selected along with the module before it.
  const bool unselected = module != 0 ? !captures(module)
                                      : op.derives_in_run != kNoRun && !options_.selects_every_module() &&
                                            !captures(thread.scopes.last_module);
  op.captured = op.recorded && !unselected;
}

}  // namespace layerdiff
