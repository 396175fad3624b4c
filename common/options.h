#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "recorder/writer.h"

namespace layerdiff {

// What to record. The hook reads these from LAYERDIFF_* variables, which `layerdiff run` checks and sets.
class RecordingOptions {
 public:
  // An empty string keeps the default. Throws Error for one that does not parse.
  RecordingOptions(std::string_view modules, std::string_view runs, std::string_view max_size,
                   std::string_view buffer = {}, std::string_view synchronous = {});
  static RecordingOptions from_environment();

  bool selects_every_module() const { return module_globs_.empty(); }
  bool selects_module(const std::string& name) const;
  bool selects_run(int64_t run) const;
  // As it was given, which is how a trace records it. Empty if every run is selected.
  const std::string& runs() const { return given_runs_; }
  bool selects_any_run_from(int64_t run) const;
  bool is_synchronous() const { return synchronous_; }
  WriterLimits limits() const { return limits_; }

 private:
  struct RunRange {
    int64_t first;
    int64_t last;
  };

  std::vector<std::string> module_globs_;
  std::vector<RunRange> runs_;
  std::string given_runs_;
  WriterLimits limits_;
  bool synchronous_ = false;
};

}  // namespace layerdiff
