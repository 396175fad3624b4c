// Writes ggml's tensors and graphs as records.
#pragma once

#include <unordered_map>

#include "common/ggml_records.h"
#include "hook/calls/call_trace.h"
#include "hook/ggml/library.h"

namespace layerdiff::ggml {

// The GGUF files that the process has opened, as far as a report can use them.
struct ModelFiles {
  std::set<std::string> paths;
  std::map<std::string, std::string> keys;  // a value is blank if two files disagree on it

  void add(const Library& ggml, const char* path, const void* file);
};

// A node or a leaf, which waits for the end of its graph.
struct Entry {
  std::string op, name;
  std::vector<std::pair<std::string, Value>> arguments;
  std::optional<Value> result;
};

struct GraphRecord {
  int64_t run = 0;
  std::vector<Entry> entries;
  std::vector<NamedTensor> inputs, outputs;
  bool has_failed = false;
};

// Where a tensor's elements lie in its root, slowest dimension first.
Geometry geometry_of(const Library& ggml, const LiveTensor& tensor);

class Recorder : public CallTrace {
 public:
  explicit Recorder(TraceRequest request) : CallTrace(std::move(request), kRuntimeProperty) {}

  // Blocks are dequantised. The value is opaque if ggml cannot do that.
  Value store(const Library& ggml, const LiveTensor& tensor, SnapshotOrigin origin, bool has_values = true);
  // It is stored when it is first read, or else as it is loaded.
  Value weight(const Library& ggml, const LiveTensor& root);
  void load_weight(const Library& ggml, const LiveTensor& root, const void* bytes);

  // These two take no values.
  Entry leaf(const Library& ggml, const LiveTensor& tensor, Role role, Value stored);
  void add_place(const Library& ggml, const LiveTensor& tensor, Entry& entry);

  void write(const GraphRecord& graph, const ModelFiles& files);

 private:
  struct Weight {
    std::string name;
    uint64_t sample = 0;
    Value value;
  };

  Value add_weight(const Library& ggml, const LiveTensor& root, const void* bytes, uint64_t sample);
  void add_entry(const Entry& entry, Scope scope);

  std::unordered_map<const void*, Weight> weights_;  // by their address
  std::unordered_map<const void*, int64_t> storages_;
  std::map<std::pair<std::string, std::string>, std::pair<ModuleId, SiteId>> nodes_;  // by operator and name
  std::map<std::string, std::string> keys_;
  std::string path_;
  ModuleId model_ = 0;
};

}  // namespace layerdiff::ggml
