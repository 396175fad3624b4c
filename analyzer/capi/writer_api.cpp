// Writes a sub-trace for Python, with no LibTorch. Records arrive as JSON, and Python serialises the calls.
#include <charconv>
#include <nlohmann/json.hpp>

#include "analyzer/capi/failure.h"
#include "analyzer/formats/formats.h"
#include "analyzer/formats/trace_tensors.h"
#include "common/options.h"
#include "recorder/directory.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

using Json = nlohmann::json;

DType to_dtype(const std::string& name) {
  if (const auto dtype = dtype_from_torch_name(name)) return *dtype;
  throw Error("a trace cannot hold the dtype " + name);
}

Tensor to_tensor(const Json& json) {
  return {json.at("snapshot"),
          {to_dtype(json.at("dtype")), json.at("shape"), json.at("strides"), json.at("offset")}};
}

std::vector<NamedTensor> to_named_tensors(const Json& pairs) {
  std::vector<NamedTensor> tensors;
  for (const Json& pair : pairs) tensors.push_back({pair.at(0), to_tensor(pair.at(1))});
  return tensors;
}

// JSON has no infinity, so a float comes as {"float": its text}.
Value to_value(const Json& json) {
  using enum ValueKind;
  if (json.is_null()) return {};
  if (json.is_boolean()) return {kBool, json.get<bool>() ? 1 : 0};
  if (json.is_number()) return {kInt, json};
  if (json.is_string()) return {.kind = kString, .text = json};
  if (json.contains("float")) {
    const auto& text = json["float"].get_ref<const std::string&>();
    Value value{kFloat};
    std::from_chars(text.data(), text.data() + text.size(), value.real);
    return value;
  }
  if (json.is_object()) return {.kind = kTensor, .tensor = to_tensor(json)};
  Value list{kList};
  for (const Json& item : json) list.items.push_back(to_value(item));
  return list;
}

Scope to_scope(const Json& json) { return {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4)}; }

Record to_record(const std::string& kind, const Json& json) {
  if (kind == "property") return Property{json.at("key"), json.at("value")};
  if (kind == "note") return Note{json.at("text")};
  if (kind == "site") return Site{0, json.at("file"), json.at("function"), json.at("line")};
  if (kind == "module") return Module{json.at("parent"), json.at("name"), json.at("type")};
  if (kind == "parameter")
    return Parameter{json.at("module"), json.at("name"), json.at("is_buffer"), to_tensor(json.at("tensor"))};
  if (kind == "enter")
    return Enter{to_scope(json.at("scope")), "forward", to_named_tensors(json.at("inputs"))};
  if (kind == "leave")
    return Leave{json.at("call"), json.at("threw") ? Outcome::kThrew : Outcome::kReturned,
                 to_named_tensors(json.at("outputs"))};
  if (kind == "schema") {
    Schema schema{json.at("name"), json.at("overload")};
    for (const Json& name : json.at("arguments")) schema.arguments.push_back({name, true, false});
    return schema;
  }
  if (kind != "operator") throw Error("there is no record called " + kind);
  Operator op{json.at("schema"), to_scope(json.at("scope")), false, to_value(json.at("arguments")).items,
              to_value(json.at("results")).items};
  for (const Json& tensor : json.at("written")) op.written.push_back(to_tensor(tensor));
  return op;
}

}  // namespace

struct SubTrace {
  SubTrace(const char* trace, const char* recording, RecordingOptions chosen)
      : options(std::move(chosen)), writer(trace, recording, options.limits()) {}

  void require_running() {
    if (const auto reason = writer.stop_reason()) throw Error(*reason);
  }

  const RecordingOptions options;
  TraceWriter writer;
  SnapshotId snapshot_count = 0;
};

#pragma GCC visibility push(default)
extern "C" {

// Those that return text return an error message, or null.

// Checks the options before anything is removed.
const char* layerdiff_clear_trace(const char* trace, const char* modules, const char* runs,
                                  const char* max_size, bool force) {
  return failure_of([&] {
    std::ignore = RecordingOptions(modules, runs, max_size);
    if (!holds_trace(trace)) return;
    if (!force) throw Error(std::string(trace) + " already holds a trace; pass force=True to replace it");
    remove_trace(trace);
  });
}

const char* layerdiff_begin_subtrace(const char* trace, const char* modules, const char* runs,
                                     const char* max_size, const char* recording, bool holds_arrays,
                                     SubTrace** begun) {
  return failure_of([&] {
    auto sub_trace = std::make_unique<SubTrace>(trace, recording, RecordingOptions(modules, runs, max_size));
    if (holds_arrays) sub_trace->writer.add(kAddedArraysMark);
    sub_trace->writer.add(Property{"layerdiff", LAYERDIFF_VERSION});
    if (const std::string& selected = sub_trace->options.runs(); !selected.empty())
      sub_trace->writer.add(Property{"runs", selected});
    *begun = sub_trace.release();
  });
}

const char* layerdiff_end_subtrace(SubTrace* ended, const char* stopped_early) {
  const std::unique_ptr<SubTrace> sub_trace(ended);
  return failure_of([&] {
    sub_trace->writer.finish(stopped_early);
    sub_trace->require_running();
  });
}

const char* layerdiff_add_record(SubTrace* sub_trace, const char* kind, const char* json) {
  return failure_of([&] {
    sub_trace->writer.add(to_record(kind, Json::parse(json)));
    sub_trace->require_running();
  });
}

// Each snapshot has a storage of its own.
const char* layerdiff_add_snapshot(SubTrace* sub_trace, size_t bytes, const char* device, bool is_computed,
                                   SnapshotId* added) {
  return failure_of([&] {
    *added = ++sub_trace->snapshot_count;
    sub_trace->writer.add(Snapshot{*added, bytes, device,
                                   is_computed ? SnapshotOrigin::kOperator : SnapshotOrigin::kFirstSeen});
  });
}

const char* layerdiff_store_values(SubTrace* sub_trace, SnapshotId snapshot, const std::byte* values,
                                   size_t bytes, const char* dtype_name) {
  return failure_of([&] {
    const DType dtype = to_dtype(dtype_name);
    for (uint64_t index = 0; index < piece_count(bytes); ++index) {
      const Bytes piece(values + index * kPieceBytes, std::min(kPieceBytes, bytes - index * kPieceBytes));
      const Hash hash = content_hash(piece);
      sub_trace->writer.store(hash, piece, dtype);
      sub_trace->writer.add(Piece{snapshot, static_cast<int64_t>(index), hash});
    }
    sub_trace->require_running();
  });
}

void layerdiff_hash_values(const std::byte* values, size_t bytes, Hash* hash) {
  *hash = content_hash({values, bytes});
}

bool layerdiff_selects_run(const SubTrace* sub_trace, int64_t run) {
  return sub_trace->options.selects_run(run);
}

bool layerdiff_selects_module(const SubTrace* sub_trace, const char* name) {
  return sub_trace->options.selects_module(name);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace layerdiff
