// The functions that the Python package calls through ctypes.
#include "hook/core/hook.h"
#include "hook/core/identity.h"
#include "hook/core/python_calls.h"
#include "hook/core/python_frames.h"
#include "recorder/directory.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// Names arrive as one buffer of NUL-terminated strings.
Text next_name(const char*& names) {
  const std::string_view name = names;
  names += name.size() + 1;
  return to_text(name);
}

std::optional<LiveNamedTensor> describe(const void* tensor, Text name) {
  LiveValue value = Hook::instance().backend().describe(tensor);
  if (value.kind != ValueKind::kTensor) return std::nullopt;
  return LiveNamedTensor{std::move(name), std::move(value.tensor)};
}

std::vector<LiveNamedTensor> describe_all(size_t count, const char* names, const void* const* tensors) {
  std::vector<LiveNamedTensor> described;
  for (const void* tensor : std::span(tensors, count)) {
    add_named(Hook::instance().backend().describe(tensor), next_name(names), described);
  }
  return described;
}

// A result that is no tensor. With no data, `type` says what it is; otherwise it names a dtype.
struct PlainResult {
  const char* type;
  const std::byte* data;
  size_t rank;
  const int64_t* shape;
};

LiveValue describe_plain(const PlainResult& plain) {
  const std::optional<DType> dtype = plain.data != nullptr ? dtype_named(plain.type) : std::nullopt;
  if (!dtype) return {.kind = ValueKind::kOpaque, .text = to_text(plain.type)};
  const Geometry geometry = Geometry::contiguous(*dtype, {plain.shape, plain.shape + plain.rank});
  return {.kind = ValueKind::kTensor,
          .tensor = {nullptr, {nullptr, plain.data, geometry.dense_bytes()}, geometry}};
}

const char* keep(std::string message) {
  thread_local std::string kept;
  kept = std::move(message);
  return kept.c_str();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Returns an error message, or null.
const char* layerdiff_start(const char* trace, const char* modules, const char* runs, const char* max_size,
                            const char* buffer, bool synchronous, bool force) {
  try {
    Hook::instance().load_backend();
    const RecordingOptions options(modules, runs, max_size, buffer, synchronous ? "1" : "");
    RecordingRequest request{trace, block_recording_id(trace), options};
    if (!make_way_for(request.id, trace, force)) {
      throw Error(std::string(trace) + " already holds a trace; pass force=True to replace it");
    }
    Hook::instance().start(std::move(request));
    return nullptr;
  } catch (const std::exception& error) {
    return keep(error.what());
  }
}

void layerdiff_stop() {
  if (const auto reason = Hook::instance().stop()) say("recording stopped: " + *reason);
}

void layerdiff_abandon(const char* reason) { Hook::instance().abandon(reason); }

void layerdiff_rest() {
  Hook::instance().if_recording([](Recording& recording) { recording.rest(); });
}

bool layerdiff_watch_python(const PythonAdapter* adapter, const char* torch_directory) {
  if (!watch_python_calls(*adapter)) return false;
  watch_python_frames(torch_directory);
  return true;
}

void layerdiff_set_rank(int rank) {
  Hook::instance().with_recording([&](Recording& recording, ThreadState&) {
    recording.writer().add(Property{"rank", std::to_string(rank)});
  });
}

void layerdiff_note(const char* text) {
  Hook::instance().with_recording([&](Recording& recording, ThreadState&) { recording.note(text); });
}

void layerdiff_expect_unseen_kernels() {
  Hook::instance().with_recording(
      [](Recording& recording, ThreadState&) { recording.expect_unseen_kernels(); });
}

bool layerdiff_selects_next_run() {
  bool selected = false;
  Hook::instance().with_recording(
      [&](Recording& recording, ThreadState&) { selected = recording.attribution().selects_next_run(); });
  return selected;
}

// `names` holds each module's name and type, then each weight's name. Returns the root's id.
ModuleId layerdiff_declare(const void* model, const char* names, size_t module_count, const size_t* parents,
                           size_t weight_count, const size_t* owners, const bool* is_buffer,
                           const void* const* weights) {
  ModuleId root = 0;
  Hook::instance().with_recording([&](Recording& recording, ThreadState&) {
    ModuleTree tree;
    for (const size_t parent : std::span(parents, module_count)) {
      tree.nodes.push_back({parent, next_name(names), next_name(names)});
    }
    for (size_t i = 0; i < weight_count; ++i) {
      if (auto named = describe(weights[i], next_name(names))) {
        tree.weights.push_back({owners[i], is_buffer[i], std::move(*named)});
      }
    }
    root = recording.attribution().declare(model, tree);
  });
  return root;
}

void layerdiff_start_run(const RunStart* start, ModuleId module, const char* method, size_t count,
                         const char* names, const void* const* inputs) {
  std::vector<LiveNamedTensor> described;
  Hook::instance().with_recording(
      [&](Recording&, ThreadState&) { described = describe_all(count, names, inputs); });
  start_python_run(*start, module, method, described);
}

// Each null among the tensors stands for the next of `plain`.
void layerdiff_return(size_t count, const char* names, const void* const* tensors, const PlainResult* plain) {
  std::vector<LiveResult> results;
  Hook::instance().with_recording([&](Recording&, ThreadState&) {
    for (const void* tensor : std::span(tensors, count)) {
      results.push_back({next_name(names), tensor != nullptr ? Hook::instance().backend().describe(tensor)
                                                             : describe_plain(*plain++)});
    }
  });
  return_from_python_call(results);
}

void layerdiff_yield_to_model() { yield_to_model(); }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace layerdiff
