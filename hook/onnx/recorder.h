// Writes the calls of sessions as records.
#pragma once

#include <deque>
#include <unordered_map>

#include "hook/calls/call_trace.h"
#include "hook/onnx/twin.h"

namespace layerdiff::onnx {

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

class Recorder : public CallTrace {
 public:
  explicit Recorder(TraceRequest request);

  StoredValue store(const LiveValue& value);
  void write(const Twin& twin, const CallRecord& call);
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
  void add_nodes(const Twin& twin, const CallRecord& call, const Scope& scope, Values& values);
  void add_failure(const Twin& twin, const CallRecord& call, Scope scope, const Values& values);
  std::vector<Value> add_outputs(const Twin& twin, const CallRecord& call, const Scope& scope,
                                 Values& values);

  std::map<uint64_t, Declared> declared_;
  std::deque<std::pair<StoredValue, Value>> latest_outputs_;
};

}  // namespace layerdiff::onnx
