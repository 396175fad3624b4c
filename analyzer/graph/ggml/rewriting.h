// What is known of a trace of ggml, while its nodes are opened.
#pragma once

#include <set>

#include "analyzer/graph/foreign/steps.h"
#include "analyzer/graph/ggml/kernels.h"
#include "common/ggml_records.h"

namespace layerdiff::ggml {

using namespace foreign;

constexpr int64_t kRank = 4;  // of every recorded tensor

// Where a tensor lies that outlives its graph.
struct Place {
  int64_t storage = 0;
  Geometry geometry;
  Format format;
};

// Empty if the record has none.
std::optional<Place> place_in(const Schema& schema, const Operator& op);

struct Leaf {
  std::string name;
  Role role = Role::kState;
  Place place;
};

// Without leading dimensions of size 1, down to that rank.
Value trimmed_to(Value value, int64_t rank);

// Whatever the model computes is opened as float32 or int64, in the layout in which it was recorded.
class Rewriting : public TraceBuilder {
 public:
  using TraceBuilder::TraceBuilder;

  std::map<SnapshotId, Leaf> leaves;
  std::map<SnapshotId, Format> formats;  // where the dtype does not tell
  std::map<SnapshotId, std::vector<const Operator*>> readers;
  std::set<SnapshotId> returned;
  std::map<SnapshotId, Tensor> opened;
  std::set<const Operator*> absorbed;               // by an earlier node
  std::map<std::vector<double>, Tensor> constants;  // that all graphs share
  std::map<std::pair<Tensor, std::vector<double>>, std::pair<Value, Value>> rotary_tables;

  // A tensor that nothing has opened otherwise is a constant.
  Value open(const Tensor& tensor);
  // As it is opened.
  std::optional<Array> wide_values(const Tensor& tensor) const;
  void give_values(const Tensor& into, const Tensor& tensor);
  void add_weight(const Tensor& tensor, const Leaf& leaf, ModuleId model);
  // One that is no step, unless it has results that it writes.
  void add_record(const std::string& name, const NamedValues& arguments, Operator op);
};

}  // namespace layerdiff::ggml
