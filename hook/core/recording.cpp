#include "hook/core/recording.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace layerdiff {
namespace {

// Wrapping a whole weights file should not copy it.
constexpr uint64_t kLargestCapturedWrap = uint64_t{64} << 20;

constexpr int kHastyMilliseconds = 2000;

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
      staging_(backend, writer_, options_.limits().max_queued_bytes),
      tracker_(backend, writer_, staging_),
      attribution_(writer_, staging_, tracker_, options_, backend.string_size()) {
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

Recording::KnownSchema& Recording::schema_of(const LiveOperator& op, bool has_views) {
  const auto [known, is_new] = (has_views ? schemas_ : viewless_schemas_).try_emplace(op.schema_identity());
  if (is_new) {
    known->second = {++schema_count_, classify(op.schema(), has_views)};
    writer_.add(known->second.traits.schema);
  }
  return known->second;
}

void Recording::record_settings() {
  const std::vector<NamedText> current = backend_.settings();
  if (std::ranges::equal(current, settings_, {}, [](const NamedText& now) { return view_of(now.text); }, &Property::value)) return;
  settings_.clear();
  for (const auto& [name, text] : current) settings_.push_back({std::string(name), std::string(view_of(text))});
  staging_.add(Settings{settings_});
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
  if (!attributed.recorded || (initialises_weight && attributed.scope.run == kNoRun) ||
      (pending.device_input && is_hidden_by_graph(*pending.device_input, attributed.scope.run))) {
    forget_written(traits.schema, arguments);
    return std::nullopt;
  }
  if (traits.depends_on_settings || settings_.empty()) record_settings();

  pending.attributed = attributed;
  pending.traits = &traits;
  pending.record.schema = schema_id;
  pending.record.scope = attributed.scope;
  pending.record.arguments.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ReadContext context{attributed.scope.run, traits.is_weight[i]};
    pending.record.arguments.push_back(to_value(arguments[i], [&](const LiveTensor& tensor) {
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
  staging_.add(std::move(record));
  announce_running(scope, nullptr);
}

std::vector<NamedTensor> Recording::record_all(std::span<const LiveNamedTensor> tensors, bool capture,
                                               int64_t run) {
  std::vector<NamedTensor> recorded;
  for (const auto& [name, tensor] : tensors) {
    if (!is_recordable(tensor) || is_hidden_by_graph(tensor.storage, run)) continue;
    recorded.push_back({std::string(view_of(name)),
                        capture ? tracker_.read(tensor, {run, false, false}) : tracker_.refer(tensor)});
  }
  return recorded;
}

void Recording::enter(ThreadScopes& thread, ModuleId module, std::string_view method,
                      std::span<const LiveNamedTensor> inputs, const Origin& origin) {
  thread.forked_from.reset();
  Attributed call = attribution_.open_call(thread, module);
  if (call.recorded) {
    call.scope.site = attribution_.locate(thread, origin).scope.site;
    if (thread.calls.empty()) record_settings();
    staging_.add(Enter{call.scope, std::string(method), record_all(inputs, call.captured, call.scope.run)});
  }
  thread.calls.push_back({call.scope, call.recorded, call.captured});
  if (thread.calls.size() == 1) open_runs_[call.scope.call] = thread.calls.back();
}

void Recording::leave(ThreadScopes& thread, Outcome outcome, std::span<const LiveNamedTensor> outputs) {
  if (thread.calls.empty()) return;  // the call began before this recording
  const OpenCall call = thread.calls.back();
  thread.calls.pop_back();
  if (call.recorded) {
    staging_.add(Leave{call.scope.call, outcome, record_all(outputs, call.captured, call.scope.run)});
    flush_if_synchronous();
  }
  if (!thread.calls.empty()) return;
  call_ended(call.scope.call);
  if (outcome == Outcome::kNotACall) attribution_.withdraw_run(call.scope.run);
}

void Recording::raw_access(ThreadScopes& thread, AccessKind kind, const LiveTensor& tensor) {
  if (!is_recordable(tensor)) return;
  if (kind == AccessKind::kPointer) {
    tracker_.pointer_escaped(tensor.storage);
    if (tensor.geometry.is_contiguous()) return;
  }
  const Attributed access = attribution_.locate(thread, {.is_native = true});
  if (!access.recorded || backend_.is_capturing(tensor.storage)) return;
  const bool capture = kind == AccessKind::kWrap && tensor.storage.bytes <= kLargestCapturedWrap;
  const Tensor recorded = capture ? tracker_.read(tensor, {}) : tracker_.refer(tensor);
  // Programs call data_ptr() once per element.
  if (std::pair current(access.scope.site, recorded); std::exchange(last_pointer_, current) != current) {
    staging_.add(RawAccess{kind, access.scope, recorded});
  }
}

uint64_t Recording::call_for_tasks(const ThreadScopes& thread) const {
  return thread.calls.empty() ? 0 : thread.calls.front().scope.call;
}

void Recording::join_task(ThreadScopes& thread, uint64_t call) const {
  const auto found = open_runs_.find(call);
  thread.forked_from = found == open_runs_.end() ? std::nullopt : std::optional(found->second);
}

void Recording::flush_if_synchronous() {
  if (!options_.is_synchronous()) return;
  staging_.drain();
  writer_.flush();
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

bool Recording::is_hidden_by_graph(const LiveStorage& storage, int64_t run) {
  if (storage.on_host() || !backend_.is_capturing(storage)) return false;
  tracker_.expect_unseen_kernels();
  note((run == kNoRun ? "code outside any run" : "run " + std::to_string(run)) +
       " was captured into a CUDA graph; neither its operators nor the graph's replays are recorded");
  return true;
}

std::optional<std::string> Recording::end(const std::string& stopped_early) {
  staging_.drain();
  writer_.finish(stopped_early);
  return writer_.stop_reason();
}

void Recording::end_in_haste(const char* stopped_early) noexcept {
  for (int waited = 0; staging_.backlog() > 0; ++waited) {
    if (waited == kHastyMilliseconds) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  writer_.finish_in_haste(stopped_early);
}

void Recording::note(const std::string& text) {
  if (notes_.insert(text).second) writer_.add(Note{text});
}

}  // namespace layerdiff
