#pragma once

#include <string_view>

namespace layerdiff {

// The class of a demangled function like "net::Block::forward" or "Net::forward_features"; otherwise empty.
inline std::string_view forward_class(std::string_view function) {
  const size_t method = function.find("::forward");
  if (method == std::string_view::npos) return {};
  // A function template's name starts with its return type.
  size_t begin = method;
  for (int depth = 0; begin > 0 && (depth > 0 || function[begin - 1] != ' '); --begin) {
    const char c = function[begin - 1];
    depth += static_cast<int>(c == '>' || c == ')') - static_cast<int>(c == '<' || c == '(');
  }
  return function.substr(begin, method - begin);
}

}  // namespace layerdiff
