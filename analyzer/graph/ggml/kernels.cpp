#include "analyzer/graph/ggml/kernels.h"

#include "analyzer/graph/foreign/steps.h"
#include "analyzer/graph/operators.h"
#include "common/ggml_records.h"

namespace layerdiff::ggml {
namespace {

using foreign::Given;

Value as_value(const Format& format, const Value& operand = {}) {
  return Given("", std::vector{Given("", format.name).value, Given("", format.block).value,
                               Given("", format.block_bytes).value, operand})
      .value;
}

std::optional<Format> as_format(const Value& value) {
  const std::vector<Value>& items = value.items;
  if (items.size() != 4 || items[1].integer < 1 || items[2].integer < 1) return std::nullopt;
  return Format{items[0].text, items[1].integer, items[2].integer};
}

}  // namespace

NamedValues arguments_of(const Kernel& kernel) {
  Value formats{ValueKind::kList};
  for (const auto& [operand, format] : kernel.rounded)
    formats.items.push_back(as_value(format, foreign::tensor_value(operand)));
  for (const Format& format : kernel.kept_in) formats.items.push_back(as_value(format));
  return {{"steps", Given("", static_cast<int64_t>(kernel.end_event - kernel.first_event)).value},
          {"formats", formats},
          {"slack", Given("", kernel.slack).value}};
}

NamedValues arguments_of(const NarrowWeight& weight) {
  return {{"narrow_weight", as_value(weight.format, foreign::tensor_value(weight.tensor))}};
}

Roundings::Roundings(const ProcessTrace& trace) {
  for (size_t event = 0; trace.properties.contains(kRuntimeProperty) && event < trace.events.size();
       ++event) {
    const auto* op = std::get_if<Operator>(&trace.events[event]);
    if (op == nullptr || !op->written.empty() || op->arguments.empty()) continue;
    const std::string& first = trace.schemas[op->schema].arguments[0].name;
    const auto type = as_format(op->arguments[0]);
    if (first == "narrow_weight" && type && foreign::is_tensor(op->arguments[0].items[3]))
      weights.push_back({op->arguments[0].items[3].tensor, *type});
    const auto steps = static_cast<size_t>(op->arguments[0].integer);
    if (first != "steps" || op->arguments.size() != 3 || steps > event || op->results.size() != 1 ||
        !foreign::is_tensor(op->results[0]))
      continue;
    Kernel& kernel = kernels.emplace_back(Kernel{event - steps, event, op->results[0].tensor});
    kernel.slack = std::min(op->arguments[2].real, kLargestAllowance);
    for (const Value& item : op->arguments[1].items) {
      const auto format = as_format(item);
      if (format && foreign::is_tensor(item.items[3])) {
        kernel.rounded.emplace_back(item.items[3].tensor, *format);
      } else if (format) {
        kernel.kept_in.push_back(*format);
      }
    }
  }
}

std::optional<bool> is_approximate_gelu(const Schema& schema, const Operator& op) {
  if (!schema.name.starts_with("aten::gelu") || op.arguments.size() != 2) return std::nullopt;
  return op.arguments[1].text == "tanh";
}

void make_gelu_exact(Operator& op) { op.arguments[1].text = "none"; }

}  // namespace layerdiff::ggml
