// Writes the ATen steps that a node means. Whatever does not fit throws Unsupported.
#pragma once

#include "analyzer/graph/foreign/trace_builder.h"
#include "analyzer/graph/foreign/views.h"

namespace layerdiff::foreign {

// An argument of an ATen operator.
struct Given {
  Given(const char* formal, Value any = {}) : name(formal), value(std::move(any)) {}
  Given(const char* formal, bool holds) : Given(formal, Value{ValueKind::kBool, holds ? 1 : 0}) {}
  Given(const char* formal, int64_t number) : Given(formal, Value{ValueKind::kInt, number}) {}
  Given(const char* formal, int number) : Given(formal, int64_t{number}) {}
  Given(const char* formal, double number)
      : Given(formal, Value{.kind = ValueKind::kFloat, .real = number}) {}
  Given(const char* formal, const std::string& text)
      : Given(formal, Value{.kind = ValueKind::kString, .text = text}) {}
  Given(const char* formal, const char* text) : Given(formal, std::string(text)) {}
  Given(const char* formal, DType dtype) : Given(formal, static_cast<int64_t>(dtype)) {}
  template <typename T>
  Given(const char* formal, const std::vector<T>& items) : Given(formal, Value{ValueKind::kList}) {
    for (const T& item : items) value.items.push_back(Given("", item).value);
  }

  std::string name;
  Value value;
};
using Arguments = std::vector<Given>;

// A spelling is ATen's "name.overload", unless it has a namespace.
class Steps {
 public:
  Steps(TraceBuilder& builder, const Scope& scope) : builder_(builder), scope_(scope) {}

  void add(std::string_view spelling, Arguments arguments, const std::vector<Value>& results);
  std::vector<Value> call_for(std::string_view spelling, Arguments arguments,
                              const std::vector<Geometry>& shapes);
  Value call(std::string_view spelling, Arguments arguments, const Geometry& like);
  // Its result is like its first argument.
  Value alike(std::string_view spelling, Arguments arguments);
  // With broadcasting. `other` may be a number.
  Value binary(std::string_view name, const Value& self, const Given& other);
  Value reshape(const Value& value, const Shape& shape);
  Value cast(const Value& value, DType dtype);
  Value join(const std::vector<Value>& parts, int64_t axis);
  Value constant(const std::vector<double>& numbers, Shape shape, DType dtype);

 private:
  TraceBuilder& builder_;
  Scope scope_;
};

// The shortest decimal that stands for it, as someone would have typed it.
double as_typed(float number);

}  // namespace layerdiff::foreign
