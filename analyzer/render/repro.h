#pragma once

#include "analyzer/compare/comparison.h"

namespace layerdiff {

// Writes the region behind the first finding as a PyTorch script with its tensors.
class ReproWriter {
 public:
  // Throws Error if the directory holds anything but an earlier repro.
  explicit ReproWriter(fs::path directory);

  // For CompareOptions::inspect. Throws Error if the files cannot be written.
  void inspect(const Assessment& assessment, const Report& report);
  // What to tell the user.
  std::string finish(const Report& report) const;

 private:
  fs::path directory_;
  std::string outcome_;
};

}  // namespace layerdiff
