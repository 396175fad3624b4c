#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace layerdiff {

// The function names of one binary, from its full symbol table if it has one.
class ElfSymbols {
 public:
  explicit ElfSymbols(const std::string& path);

  // Demangled, with no parameter list; empty if unknown.
  std::string function_at(uint64_t address) const;

 private:
  struct Function {
    uint64_t begin;
    uint64_t end;
    uint32_t name;
  };

  std::vector<Function> functions_;
  std::vector<char> names_;
};

std::string demangled(const char* name);

}  // namespace layerdiff
