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

struct Numbers {
  Geometry geometry;
  std::vector<std::byte> bytes;

  void add(const LiveValue& number) {
    const auto append = [&](DType dtype, const auto& value) {
      geometry.dtype = dtype;
      std::ranges::copy(std::as_bytes(std::span(&value, 1)), std::back_inserter(bytes));
    };
    if (number.kind == ValueKind::kBool) append(DType::kBool, number.integer != 0);
    if (number.kind == ValueKind::kInt) append(DType::kInt64, number.integer);
    if (number.kind == ValueKind::kFloat) append(DType::kFloat64, number.real);
    if (number.kind == ValueKind::kComplex)
      append(DType::kComplex128, std::array{number.real, number.imaginary});
  }
};

// Empty unless it is a number, a list of them, or an array that no tensor holds.
std::optional<Numbers> as_numbers(const LiveValue& value) {
  if (value.kind == ValueKind::kTensor) {
    const LiveStorage& storage = value.tensor.storage;
    if (storage.identity != nullptr) return std::nullopt;
    return Numbers{value.tensor.geometry, {storage.data, storage.data + storage.bytes}};
  }
  Numbers numbers;
  numbers.add(value);
  for (const LiveValue& item : value.items) numbers.add(item);
  if (numbers.bytes.empty()) return std::nullopt;
  if (value.kind == ValueKind::kList)
    numbers.geometry = Geometry::contiguous(numbers.geometry.dtype, {std::ssize(value.items)});
  return numbers;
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
  if (const std::string& runs = options_.runs(); !runs.empty()) writer_.add(Property{"runs", runs});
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

void Recording::record_settings() {
  const std::span<const NamedText> current = backend_.settings();
  if (std::ranges::equal(current, settings_, {}, &NamedText::text, &Property::value)) return;
  settings_.clear();
  for (const auto& [name, text] : current) settings_.push_back({std::string(name), std::string(text)});
  staging_.add(Settings{settings_});
}

void Recording::record_named(const Text& name, const LiveTensor& tensor, const OpenCall& call,
                             std::vector<NamedTensor>& recorded) {
  if (!is_recordable(tensor) || is_hidden_by_graph(tensor.storage, call.scope.run)) return;
  recorded.push_back({std::string(view_of(name)), call.captured
                                                      ? tracker_.read(tensor, {call.scope.run, false, false})
                                                      : tracker_.refer(tensor)});
}

void Recording::enter(ThreadScopes& thread, ModuleId module, std::string_view method,
                      std::span<const LiveNamedTensor> inputs, const Origin& origin) {
  thread.forked_from.reset();
  if (!attribution_.is_declared(module)) module = 0;  // it is of a recording that has just ended
  const Attributed opened = attribution_.open_call(thread, module);
  OpenCall call{opened.scope, opened.recorded, opened.captured};
  if (call.recorded) {
    call.scope.site = attribution_.locate(thread, origin).scope.site;
    if (thread.calls.empty()) record_settings();
    Enter entered{call.scope, std::string(method), {}};
    for (const auto& [name, tensor] : inputs) record_named(name, tensor, call, entered.inputs);
    staging_.add(std::move(entered));
  }
  thread.calls.push_back(call);
  if (thread.calls.size() == 1) open_runs_[call.scope.call] = thread.calls.back();
}

void Recording::record_result(const LiveResult& result, const OpenCall& call,
                              std::vector<NamedTensor>& recorded) {
  const auto& [name, value] = result;
  if (const auto numbers = as_numbers(value)) {
    recorded.push_back({std::string(view_of(name)), tracker_.store(numbers->geometry, numbers->bytes)});
    return;
  }
  if (value.kind == ValueKind::kOpaque ||
      (value.kind == ValueKind::kTensor && !is_recordable(value.tensor))) {
    const std::string_view type = value.text.empty() ? "tensor of an unsupported dtype" : view_of(value.text);
    staging_.add(Unread{call.scope.call, std::string(view_of(name)), std::string(type)});
    return;
  }
  if (value.kind == ValueKind::kTensor) return record_named(name, value.tensor, call, recorded);
  std::vector<LiveNamedTensor> parts;
  add_named(value, name, parts);
  for (const LiveNamedTensor& part : parts) record_named(part.name, part.tensor, call, recorded);
}

void Recording::leave(ThreadScopes& thread, Outcome outcome, std::span<const LiveResult> results) {
  if (thread.calls.empty()) return;  // the call began before this recording
  const OpenCall call = thread.calls.back();
  thread.calls.pop_back();
  if (call.recorded) {
    Leave left{call.scope.call, outcome, {}};
    for (const LiveResult& result : results) record_result(result, call, left.outputs);
    staging_.add(std::move(left));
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

void Recording::start_node(ThreadScopes& thread, const BackwardCall& call) {
  attribution_.count_backward_node();
  const Attributed node = attribution_.locate(thread, {});
  if (!node.recorded) return;
  Backward backward{node.scope.thread, std::string(call.function), call.sequence, {}};
  for (const auto& [name, tensor] : call.gradients)
    record_named(name, tensor, {node.scope, true, options_.selects_every_module()}, backward.gradients);
  staging_.add(std::move(backward));
}

void Recording::add_gradient(ThreadScopes& thread, const LiveTensor& parameter, const LiveTensor& gradient) {
  if (!is_recordable(parameter) || !is_recordable(gradient) ||
      parameter.geometry.shape != gradient.geometry.shape)
    return;
  tracker_.facts(parameter.storage).is_trained = true;
  const Attributed node = attribution_.locate(thread, {});
  if (!node.recorded || is_hidden_by_graph(gradient.storage, node.scope.run)) return;
  staging_.add(
      Gradient{tracker_.read(parameter, {node.scope.run, true}), tracker_.read(gradient, {node.scope.run})});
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

bool Recording::is_hidden_by_graph(const LiveStorage& storage, int64_t run) {
  if (storage.on_host() || !backend_.is_capturing(storage)) return false;
  tracker_.expect_unseen_kernels();
  note((run == kNoRun ? "code outside any run" : "run " + std::to_string(run)) +
       " was captured into a CUDA graph; neither its operators nor the graph's replays are recorded");
  return true;
}

void Recording::rest() {
  if (is_busy()) return;
  staging_.drain();
  writer_.rest();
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
