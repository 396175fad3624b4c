// Follows one graph, which is computed a node at a time. Failures throw Error.
#pragma once

#include "hook/ggml/recorder.h"

namespace layerdiff::ggml {

class GraphWatch {
 public:
  GraphWatch(const Library& ggml, Recorder& recorder, void* graph, int64_t run);

  // False for a view, and for a node that has no elements or that the graph does not select.
  bool computes(const LiveTensor& node) const;
  // A node may write over what it reads, so it is seen twice.
  void before(const LiveTensor& node);
  void after(const LiveTensor& node);
  GraphRecord finish(bool has_failed) &&;

 private:
  void require_readable(const LiveTensor& tensor) const;
  Value read(const LiveTensor& tensor);
  Value view_of(const LiveTensor& tensor, Value root) const;

  const Library& ggml_;
  Recorder& recorder_;
  std::vector<const LiveTensor*> nodes_;
  bool selects_nodes_ = false;
  size_t nodes_left_ = 0;
  std::unordered_map<const LiveTensor*, Value> held_;  // the latest values of each root
  Entry next_;
  GraphRecord record_;
};

}  // namespace layerdiff::ggml
