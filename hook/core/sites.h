#pragma once

#include <map>
#include <unordered_map>

#include "hook/backend_api.h"
#include "hook/core/elf_symbols.h"
#include "recorder/writer.h"

namespace layerdiff {

// Return addresses on this thread, innermost first.
std::vector<uintptr_t> native_stack();

// Numbers the places in the program that run operators, and writes each once.
class Sites {
 public:
  explicit Sites(TraceWriter& writer) : writer_(writer) {}

  // Both take the innermost frame first. LibTorch's frames and layerdiff's own are left out.
  SiteId intern(std::span<const uintptr_t> stack);
  SiteId intern(std::span<const SourceLine> stack);

  const Site& operator[](SiteId id) const { return sites_[id]; }

 private:
  struct Binary {
    std::string path;
    uintptr_t base = 0;
  };

  SiteId add(Site site);
  const Binary* binary_at(uintptr_t address);
  const ElfSymbols& symbols(const std::string& path);

  TraceWriter& writer_;
  std::vector<Site> sites_{1};
  std::unordered_map<uintptr_t, Binary> binaries_;  // by return address; no path if left out
  std::map<std::string, ElfSymbols> symbols_;
  std::map<std::pair<SiteId, uintptr_t>, SiteId> by_address_;
  std::map<std::tuple<SiteId, uint32_t, std::string>, SiteId, std::less<>> by_line_;
};

}  // namespace layerdiff
