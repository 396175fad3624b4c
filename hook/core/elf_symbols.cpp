#include "hook/core/elf_symbols.h"

#include <cxxabi.h>
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "recorder/error.h"
#include "recorder/file.h"

namespace layerdiff {
namespace {

template <typename T>
std::vector<T> read_array(const File& file, uint64_t offset, uint64_t bytes) {
  std::vector<T> items(std::min(bytes, file.size()) / sizeof(T));
  if (!file.read_at(offset, std::as_writable_bytes(std::span(items)))) items.clear();
  return items;
}

std::string without_parameters(std::string name) {
  int depth = 0;
  for (size_t i = name.rfind(')'); i < name.size(); --i) {
    depth += static_cast<int>(name[i] == ')') - static_cast<int>(name[i] == '(');
    if (depth == 0) return name.substr(0, i);
  }
  return name;
}

}  // namespace

std::string demangled(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name, nullptr, nullptr, nullptr),
                                                     std::free);
  return plain ? plain.get() : name;
}

ElfSymbols::ElfSymbols(const std::string& path) {
  try {
    const File file = File::open(path);
    const auto header = read_array<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr));
    if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) return;
    const auto sections =
        read_array<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum * sizeof(Elf64_Shdr));
    auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
    if (table == sections.end()) table = std::ranges::find(sections, SHT_DYNSYM, &Elf64_Shdr::sh_type);
    if (table == sections.end() || table->sh_link >= sections.size()) return;
    names_ = read_array<char>(file, sections[table->sh_link].sh_offset, sections[table->sh_link].sh_size);
    names_.push_back('\0');
    for (const Elf64_Sym& symbol : read_array<Elf64_Sym>(file, table->sh_offset, table->sh_size)) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_size == 0 ||
          symbol.st_name >= names_.size()) {
        continue;
      }
      functions_.push_back({symbol.st_value, symbol.st_value + symbol.st_size, symbol.st_name});
    }
    std::ranges::sort(functions_, {}, &Function::begin);
  } catch (const Error&) {
    functions_.clear();  // a deleted or unreadable binary only costs names
  }
}

std::string ElfSymbols::function_at(uint64_t address) const {
  const auto after = std::ranges::upper_bound(functions_, address, {}, &Function::begin);
  if (after == functions_.begin() || address >= std::prev(after)->end) return {};
  const char* name = &names_[std::prev(after)->name];
  return std::string_view(name).starts_with("_Z") ? without_parameters(demangled(name)) : name;
}

}  // namespace layerdiff
