// The runtime shows no value but a graph's outputs, and more outputs would change how it optimises. So the
// host's session is left alone. Its optimised graph is saved, tapped, and run beside it with no optimiser.
#pragma once

#include <atomic>
#include <mutex>

#include "hook/onnx/saved_graph.h"

namespace layerdiff::onnx {

// The host has given some options weights in its own memory, which it may free once its session is made. From
// then on, no model is loaded again later than that.
inline std::atomic<bool> has_lent_weights{false};

class Twin {
 public:
  // `path` is empty for a model in memory.
  Twin(std::unique_ptr<Sessions> sessions, std::filesystem::path path, bool is_late = false);

  const uint64_t id;
  const std::filesystem::path path;
  const bool is_late;               // made after the host's session, so the file may be another by now
  std::optional<SavedGraph> graph;  // empty if there is an obstacle
  std::string obstacle;
  bool has_other_layout = false;  // than the host's session, whose own no other program can read

  using AtLevel = std::function<void(Level, const LiveValues&)>;
  // In the first calls, tries the lower levels of optimisation, if having none changes the outputs.
  void try_levels(const Runner& run, const LiveValues& outputs, const AtLevel& take);

  using Before = std::function<void(const SavedGraph&, const LiveValues&)>;
  // Runs all that does not depend on a node that has failed.
  void run_before(const std::string& node, const Runner& run, const Before& take);

 private:
  SavedGraph open_tapped(Role role, const std::string& cut_at = {});
  void require_same_source() const;

  std::unique_ptr<Sessions> sessions_;
  std::filesystem::file_time_type written_;
  std::mutex spare_mutex_;
  std::optional<Level> spare_level_;
  int levels_left_ = 4, failures_left_ = 4;  // calls, each of which may cost the time to load the model
};

}  // namespace layerdiff::onnx
