// Reads a torch::nn::Module that may have been destroyed.
//
// Its destructor is inline, so the hook never learns of a module's death. Every read here is therefore a
// checked copy, and no pointer that is found is ever followed directly.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace layerdiff {

struct InspectedModule {
  struct Member {
    std::string name;
    uintptr_t address = 0;  // of a TensorImpl or a Module
  };

  std::vector<uintptr_t> words;  // the object as it was read
  std::string type;
  std::vector<Member> parameters;
  std::vector<Member> buffers;
  std::vector<Member> children;
};

// `string_size` is sizeof(std::string) in the host's ABI. Empty if no live module is there.
// `previous` is reused when the object has not changed.
std::optional<InspectedModule> inspect_module(uintptr_t address, size_t string_size,
                                              std::optional<InspectedModule> previous);

}  // namespace layerdiff
