#include "hook/core/nn_inspection.h"

#include "hook/core/elf_symbols.h"
#include "hook/core/safe_memory.h"

namespace layerdiff {
namespace {

// A Module, in words: the vtable, weak_from_this (object, control block), then three OrderedDicts.
// An OrderedDict is an unordered_map, a vector of (std::string, value), and a std::string that describes it.
constexpr size_t kWord = sizeof(uintptr_t);
constexpr size_t kControlBlock = 2;
constexpr size_t kFirstDict = 3;
constexpr size_t kMapWords = 7;
constexpr size_t kVectorWords = 3;
constexpr size_t kMaxMembers = 1 << 16;
constexpr uint32_t kMaxOwners = 1 << 20;

std::optional<std::vector<uintptr_t>> read_words(uintptr_t address, size_t count) {
  std::vector<uintptr_t> words(count);
  if (count > 0 && !read_memory(address, std::as_writable_bytes(std::span(words)))) return std::nullopt;
  return words;
}

// The Itanium ABI puts the type_info just before a vtable's functions.
std::optional<std::string> dynamic_type(uintptr_t vtable) {
  const auto type_info = read_word(vtable - kWord);
  const auto name = type_info ? read_word(*type_info + kWord) : std::nullopt;
  const auto text = name ? read_c_string(*name) : std::nullopt;
  if (!text || text->empty()) return std::nullopt;
  return demangled(text->c_str() + (text->front() == '*' ? 1 : 0));  // '*' marks a type local to its file
}

bool has_owner(uintptr_t control_block) {
  const auto words = read_words(control_block, 2);
  if (!words) return false;
  const auto owners = static_cast<uint32_t>((*words)[1]);
  return owners > 0 && owners < kMaxOwners && (*words)[1] >> 32 < kMaxOwners;
}

bool read_dict(const uintptr_t* dict, std::string_view description, size_t item_words, size_t string_words,
               std::vector<InspectedModule::Member>& members) {
  // Either ABI's std::string starts with the address of its characters.
  if (read_c_string(dict[kMapWords + kVectorWords]) != description) return false;
  const uintptr_t begin = dict[kMapWords], end = dict[kMapWords + 1];
  if (end < begin || (end - begin) % (item_words * kWord) != 0 ||
      end - begin > kMaxMembers * item_words * kWord) {
    return false;
  }
  const auto items = read_words(begin, (end - begin) / kWord);
  if (!items) return false;
  for (size_t item = 0; item < items->size(); item += item_words) {
    auto name = read_c_string((*items)[item]);
    if (!name || name->empty()) return false;
    members.push_back({std::move(*name), (*items)[item + string_words]});
  }
  return true;
}

}  // namespace

std::optional<InspectedModule> inspect_module(uintptr_t address, size_t string_size,
                                              std::optional<InspectedModule> previous) {
  const size_t string_words = string_size / kWord;
  const size_t dict_words = kMapWords + kVectorWords + string_words;
  auto words = read_words(address, kFirstDict + 3 * dict_words);
  if (!words || ((*words)[kControlBlock] != 0 && !has_owner((*words)[kControlBlock]))) return std::nullopt;
  if (previous && previous->words == *words) return previous;

  InspectedModule module;
  const uintptr_t* dict = &(*words)[kFirstDict];
  auto type = dynamic_type((*words)[0]);
  if (!type || !read_dict(dict, "Parameter", string_words + 1, string_words, module.parameters) ||
      !read_dict(dict + dict_words, "Buffer", string_words + 1, string_words, module.buffers) ||
      !read_dict(dict + 2 * dict_words, "Submodule", string_words + 2, string_words, module.children)) {
    return std::nullopt;
  }
  module.type = std::move(*type);
  module.words = std::move(*words);
  return module;
}

}  // namespace layerdiff
