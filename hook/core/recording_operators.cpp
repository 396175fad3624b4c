// The part of Recording that turns an operator into records.
#include <algorithm>
#include <utility>

#include "hook/core/recording.h"

namespace layerdiff {
namespace {

void for_each_live_tensor(const LiveValue& value, const auto& visit) {
  if (value.kind == ValueKind::kTensor && is_recordable(value.tensor)) visit(value.tensor);
  for (const LiveValue& item : value.items) for_each_live_tensor(item, visit);
}

Value to_value(const LiveValue& live, const auto& record_tensor) {
  Value value{live.kind, live.integer, live.real, live.imaginary, std::string(view_of(live.text)), {}, {}};
  if (live.kind == ValueKind::kTensor && !is_recordable(live.tensor)) {
    value.kind = ValueKind::kOpaque;
    value.text = "tensor of an unsupported dtype or extent";
  } else if (live.kind == ValueKind::kTensor) {
    value.tensor = record_tensor(live.tensor);
  }
  value.items.reserve(live.items.size());
  for (const LiveValue& item : live.items) value.items.push_back(to_value(item, record_tensor));
  return value;
}

}  // namespace

Recording::KnownSchema& Recording::schema_of(const LiveOperator& op, bool has_views) {
  const auto [known, is_new] = (has_views ? schemas_ : viewless_schemas_).try_emplace(op.schema_identity());
  if (is_new) {
    known->second = {++schema_count_, classify(op.schema(), has_views)};
    writer_.add(known->second.traits.schema);
  }
  return known->second;
}

void Recording::prepare_writes(const OperatorTraits& traits, std::span<const LiveValue> arguments) {
  if (arguments.size() != traits.schema.arguments.size()) return;
  for (size_t i = 0; traits.writes && i < arguments.size(); ++i) {
    if (!traits.schema.arguments[i].written) continue;
    for_each_live_tensor(arguments[i],
                         [&](const LiveTensor& tensor) { tracker_.prepare_write(tensor.storage); });
  }
  if (traits.silent_if && arguments[*traits.silent_if].integer == 0) return;
  for (const size_t i : traits.silently_written) {
    for_each_live_tensor(arguments[i],
                         [&](const LiveTensor& tensor) { tracker_.expect_silent_writes(tensor.storage); });
  }
}

void Recording::forget_written(const Schema& schema, std::span<const LiveValue> arguments) {
  for (size_t i = 0; i < std::min(arguments.size(), schema.arguments.size()); ++i) {
    if (!schema.arguments[i].written) continue;
    for_each_live_tensor(arguments[i],
                         [&](const LiveTensor& tensor) { tracker_.forget_contents(tensor.storage); });
  }
}

void Recording::skip(const LiveOperator& op) {
  const OperatorTraits& traits = schema_of(op).traits;
  if (!traits.writes && traits.silently_written.empty()) return;
  const std::vector<LiveValue> arguments = op.arguments();
  prepare_writes(traits, arguments);
  forget_written(traits.schema, arguments);
}

std::optional<PendingOperator> Recording::start(ThreadState& thread, const LiveOperator& op,
                                                const Origin& origin) {
  const std::vector<LiveValue> arguments = op.arguments();
  const bool has_views = arguments.empty() || arguments[0].tensor.storage.layout == nullptr;
  const auto& [schema_id, traits] = schema_of(op, has_views);
  const std::vector<SchemaArgument>& roles = traits.schema.arguments;
  thread.scopes.announced_script = 0;
  if (arguments.size() != roles.size()) {
    note("operators with a variable number of arguments, such as " + traits.schema.name +
         ", are not recorded");
    return std::nullopt;
  }

  PendingOperator pending;
  Operands operands{schema_id, {}, false};
  operands.tensors.reserve(arguments.size());
  pending.input_storages.reserve(arguments.size());
  bool initialises_weight = false;
  Tracking& tracking = pending.record.tracking;
  tracking.sequence = op.sequence();
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_live_tensor(arguments[i], [&](const LiveTensor& tensor) {
      pending.input_storages.push_back(tensor.storage.identity);
      if (!tensor.storage.on_host()) pending.device_input = tensor.storage;
      if (roles[i].written) {
        const bool is_self = i == 0 && arguments[0].kind == ValueKind::kTensor;
        pending.targets.push_back(
            {tensor, is_self ? written_region(traits.schema, arguments) : tensor.geometry});
        initialises_weight |= attribution_.is_untrained_weight(tensor);
      }
      if (tracking.sequence != 0 && tensor.requires_gradient)
        tracking.operands |= Tracking::bit(operands.tensors.size());
      operands.tensors.push_back(&tensor);
      operands.reads_values |= roles[i].read;
    });
  }

  if (initialises_weight) operands.reads_values = false;
  operands.is_tracked = tracking.operands != 0;
  const Attributed attributed = attribution_.attribute(thread, origin, operands);
  prepare_writes(traits, arguments);
  if (!attributed.recorded || (initialises_weight && attributed.scope.run == kNoRun) ||
      (pending.device_input && is_hidden_by_graph(*pending.device_input, attributed.scope.run))) {
    forget_written(traits.schema, arguments);
    return std::nullopt;
  }
  if (traits.depends_on_settings || settings_.empty()) record_settings();

