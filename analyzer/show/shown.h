// What `show` has to say, and its two forms.
#pragma once

#include "analyzer/show/inspection.h"

namespace layerdiff {

struct OperatorLine {
  int64_t run = kNoRun;
  std::string module;
  std::string name;
  std::string call;
};

// Of one process, or of a set of tensor files. One of the three is asked for.
struct Shown {
  const Program* program = nullptr;
  std::vector<Item> listed;
  std::vector<Inspection> inspected;
  std::optional<std::vector<OperatorLine>> operators;
};

struct ShownPairs {
  std::string reference, candidate;  // their paths
  std::vector<ItemPair> listed;
  std::vector<SideBySide> inspected;
};

std::string to_text(const std::vector<Shown>& processes, bool in_colour);
std::string to_text(const ShownPairs& pairs, bool in_colour);
std::string to_json(const std::vector<Shown>& processes);
std::string to_json(const ShownPairs& pairs);

}  // namespace layerdiff
