// Puts facts into sentences.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/render/phrases.h"

namespace layerdiff {

constexpr size_t kStepsListed = 12;

inline std::string spelled(Names names) {
  if (const size_t count = names.size(); count > kStepsListed) {
    names.resize(kStepsListed);
    names.push_back(fmt::format("and {} more", count - kStepsListed));
  }
  return names.empty() ? "nothing" : fmt::format("{}", fmt::join(names, ", "));
}

inline std::string spelled(const WeightName& weight) {
  return weight.op.empty() ? weight.name : weight.op + "'s " + weight.name;
}

inline std::string spelled(const Shape& shape) { return to_string(shape); }
inline const char* spelled(Side side) { return side == Side::kReference ? "reference" : "candidate"; }
auto spelled(const auto& fact) { return fact; }

// As fmt::format, and it knows sides, shapes, weights and lists of operators.
template <typename... Facts>
std::string text(fmt::format_string<decltype(spelled(std::declval<const Facts&>()))...> pattern,
                 const Facts&... facts) {
  return fmt::format(pattern, spelled(facts)...);
}

}  // namespace layerdiff
