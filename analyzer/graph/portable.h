// Operators that only one kind of device runs, as the portable ones that compute the same.
#pragma once

#include <deque>

#include "analyzer/graph/operators.h"
#include "recorder/reader.h"

namespace layerdiff {

struct PortableCall {
  // A tensor on this snapshot has the int64 values in its `items`.
  static constexpr SnapshotId kListed = 0;
  // For what the call at this place returns, if that is no result of the operator.
  static SnapshotId passed_on_by(size_t call) { return ~static_cast<SnapshotId>(call); }

  std::string name, overload;
  std::vector<std::pair<std::string, Value>> arguments;
  std::vector<Value> results;
};

// In order. Empty for an operator that is portable, or that the table cannot express with these arguments.
std::vector<PortableCall> portable_meaning(const Schema& schema, const Operator& op);

// Whatever a damaged trace says, each result has to be a tensor of its own that the operator wrote.
bool are_sound(const std::vector<PortableCall>& calls, const Operator& op);

// The calls as records with no schema number. Adds the snapshots that they need to the trace.
std::vector<std::pair<Schema, Operator>> spelled_out(ProcessTrace& trace, const Operator& op,
                                                     std::vector<PortableCall> calls);

// Makes and keeps the records of portable calls. What passes between two calls has no recorded values.
class PortableRecords {
 public:
  struct Entry {
    Operator op;
    const Schema* schema = nullptr;
    const OperatorKind* kind = nullptr;
  };

  // Adds the snapshots that they need to the trace.
  std::vector<const Entry*> add(ProcessTrace& trace, const Operator& op);

 private:
  std::deque<Entry> entries_;
  std::map<Names, std::pair<Schema, OperatorKind>> schemas_;  // by name, overload and arguments
};

}  // namespace layerdiff
