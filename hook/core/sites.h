#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "hook/backend_api.h"
#include "hook/core/elf_symbols.h"
#include "hook/core/native_stack.h"
#include "recorder/writer.h"

namespace layerdiff {

// A line in code that is described once and for good.
struct SourceFrame {
  const SourceLine* code = nullptr;
  uint32_t line = 0;
};
// Innermost first; those left over have no code.
using SourceStack = std::array<SourceFrame, 2>;

// Numbers the places in the program that run operators, and writes each once.
class Sites {
 public:
  explicit Sites(TraceWriter& writer) : writer_(writer) {}

  SiteId intern(const SourceStack& stack);
  // LibTorch's frames and layerdiff's own are left out.
  SiteId intern_native_stack();

  const Site& operator[](SiteId id) const { return sites_[id]; }

 private:
  struct Binary {
    std::string path;
    uintptr_t base = 0;
  };

  SiteId add(Site site);
  SiteId intern_addresses(std::span<const uintptr_t> stack);
  const Binary* binary_at(uintptr_t address);
  const ElfSymbols& symbols(const std::string& path);

  TraceWriter& writer_;
  std::vector<Site> sites_{1};
  std::unordered_map<uintptr_t, Binary> binaries_;  // by return address; no path if left out
  std::map<std::string, ElfSymbols> symbols_;
  std::map<std::pair<SiteId, uintptr_t>, SiteId> by_address_;
  std::unordered_map<uint64_t, SiteId> by_line_;  // by a hash of the caller, the code and the line
  NativeStacks native_stacks_;
};

}  // namespace layerdiff
