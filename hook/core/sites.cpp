#include "hook/core/sites.h"

#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <ranges>

#include "common/installation.h"

namespace layerdiff {
namespace {

constexpr size_t kMaxFrames = 64;

bool is_left_out(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"libtorch", "libc10", "liblayerdiff", "libc.so", "libstdc++",
                                              "libpython", "python"},
      [&](std::string_view prefix) { return name.starts_with(prefix); });
}

}  // namespace

std::vector<uintptr_t> native_stack() {
  std::vector<uintptr_t> stack;
  stack.reserve(kMaxFrames);
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* result) {
        auto& frames = *static_cast<std::vector<uintptr_t>*>(result);
        frames.push_back(_Unwind_GetIP(context));
        return frames.size() < kMaxFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &stack);
  return stack;
}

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

SiteId Sites::intern(std::span<const uintptr_t> stack) {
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

SiteId Sites::intern(std::span<const SourceLine> stack) {
  SiteId site = 0;
  for (const SourceLine& frame : stack | std::views::reverse) {
    const std::string_view file = view_of(frame.file);
    if (file.empty()) continue;
    auto known = by_line_.find(std::tuple(site, frame.line, file));
    if (known == by_line_.end()) {
      const SiteId added =
          add({site, std::string(file), std::string(view_of(frame.function)), frame.line, 0});
      known = by_line_.emplace(std::tuple(site, frame.line, std::string(file)), added).first;
    }
    site = known->second;
  }
  return site;
}

}  // namespace layerdiff
