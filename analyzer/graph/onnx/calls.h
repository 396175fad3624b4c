// What a trace says of a session's calls, beside their nodes.
#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff::onnx {

struct Failure {
  const Operator* op = nullptr;
  std::string error;
  bool is_of_shapes = false;
  Shape declared;              // for the input, if it is not a node that failed
  std::string node_op;         // if it is
  std::vector<Tensor> before;  // what it read, and then what that was made from, nearest first
};

// An output for which the twin has other values.
struct Disagreement {
  std::optional<double> drift;  // if that is rounding
  bool has_other_layout = false;
  int64_t run = 0;
};

struct Calls {
  explicit Calls(const Program& program);

  std::vector<Failure> failures;
  std::vector<Disagreement> disagreements;
  std::map<int64_t, std::map<int64_t, const Operator*>>
      at_levels;                       // by run and level, with the outputs as results
  std::map<std::string, bool> opaque;  // operators, and whether they hold graphs
};

// With only the inputs and outputs of the calls in which the twin is more than rounding from the host. Null
// if there are none.
std::shared_ptr<Program> without_unequal_twins(const Program& program);

}  // namespace layerdiff::onnx
