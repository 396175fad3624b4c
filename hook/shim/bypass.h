// Tells a LibTorch that never ran an operator from one whose calls do not reach the shim.
#pragma once

#include <cstring>
#include <span>
#include <utility>

#include "hook/libtorch_image.h"

namespace layerdiff {

// True if the dynamic linker has bound LibTorch's uses of the function to LibTorch's own definition.
inline bool binds_to_itself(const LibTorchImage& image, const char* function) {
  const auto entry = [&](int tag) -> uintptr_t {
    for (const ElfW(Dyn)* each = image.dynamic; each != nullptr && each->d_tag != DT_NULL; ++each) {
      if (each->d_tag == tag) return each->d_un.d_val;
    }
    return 0;
  };
  // NOLINTBEGIN(performance-no-int-to-ptr): the dynamic linker gives addresses as integers
  // glibc relocates these entries on most architectures, but not on all.
  const auto table = [&](int tag) {
    return reinterpret_cast<const void*>(entry(tag) + (entry(tag) < image.base ? image.base : 0));
  };
  const auto* symbols = static_cast<const ElfW(Sym)*>(table(DT_SYMTAB));
  const auto* names = static_cast<const char*>(table(DT_STRTAB));
  // The second list has the calls of a library that was built with -fno-plt, as conda's are.
  for (const auto& [list, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    const std::span relocations(static_cast<const ElfW(Rela)*>(table(list)),
                                entry(size) / sizeof(ElfW(Rela)));
    for (const auto& relocation : relocations) {
      const auto& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (std::strcmp(names + symbol.st_name, function) != 0) continue;
      return *reinterpret_cast<const uintptr_t*>(image.base + relocation.r_offset) ==
             image.base + symbol.st_value;
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)
  return false;
}

}  // namespace layerdiff
