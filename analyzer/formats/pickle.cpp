#include "analyzer/formats/pickle.h"

#include <fmt/format.h>

#include <cstring>
#include <unordered_map>

#include "recorder/error.h"

namespace layerdiff {
namespace {

using enum PickledObject::Kind;
using Id = PickledObject::Id;

constexpr size_t kMaxObjects = 4'000'000;
constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxArguments = 64;

// The names are those of Python's pickletools.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kInt = 'I',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kLong = 'L',
  kBinInt2 = 'M',
  kPythonNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kUnicode = 'V',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobalName = 'c',
  kTextDict = 'd',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kTextList = 'l',
  kPut = 'p',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

void require(bool holds) {
  if (!holds) throw Error("its pickle is damaged or cut short");
}

class Machine {
 public:
  explicit Machine(std::string_view& bytes) : bytes_(bytes) {}

  Pickle run() && {
    for (uint64_t opcode = 0; (opcode = number(1)) != kStop;) step(static_cast<Opcode>(opcode));
    pickle_.root = pop();
    return std::move(pickle_);
  }

 private:
  void step(Opcode opcode) {
    switch (opcode) {
      case kProto:
        return skip(1);
      case kFrame:
        return skip(8);
      case kMark:
        return marks_.push_back(stack_.size());
      case kPop:
        return void(pop());
      case kPopMark:
        return void(pop_to_mark());
      case kPythonNone:
        return push({});
      case kBinFloat:
        skip(8);
        return push({});
      case kNewTrue:
      case kNewFalse:
        return push({kInteger, opcode == kNewTrue ? 1 : 0});
      case kInt:
      case kLong:
        return push({kInteger, std::strtoll(std::string(line()).c_str(), nullptr, 10)});
      case kBinInt:
        return push({kInteger, signed_number(4)});
      case kBinInt1:
        return push({kInteger, static_cast<int64_t>(number(1))});
      case kBinInt2:
        return push({kInteger, static_cast<int64_t>(number(2))});
      case kLong1:
        return push({kInteger, signed_number(number(1))});
      case kShortBinBytes:
      case kShortBinString:
      case kShortBinUnicode:
        return push_text(1);
      case kBinBytes:
      case kBinString:
      case kBinUnicode:
        return push_text(4);
      case kBinBytes8:
      case kBinUnicode8:
      case kByteArray8:
        return push_text(8);
      case kEmptyDict:
        return push({kDict});
      case kEmptyList:
      case kEmptySet:
      case kEmptyTuple:
        return push({kSequence});
      case kTuple:
      case kFrozenSet:
        return push({.kind = kSequence, .items = pop_to_mark()});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return push({.kind = kSequence, .items = pop(opcode - kTuple1 + 1)});
      case kAppend:
        return extend(&PickledObject::items, pop(1));
      case kAppends:
      case kAddItems:
        return extend(&PickledObject::items, pop_to_mark());
      case kSetItem:
        return extend(&PickledObject::entries, pop(2));
      case kSetItems:
        return extend(&PickledObject::entries, pop_to_mark());
      case kBinPut:
        return remember(number(1));
      case kLongBinPut:
        return remember(number(4));
      case kMemoize:
        return remember(memo_.size());
      case kBinGet:
        return recall(number(1));
      case kLongBinGet:
        return recall(number(4));
      case kGlobalName: {
        const std::string_view module = line();
        return push_global(module, line());
      }
      case kStackGlobal: {
        const std::vector<Id> parts = pop(2);
        return push_global(object(parts[0]).text, object(parts[1]).text);
      }
      case kReduce:
        return push_call(kCall, pop(2));
      case kNewObj:
        return push_call(kInstance, pop(2));
      case kNewObjEx:
        return push_call(kInstance, pop(3));
      case kBinPersId:
        return push({.kind = kPersistent, .items = arguments(pop())});
      case kBuild: {
        const Id state = pop();
        object(top()).state = state;
        return;
      }
      case kUnicode:
      case kTextDict:
      case kTextList:
      case kPut:
        throw Error(
            "it was saved with pickle protocol 0, which torch.load cannot read either; save it with a later "
            "one");
      default:
        throw Error(fmt::format("its pickle has the instruction {:#04x}, which torch.save does not write",
                                static_cast<int>(opcode)));
    }
  }

  std::string_view take(uint64_t count) {
    require(count <= bytes_.size());
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

  void skip(uint64_t count) { take(count); }

  std::string_view line() {
    const std::string_view text = take(bytes_.find('\n'));
    skip(1);
    return text;
  }

  // The low 64 bits.
  uint64_t number(uint64_t width) {
    uint64_t value = 0;
    std::memcpy(&value, take(width).data(), std::min(width, sizeof value));
    return value;
  }

  int64_t signed_number(uint64_t width) {
    const uint64_t unused_bits = width == 0 || width >= 8 ? 0 : 64 - 8 * width;
    return static_cast<int64_t>(number(width) << unused_bits) >> unused_bits;
  }

  PickledObject& object(Id id) { return pickle_.objects[id]; }

  Id top() const {
    require(!stack_.empty());
    return stack_.back();
  }

  void push(PickledObject pushed) {
    if (pickle_.objects.size() == kMaxObjects) throw Error("its pickle has more than 4 million objects");
    stack_.push_back(static_cast<Id>(pickle_.objects.size()));
    pickle_.objects.push_back(std::move(pushed));
  }

  void push_text(size_t length_width) { push({kText, 0, std::string(take(number(length_width)))}); }

  void push_global(std::string_view module, std::string_view name) {
    push({kGlobal, 0, fmt::format("{}.{}", module.substr(0, kMaxNameBytes), name.substr(0, kMaxNameBytes))});
  }

  void push_call(PickledObject::Kind kind, const std::vector<Id>& parts) {
    push({kind, 0, object(parts[0]).text.substr(0, kMaxNameBytes), arguments(parts[1])});
  }

  std::vector<Id> arguments(Id tuple) {
    const std::vector<Id>& items = object(tuple).items;
    return items.size() <= kMaxArguments ? items : std::vector{tuple};
  }

  std::vector<Id> pop(size_t count) {
    require(count <= stack_.size());
    std::vector<Id> popped(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  Id pop() { return pop(1)[0]; }

  std::vector<Id> pop_to_mark() {
    require(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void extend(std::vector<Id> PickledObject::* member, const std::vector<Id>& added) {
    std::vector<Id>& list = object(top()).*member;
    list.insert(list.end(), added.begin(), added.end());
  }

  void remember(uint64_t key) { memo_[key] = top(); }

  void recall(uint64_t key) {
    require(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  std::string_view& bytes_;
  Pickle pickle_;
  std::vector<Id> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, Id> memo_;
};

}  // namespace

Pickle read_pickle(std::string_view& bytes) { return Machine(bytes).run(); }

}  // namespace layerdiff
