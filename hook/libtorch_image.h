#pragma once

#include <link.h>

#include <cstdint>
#include <cstring>

namespace layerdiff {

// The libtorch_cpu.so that this process has mapped. `path` is null if there is none.
struct LibTorchImage {
  const char* path = nullptr;
  uintptr_t begin = 0;
  uintptr_t end = 0;
  uintptr_t base = 0;  // what is added to the addresses in the file
  const ElfW(Dyn) * dynamic = nullptr;
};

inline LibTorchImage find_libtorch_image() {
  LibTorchImage found;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        const char* slash = std::strrchr(object->dlpi_name, '/');
        if (slash == nullptr || std::strcmp(slash, "/libtorch_cpu.so") != 0) return 0;
        auto& image = *static_cast<LibTorchImage*>(result);
        image.path = object->dlpi_name;
        image.base = object->dlpi_addr;
        for (int i = 0; i < object->dlpi_phnum; ++i) {
          const auto& segment = object->dlpi_phdr[i];
          if (segment.p_type == PT_DYNAMIC) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr): the dynamic linker gives addresses as integers
            image.dynamic = reinterpret_cast<const ElfW(Dyn)*>(image.base + segment.p_vaddr);
          }
          if (segment.p_type != PT_LOAD) continue;
          if (segment.p_offset == 0) image.begin = object->dlpi_addr + segment.p_vaddr;
          image.end = object->dlpi_addr + segment.p_vaddr + segment.p_memsz;
        }
        return 1;
      },
      &found);
  return found;
}

}  // namespace layerdiff
