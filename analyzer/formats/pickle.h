// Reads a pickle as inert data. What it asks to have imported or called is noted by name, and never run.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace layerdiff {

struct PickledObject {
  enum class Kind : uint8_t {
    kOther,
    kInteger,
    kText,
    kSequence,
    kDict,
    kGlobal,
    kCall,
    kInstance,
    kPersistent
  };
  using Id = uint32_t;

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  std::string text;         // for a global, a call or an instance, the dotted name
  std::vector<Id> items;    // of a sequence, or the arguments of a call, or a persistent id
  std::vector<Id> entries;  // keys and values in turn
  Id state = 0;
};

struct Pickle {
  std::vector<PickledObject> objects{1};  // 0 is None
  PickledObject::Id root = 0;
};

// Consumes one pickle from the front of `bytes`. Throws Error.
Pickle read_pickle(std::string_view& bytes);

}  // namespace layerdiff
