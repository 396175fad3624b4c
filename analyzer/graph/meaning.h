// For the tables that give an operator's meaning as other operators.
#pragma once

#include "analyzer/graph/portable.h"

namespace layerdiff::meaning {

using Calls = std::vector<PortableCall>;

inline Value truth(bool holds) { return {ValueKind::kBool, holds ? 1 : 0}; }
inline Value whole(int64_t number) { return {ValueKind::kInt, number}; }
inline Value list_of(std::vector<Value> items) {
  return {.kind = ValueKind::kList, .items = std::move(items)};
}
inline bool is_none(const Value& value) { return value.kind == ValueKind::kNone; }

struct Recorded {
  const Schema& schema;
  const Operator& op;

  // The first of these arguments that it has.
  Value get(std::initializer_list<std::string_view> names, const Value& otherwise = {}) const {
    for (const std::string_view name : names) {
      if (const Value* value = find_argument(schema, op, name); value != nullptr && !is_none(*value))
        return *value;
    }
    return otherwise;
  }
  std::pair<std::string, Value> same(const std::string& name) const { return {name, get({name})}; }
  bool is_named(std::string_view part) const { return schema.name.find(part) != std::string::npos; }
};

// Calls that hand their results on.
struct Sequence {
  Calls calls;

  Value add(PortableCall call, Value like) {
    like.tensor = {PortableCall::passed_on_by(calls.size()),
                   Geometry::contiguous(like.tensor.geometry.dtype, like.tensor.geometry.shape)};
    call.results = {like};
    calls.push_back(std::move(call));
    return like;
  }
  Value unary(const char* name, const Value& self) { return add({name, "", {{"self", self}}}, self); }
  Value binary(const char* name, const Value& self, const Value& other, const Value& alpha = {}) {
    PortableCall call{name, "Tensor", {{"self", self}, {"other", other}}};
    if (!is_none(alpha)) call.arguments.emplace_back("alpha", alpha);
    return add(std::move(call), self);
  }
  // The last call's result is this one of the operator's.
  Value returns(const Value& result) { return calls.back().results[0] = result; }
};

}  // namespace layerdiff::meaning