  pending.attributed = attributed;
  pending.traits = &traits;
  pending.is_backward = origin.is_backward;
  pending.record.schema = schema_id;
  pending.record.scope = attributed.scope;
  pending.record.arguments.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ReadContext context{attributed.scope.run, traits.is_weight[i]};
    pending.record.arguments.push_back(to_value(arguments[i], [&](const LiveTensor& tensor) {
      if (roles[i].written && !roles[i].read && attributed.captured)
        tracker_.check_before_write(tensor, context.run);
      return roles[i].read && attributed.captured ? tracker_.read(tensor, context) : tracker_.refer(tensor);
    }));
  }
  ++running_operators_;
  announce_running(attributed.scope, &traits.schema);
  return pending;
}

void Recording::record_writes(PendingOperator& pending, std::span<const LiveValue> results,
                              const std::weak_ptr<const void>& work) {
  const Attributed& attributed = pending.attributed;
  const Completion completion = pending.traits->completion;
  const bool has_values = attributed.captured && !pending.traits->leaves_uninitialised &&
                          !pending.record.threw && completion == Completion::kOnReturn;
  const auto wrote = [&](const LiveTensor& tensor, const Geometry& region) {
    const bool hidden = !pending.device_input && is_hidden_by_graph(tensor.storage, attributed.scope.run);
    const bool capture = has_values && !hidden;
    // A non-blocking copy to the host returns before its result is there.
    if (capture && tensor.storage.on_host() && pending.device_input) {
      backend_.wait_for_stream(*pending.device_input);
    }
    pending.record.written.push_back(tracker_.wrote(tensor, region, capture, attributed.scope.run));
    tracker_.facts(tensor.storage).derived_in_run = attributed.derives_in_run;
    if (hidden) tracker_.forget_contents(tensor.storage);
    if (completion != Completion::kOnReturn) {
      tracker_.expect_values(tensor.storage, work, completion == Completion::kAfterWait);
    }
  };

  for (PendingOperator::Target& target : pending.targets) {
    // out= may resize its tensor. One that is not returned may have moved, or been freed by a boxed call.
    bool returned = false;
    for (const LiveValue& result : results) {
      for_each_live_tensor(result, [&](const LiveTensor& tensor) {
        if (tensor.identity != target.tensor.identity || std::exchange(returned, true)) return;
        if (tensor.geometry != target.tensor.geometry) target.region = tensor.geometry;
        wrote(tensor, target.region);
      });
    }
    if (returned || !tracker_.knows(target.tensor.storage.identity)) continue;
    if (target.tensor.storage.layout != nullptr) {
      tracker_.forget_contents(target.tensor.storage);
    } else if (const auto storage = backend_.current_state(target.tensor.storage.identity)) {
      target.tensor.storage = *storage;
      if (is_recordable(target.tensor)) wrote(target.tensor, target.region);
    }
  }

  for (const LiveValue& result : results) {
    for_each_live_tensor(result, [&](const LiveTensor& tensor) {
      const auto& inputs = pending.input_storages;
      if (std::ranges::find(inputs, tensor.storage.identity) == inputs.end()) wrote(tensor, tensor.geometry);
    });
  }
}

void Recording::finish(PendingOperator pending, const LiveOperator& op,
                       const std::weak_ptr<const void>& work) {
  --running_operators_;
  Operator& record = pending.record;
  const Scope scope = record.scope;
  record.threw = op.threw();
  const std::vector<LiveValue> results = record.threw ? std::vector<LiveValue>() : op.results();
  record_writes(pending, results, work);
  const bool has_arrived = pending.traits->is_wait && pending.attributed.captured;
  for (const LiveValue& result : results) {
    record.results.push_back(to_value(result, [&](const LiveTensor& tensor) {
      return has_arrived ? tracker_.read(tensor, {scope.run}) : tracker_.refer(tensor);
    }));
    if (const std::string& text = record.results.back().text;
        result.kind == ValueKind::kOpaque && text.find("tensor") != std::string::npos) {
      note("a " + text + " is recorded without values");
    }
  }
  staging_.add(pending.is_backward ? Record(Derivative{std::move(record)}) : Record(std::move(record)));
  announce_running(scope, nullptr);
}

// With no schema, says that the thread's operator has ended.
void Recording::announce_running(const Scope& scope, const Schema* schema) {
  if (!options_.is_synchronous()) return;
  std::string text;
  if (schema != nullptr) {
    text = schema->name;
    if (const std::string& module = attribution_.module_name(scope.module); !module.empty())
      text += " in " + module;
    if (scope.run != kNoRun) text += ", run " + std::to_string(scope.run);
  }
  staging_.add(Property{"running." + std::to_string(scope.thread), std::move(text)});
  flush_if_synchronous();
}

}  // namespace layerdiff
