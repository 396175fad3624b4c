// Regions as Python source. Whatever text a trace supplies reaches that source only inside a string literal,
// or as the name of an operator that is safe to replay.
#pragma once

#include <map>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "analyzer/judge/region.h"

namespace layerdiff {

std::string python_string(std::string_view text);

// The tensors that a script loads. Equal ones share a file.
class ScriptTensors {
 public:
  // Returns the expression that loads them.
  std::string add(std::string_view name, const Array& values);
  const std::vector<NamedArray>& files() const { return files_; }

 private:
  FileNamer namer_;
  std::map<std::tuple<Hash, DType, Shape>, std::string> expressions_;
  std::vector<NamedArray> files_;
};

struct RegionSource {
  const Program& program;
  const Region& region;
  std::string side;
  // The values of a frontier node.
  std::function<Array(NodeId)> input;
};

// A function named after the side, which returns the region's result. Throws Error for missing values.
std::string python_function(const RegionSource& source, ScriptTensors& tensors);

}  // namespace layerdiff
