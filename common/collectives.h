#pragma once

#include <string_view>

namespace layerdiff {

// Whether the operator of this qualified name exchanges values with other ranks.
inline bool is_collective(std::string_view name) {
  return name.starts_with("c10d::") || name.starts_with("_c10d_functional");
}

}  // namespace layerdiff
