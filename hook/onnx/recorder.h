// Writes the calls of sessions as records. The trace is whole whenever no call is under way.
#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "common/options.h"
#include "hook/onnx/twin.h"

namespace layerdiff::onnx {

struct TraceRequest {
  std::filesystem::path trace;
  std::string id;
  RecordingOptions options;
  std::string release;  // of the runtime
};

// A value whose contents the writer has, and that no record names yet.
struct StoredValue {
  std::string name, unreadable;
  Geometry geometry;
  std::vector<Hash> pieces;

  bool is_same_as(const StoredValue& other) const {
    return unreadable == other.unreadable && geometry == other.geometry && pieces == other.pieces;
  }
};
using StoredValues = std::vector<StoredValue>;

// All that is known of one call.
struct CallRecord {
  int64_t run = 0;
  StoredValues inputs, outputs;
  bool has_nodes = false;
  StoredValues results;  // of the nodes
  std::vector<std::pair<Level, StoredValues>> at_levels;
  std::optional<std::string> error;  // of the host's call
  const Node* failed_node = nullptr;
};

// Any thread may use it. Failures throw Error.
class Recorder {
 public:
  explicit Recorder(TraceRequest request);

  const RecordingOptions& options() const { return request_.options; }
  // Empty if the call is not to be recorded.
  std::optional<int64_t> next_run();
  StoredValue store(const LiveValue& value);
  void write(const Twin& twin, const CallRecord& call);
  // Also on stderr, and once.
  void note(const std::string& text);
  void stop(const std::string& reason);
  void forget(const Twin& twin);

 private:
  using Values = std::unordered_map<std::string, Value>;
  struct Declared {
    ModuleId model = 0;
    Values initializers;
    struct Place {
      ModuleId module = 0;
      SiteId site = 0;
      std::vector<Value> attributes;
    };
    std::vector<Place> nodes;
  };

  const Declared& declared(const Twin& twin);
  Value add_value(const StoredValue& value, SnapshotOrigin origin);
  Value add_input(const StoredValue& value);
  void add_operator(std::string name, std::string overload,
                    const std::vector<std::pair<std::string, Value>>& arguments, Operator op);
  void add_nodes(const Twin& twin, const CallRecord& call, const Scope& scope, Values& values);
  void add_failure(const Twin& twin, const CallRecord& call, Scope scope, const Values& values);
  std::vector<Value> add_outputs(const Twin& twin, const CallRecord& call, const Scope& scope,
                                 Values& values);

  TraceRequest request_;
  TraceWriter writer_;
  std::mutex mutex_;
  bool has_stopped_ = false;
  int64_t run_count_ = 0;
  uint32_t module_count_ = 0, site_count_ = 0, snapshot_count_ = 0;
  std::map<Names, SchemaId> schemas_;
  std::map<std::thread::id, uint32_t> threads_;
  std::map<uint64_t, Declared> declared_;
  std::set<std::string> notes_;
  std::deque<std::pair<StoredValue, Value>> latest_outputs_;
};

}  // namespace layerdiff::onnx
