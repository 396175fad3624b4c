#include "hook/core/sites.h"

#include <link.h>

#include <algorithm>
#include <ranges>

#include "common/installation.h"
#include "hook/core/mix.h"

namespace layerdiff {
namespace {

bool is_left_out(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"libtorch", "libc10", "liblayerdiff", "libc.so", "libstdc++",
                                              "libpython", "python"},
      [&](std::string_view prefix) { return name.starts_with(prefix); });
}

}  // namespace

SiteId Sites::add(Site site) {
  writer_.add(site);
  sites_.push_back(std::move(site));
  return static_cast<SiteId>(sites_.size() - 1);
}

const Sites::Binary* Sites::binary_at(uintptr_t address) {
  const auto [known, is_new] = binaries_.try_emplace(address);
  Binary& binary = known->second;
  if (is_new) {
    // Not dladdr: it waits for a dlopen whose constructor may be waiting for the recording.
    dl_iterate_phdr(
        [](dl_phdr_info* object, size_t, void* wanted) {
          auto& [position, found] = *static_cast<std::pair<const uintptr_t, Binary>*>(wanted);
          for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
            if (segment.p_type != PT_LOAD ||
                position - object->dlpi_addr - segment.p_vaddr >= segment.p_memsz) {
              continue;
            }
            std::error_code ignored;
            const char* name = *object->dlpi_name == '\0' ? "/proc/self/exe" : object->dlpi_name;
            found = {std::filesystem::canonical(name, ignored), object->dlpi_addr};
            return 1;
          }
          return 0;
        },
        &*known);
    if (is_left_out(binary.path)) binary.path.clear();
  }
  return binary.path.empty() ? nullptr : &binary;
}

const ElfSymbols& Sites::symbols(const std::string& path) {
  const auto [found, is_new] = symbols_.try_emplace(path, path);
  if (is_new) writer_.add(Property{"binary:" + path, file_stamp(path)});
  return found->second;
}

SiteId Sites::intern_addresses(std::span<const uintptr_t> stack) {
  SiteId site = 0;
  for (const uintptr_t address : stack | std::views::reverse) {
    const Binary* binary = binary_at(address);
    if (binary == nullptr) continue;
    SiteId& known = by_address_[{site, address}];
    if (known == 0) {
      const uint64_t call = address - binary->base - 1;  // inside the call instruction
      known = add({site, binary->path, symbols(binary->path).function_at(call), 0, call});
    }
    site = known;
  }
  return site;
}

SiteId Sites::intern_native_stack() {
  return native_stacks_.identify(
      [this](std::span<const uintptr_t> stack) { return intern_addresses(stack); });
}

SiteId Sites::intern(const SourceStack& stack) {
  SiteId site = 0;
  for (const auto& [code, line] : stack | std::views::reverse) {
    if (code == nullptr || code->file.empty()) continue;
    SiteId& known = by_line_[mix(mix(0, reinterpret_cast<uintptr_t>(code)), uint64_t{site} << 32 | line)];
    if (known == 0) {
      known = add({site, std::string(view_of(code->file)), std::string(view_of(code->function)), line, 0});
    }
    site = known;
  }
  return site;
}

}  // namespace layerdiff
