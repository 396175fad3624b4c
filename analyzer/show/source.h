// What `show` reads from.
#pragma once

#include <functional>

#include "analyzer/load/catalogue.h"

namespace layerdiff {

// A named tensor whose values are read on demand.
struct Item {
  std::string name;
  std::string type;
  int64_t run = kNoRun;
  Geometry geometry;
  std::string device;
  std::function<Array()> read;  // empty if its values were not recorded
  size_t process = 0;
  NodeId node = kNone;
  bool is_weight = false;
};

struct Source {
  std::filesystem::path path;
  std::vector<std::unique_ptr<Program>> programs;
  std::vector<Item> items;

  // Throws Error if there is nothing to show there.
  explicit Source(std::filesystem::path from);

  std::vector<std::string> names() const;
  Item item_of(size_t process, const Entry& entry) const;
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
