// A graph as ONNX Runtime saves it once it has optimised it.
#pragma once

#include <map>
#include <set>

#include "hook/onnx/host.h"
#include "recorder/records.h"

namespace layerdiff::onnx {

struct Attribute {
  std::string name;
  Value value;
  std::optional<LiveValue> tensor;  // in its place
};

struct Node {
  std::string name, domain, op;
  int64_t opset = 0;
  Names inputs, outputs;  // empty for one that is left out; what its subgraphs read comes last
  std::vector<Attribute> attributes;
};

class SavedGraph {
 public:
  // Throws Error. The files are not needed afterwards.
  explicit SavedGraph(const std::filesystem::path& file);

  std::vector<Node> nodes;  // in an order in which they can run
  LiveValues initializers;
  std::map<std::string, Shape> input_shapes;  // with -1 for a size that is free
  std::set<std::string> returned;
  bool draws = false;  // from a generator that the whole process shares

  // Whether it keeps tensors in an order that only its own kernels know.
  bool has_private_layout() const;
  // Leaves out a node and all that depend on it. False if there is none of that name.
  bool cut_at(const std::string& node);
  Names results() const;
  // Rewrites the file, so that it gives the result of every node.
  void tap(const std::filesystem::path& file) const;
  // Gives back the memory that reading the initializers has taken. They stay readable.
  void drop_pages() const;

 private:
  Bytes weights_;
  std::shared_ptr<void> mapping_;
  std::vector<int> places_;  // of the nodes in the file
};

}  // namespace layerdiff::onnx
