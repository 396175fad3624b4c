// What `show` reads from: a trace, a tensor file or a directory of such files.
#pragma once

#include <functional>

#include "analyzer/formats/trace_tensors.h"

namespace layerdiff {

// A named tensor whose values are read on demand.
struct Item {
  std::string name;
  std::string type;
  int64_t run = kNoRun;
  Geometry geometry;
  std::string device;
  std::function<TensorData()> read;  // empty if its values were not recorded
  size_t process = 0;
  NodeId node = kNone;
  bool is_weight = false;
  bool has_geometry = true;  // a text file tells its own only when it is read
  bool is_flat = false;      // its shape says only how the values were put on lines

  // Reads it if need be.
  Item with_geometry() const;
};

struct Source {
  fs::path path;
  std::vector<std::shared_ptr<Program>> programs;
  std::vector<Item> items;
  bool is_lone = false;  // a file with one tensor, which answers to any name

  // Throws Error if there is nothing to show there.
  explicit Source(fs::path from);

  Names names() const;
};

// One tensor of each side. Either may be missing.
struct ItemPair {
  std::optional<Item> reference, candidate;
  bool is_aligned = false;  // the elements correspond in order, whatever the shapes
};

// Pairs the items by name where that leaves no doubt, and otherwise as `compare` would.
std::vector<ItemPair> pair_items(const Source& reference, std::span<const Item> wanted,
                                 const Source& candidate, std::span<const Item> offered);

}  // namespace layerdiff
