#include "hook/onnx/call.h"

#include "hook/calls/destination.h"
#include "recorder/error.h"

namespace layerdiff::onnx {
namespace {

// Shapes and axes are needed to know what a node means, whichever nodes are selected.
constexpr int64_t kAlwaysKept = 64;

Destination<Recorder>& destination() { return Destination<Recorder>::only(); }

// The runtime's message has it as Name:'...' Status Message.
std::string failed_node(const std::string& error) {
  constexpr std::string_view kBefore = " node. Name:'";
  const size_t begin = error.find(kBefore), end = error.find("' Status Message", begin);
  return end == std::string::npos ? "" : error.substr(begin + kBefore.size(), end - begin - kBefore.size());
}

}  // namespace

void record_to(std::optional<TraceRequest> request) noexcept { destination().change(std::move(request)); }

bool is_recording() noexcept {
  const std::scoped_lock lock(destination().mutex);
  return destination().request.has_value();
}

void forget(const Twin& twin) noexcept {
  const std::scoped_lock lock(destination().mutex);
  if (destination().recorder) destination().recorder->forget(twin);
}

void pass_over(const std::string& reason) noexcept {
  const auto recorder = destination().current();
  if (recorder && recorder->next_run()) recorder->note("a call of an ONNX model is not recorded: " + reason);
}

Call::Call(std::shared_ptr<Twin> twin, LiveValues inputs, Runner run) noexcept
    : recorder_(destination().current()),
      twin_(std::move(twin)),
      inputs_(std::move(inputs)),
      run_(std::move(run)) {
  const auto number = recorder_ ? recorder_->next_run() : std::nullopt;
  if (!number) recorder_.reset();
  record_.run = number.value_or(0);
  twin_error_ = twin_->obstacle;
  guarded([&] {
    record_.inputs = store(inputs_);
    try {
      if (const auto& graph = twin_->graph) store_results(*graph, run_(Role::kTwin, graph->results()));
    } catch (const Error& error) {
      twin_error_ = error.what();
    }
  });
}

void Call::guarded(const std::function<void()>& action) noexcept {
  try {
    if (recorder_) action();
  } catch (const std::exception& error) {
    std::exchange(recorder_, nullptr)->stop(error.what());
  }
}

StoredValues Call::store(const LiveValues& values) {
  StoredValues stored;
  for (const LiveValue& value : values) stored.push_back(recorder_->store(value));
  return stored;
}

void Call::store_results(const SavedGraph& graph, LiveValues results) {
  std::set<std::string_view> left_out;
  for (const Node& node : graph.nodes) {
    if (!recorder_->options().selects_module(node.name))
      left_out.insert(node.outputs.begin(), node.outputs.end());
  }
  for (LiveValue& result : results) {
    if (left_out.contains(result.name) && numel(result.shape) > kAlwaysKept &&
        !graph.returned.contains(result.name))
      result.data = nullptr;
  }
  record_.results = store(results);
  record_.has_nodes = true;
}

bool Call::has_same_inputs() {
  return std::ranges::equal(store(inputs_), record_.inputs, &StoredValue::is_same_as);
}

void Call::returned(const LiveValues& outputs) noexcept {
  guarded([&] {
    if (!record_.has_nodes) {
      recorder_->note("only the inputs and outputs of " +
                      (twin_->path.empty() ? "a model" : twin_->path.string()) +
                      " are recorded: " + twin_error_.substr(0, twin_error_.find('\n')));
    }
    record_.outputs = store(outputs);
    const auto is_twins_too = [&](const StoredValue& output) {
      return std::ranges::any_of(record_.results, std::bind_front(&StoredValue::is_same_as, &output));
    };
    const Runner on_same_inputs = [&](Role role, const Names& names) {
      if (!has_same_inputs()) throw Error("the call has written over its inputs");
      if (twin_->is_late && !std::ranges::all_of(record_.outputs, is_twins_too))
        throw Error("the file may have changed");
      return run_(role, names);
    };
    twin_->try_levels(on_same_inputs, outputs, [&](Level level, const LiveValues& others) {
      record_.at_levels.emplace_back(level, store(others));
    });
    recorder_->write(*twin_, record_);
  });
}

void Call::failed(const std::string& error) noexcept {
  guarded([&] {
    record_.error = error;
    const std::string name = failed_node(twin_error_);
    if (const auto& graph = twin_->graph; graph && !name.empty()) {
      const auto node = std::ranges::find(graph->nodes, name, &Node::name);
      if (node != graph->nodes.end()) record_.failed_node = &*node;
      twin_->run_before(name, run_, std::bind_front(&Call::store_results, this));
    }
    recorder_->write(*twin_, record_);
  });
}

}  // namespace layerdiff::onnx
