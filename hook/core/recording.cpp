#include "hook/core/recording.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace layerdiff {
namespace {

// Wrapping a whole weights file should not copy it.
constexpr uint64_t kLargestCapturedWrap = uint64_t{64} << 20;

std::atomic<uint64_t> recording_count{0};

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

Recording::Recording(Backend& backend, const std::filesystem::path& trace, const std::string& id,
                     RecordingOptions options, const std::vector<Property>& properties)
    : backend_(backend),
      serial_(++recording_count),
      options_(std::move(options)),
      writer_(trace, id, options_.limits()),
      tracker_(backend, writer_),
      attribution_(writer_, tracker_, options_, backend.string_size()) {
  for (const Property& property : properties) writer_.add(property);
}

void Recording::adopt(ThreadScopes& thread) {
  if (thread.recording != serial_) {
    thread = {};
    thread.recording = serial_;
    thread.number = thread_count_++;
  }
  if (!thread.calls.empty() && thread.calls.back().scope.call == *thread.ended_call) {
    leave(thread, Outcome::kOutputsUnseen, {});
  }
}

Recording::KnownSchema& Recording::schema_of(const LiveOperator& op) {
  const auto [known, is_new] = schemas_.try_emplace(op.schema_identity());
  if (is_new) {
    known->second = {++schema_count_, classify(op.schema())};
    writer_.add(known->second.traits.schema);
  }
  return known->second;
}

void Recording::record_settings() {
  std::vector<Property> current;
  for (const auto& [name, text] : backend_.settings()) {
    current.push_back({std::string(name), std::string(view_of(text))});
  }
  if (current == settings_) return;
  settings_ = std::move(current);
  writer_.add(Settings{settings_});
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
  if (traits.writes) forget_written(traits.schema, op.arguments());
}

std::optional<PendingOperator> Recording::start(ThreadState& thread, const LiveOperator& op,
                                                const Origin& origin) {
  const auto& [schema_id, traits] = schema_of(op);
  const std::vector<SchemaArgument>& roles = traits.schema.arguments;
  const std::vector<LiveValue> arguments = op.arguments();
  if (arguments.size() != roles.size()) {
    note("operators with a variable number of arguments, such as " + traits.schema.name +
         ", are not recorded");
    return std::nullopt;
  }

  PendingOperator pending;
  Operands operands{schema_id, {}, false};
  bool initialises_weight = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_live_tensor(arguments[i], [&](const LiveTensor& tensor) {
      pending.input_storages.push_back(tensor.storage.identity);
      if (!tensor.storage.on_host()) pending.device_input = tensor.storage;
      if (roles[i].written) {
        const bool is_self = i == 0 && arguments[0].kind == ValueKind::kTensor;
        pending.targets.push_back(
            {tensor, is_self ? written_region(traits.schema, arguments) : tensor.geometry});
        initialises_weight |= attribution_.nn().is_registered(tensor.identity);
      }
      operands.tensors.push_back(&tensor);
      operands.reads_values |= roles[i].read;
    });
  }

  if (initialises_weight) operands.reads_values = false;
  const Attributed attributed = attribution_.attribute(thread, origin, operands);
  if (!attributed.recorded || (initialises_weight && attributed.scope.run == kNoRun)) {
    forget_written(traits.schema, arguments);
    return std::nullopt;
  }
  if (traits.depends_on_settings || settings_.empty()) record_settings();

  pending.attributed = attributed;
  pending.leaves_uninitialised = traits.leaves_uninitialised;
  pending.record.schema = schema_id;
  pending.record.scope = attributed.scope;
  pending.record.arguments.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ReadContext context{attributed.scope.run, traits.is_weight[i]};
    pending.record.arguments.push_back(to_value(arguments[i], [&](const LiveTensor& tensor) {
      return roles[i].read && attributed.captured ? tracker_.read(tensor, context) : tracker_.refer(tensor);
    }));
  }
  return pending;
}

void Recording::finish(PendingOperator pending, const LiveOperator& op) {
  Operator& record = pending.record;
  const Attributed& attributed = pending.attributed;
  record.threw = op.threw();
  const bool capture = attributed.captured && !pending.leaves_uninitialised && !record.threw;
  const auto wrote = [&](const LiveTensor& tensor, const Geometry& region) {
    // A non-blocking copy to the host returns before its result is there.
    if (capture && tensor.storage.on_host() && pending.device_input) {
      backend_.wait_for_stream(*pending.device_input);
    }
    record.written.push_back(tracker_.wrote(tensor, region, capture, attributed.scope.run));
    tracker_.facts(tensor.storage).derived_in_run = attributed.derives_in_run;
  };

  const std::vector<LiveValue> results = op.results();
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
    if (returned) continue;
    if (const auto storage = backend_.current_state(target.tensor.storage.identity)) {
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
  for (const LiveValue& result : results) {
    record.results.push_back(
        to_value(result, [&](const LiveTensor& tensor) { return tracker_.refer(tensor); }));
    if (result.kind == ValueKind::kOpaque)
      note("a " + record.results.back().text + " is recorded without values");
  }
  writer_.add(std::move(record));
}

std::vector<NamedTensor> Recording::record_all(std::span<const LiveNamedTensor> tensors, bool capture,
                                               int64_t run) {
  std::vector<NamedTensor> recorded;
  for (const auto& [name, tensor] : tensors) {
    if (!is_recordable(tensor)) continue;
    recorded.push_back(
        {std::string(view_of(name)), capture ? tracker_.read(tensor, {run, false}) : tracker_.refer(tensor)});
  }
  return recorded;
}

void Recording::enter(ThreadScopes& thread, ModuleId module, std::string_view method,
                      std::span<const LiveNamedTensor> inputs, const Origin& origin) {
  Attributed call = attribution_.open_call(thread, module);
  if (call.recorded) {
    call.scope.site = attribution_.locate(thread, origin).scope.site;
    if (thread.calls.empty()) record_settings();
    writer_.add(Enter{call.scope, std::string(method), record_all(inputs, call.captured, call.scope.run)});
  }
  thread.calls.push_back({call.scope, call.recorded, call.captured});
}

void Recording::leave(ThreadScopes& thread, Outcome outcome, std::span<const LiveNamedTensor> outputs) {
  if (thread.calls.empty()) return;  // the call began before this recording
  const OpenCall call = thread.calls.back();
  thread.calls.pop_back();
  if (call.recorded)
    writer_.add(Leave{call.scope.call, outcome, record_all(outputs, call.captured, call.scope.run)});
  if (outcome == Outcome::kNotACall && thread.calls.empty()) attribution_.withdraw_run(call.scope.run);
}

void Recording::raw_access(ThreadScopes& thread, AccessKind kind, const LiveTensor& tensor) {
  if (!is_recordable(tensor)) return;
  if (kind == AccessKind::kPointer) {
    tracker_.pointer_escaped(tensor.storage);
    if (tensor.geometry.is_contiguous()) return;
  }
  const Attributed access = attribution_.locate(thread, {{}, {}, native_stack()});
  if (!access.recorded) return;
  const bool capture = kind == AccessKind::kWrap && tensor.storage.bytes <= kLargestCapturedWrap;
  const Tensor recorded = capture ? tracker_.read(tensor, {}) : tracker_.refer(tensor);
  // Programs call data_ptr() once per element.
  if (std::pair current(access.scope.site, recorded); std::exchange(last_pointer_, current) != current) {
    writer_.add(RawAccess{kind, access.scope, recorded});
  }
}

void Recording::note(const std::string& text) {
  if (notes_.insert(text).second) writer_.add(Note{text});
}

}  // namespace layerdiff
