#pragma once

#include <unordered_set>

#include "analyzer/graph/program.h"

namespace layerdiff {

// Fills in a program's runs and module calls. Python announces both. TorchScript announces only runs and
// torch::nn neither, so their calls are the stretches of operators that share a module.
class CallCollector {
 public:
  explicit CallCollector(Program& program) : program_(program) {}

  void add(const Event& event);
  // After the dataflow is connected.
  void finish();

 private:
  struct Stretch {
    ModuleId module = 0;
    int64_t run = kNoRun;
    NodeId last_result = kNone;
    const Operator* first = nullptr;
  };

  void add_operator(const Operator& op);
  void note_use_of_results(const Operator& op);
  void leave(const Leave& leave);
  void close_stretches(uint32_t thread, size_t keep);
  void infer_edges(Run& run);
  void add_plain_run();
  std::vector<NamedNode> nodes_for(const std::vector<NamedTensor>& tensors);

  Program& program_;
  std::map<uint64_t, const Enter*> entered_;
  std::unordered_set<SnapshotId> returned_;
  std::map<uint32_t, std::vector<ModuleId>> announced_;  // open calls, by thread
  std::map<uint32_t, std::vector<Stretch>> stretches_;
};

}  // namespace layerdiff
