#include "analyzer/render/repro_script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace layerdiff {
namespace {

bool is_identifier(std::string_view word) {
  const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !word.empty() && std::isdigit(static_cast<unsigned char>(word[0])) == 0 &&
         std::ranges::all_of(word, is_letter);
}

std::string python_float(double value) {
  if (!std::isfinite(value)) return fmt::format("float(\"{}\")", value);
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string python_list(const auto& items) { return fmt::format("[{}]", fmt::join(items, ", ")); }

std::string python_dtype(DType dtype) { return fmt::format("torch.{}", info(dtype).name); }

std::string python_place(const Geometry& geometry) {
  return fmt::format("({}, {}, {})", python_list(geometry.shape), python_list(geometry.strides),
                     geometry.offset);
}

// The order of the holder's dimensions that gives the view, if there is one.
std::optional<std::vector<size_t>> as_permutation(const Geometry& holder, const Geometry& view) {
  if (holder.offset != view.offset || holder.shape.size() != view.shape.size()) return std::nullopt;
  std::vector<size_t> order, unused(holder.shape.size());
  std::iota(unused.begin(), unused.end(), 0);
  for (size_t dim = 0; dim < view.shape.size(); ++dim) {
    const auto found = std::ranges::find_if(unused, [&](size_t other) {
      return holder.shape[other] == view.shape[dim] &&
             (view.shape[dim] == 1 || holder.strides[other] == view.strides[dim]);
    });
    if (found == unused.end()) return std::nullopt;
    order.push_back(*found);
    unused.erase(found);
  }
  return order;
}

class FunctionWriter {
 public:
  FunctionWriter(const RegionSource& source, ScriptTensors& tensors)
      : source_(source), program_(source.program), tensors_(tensors) {}

  std::string write() && {
    for (const StepId step : source_.region.steps) write_step(program_.steps[step]);
    const std::string result = expression(source_.region.result);
    return fmt::format("def {}():\n{}    return {}\n", source_.side, body_, result);
  }

 private:
  std::string assign(NodeId node, std::string_view prefix, const std::string& value) {
    const std::string variable = fmt::format("{}{}", prefix, variables_.size());
    body_ += fmt::format("    {} = {}\n", variable, value);
    return variables_[node] = variable;
  }

  std::string load(NodeId node, const std::string& name, const Array& values) {
    const Geometry& geometry = program_.geometry(node);
    std::string loaded = tensors_.add(name, values);
    if (values.dtype != geometry.dtype) loaded += fmt::format(".to({})", python_dtype(geometry.dtype));
    // Strides decide which kernel runs.
    if (!geometry.is_contiguous() && geometry.dense_bytes() == geometry.span().size() &&
        values.shape == geometry.shape)
      loaded = fmt::format("with_strides({}, {})", loaded, python_list(geometry.strides));
    return assign(node, source_.region.weights.contains(node) ? "w" : "x", loaded);
  }

  std::string load_recorded(NodeId node) {
    const Parameter* parameter = program_.parameter(node);
    const char* role = source_.region.weights.contains(node) ? "weight" : "value";
    return load(node,
                source_.side + "." + (parameter != nullptr ? program_.parameter_name(*parameter) : role),
                program_.values(node));
  }

  std::string expression(NodeId node) {
    if (const auto known = variables_.find(node); known != variables_.end()) return known->second;
    const Region& region = source_.region;
    if (region.frontier.contains(node)) return load(node, "input", source_.input(node));
    const Geometry& view = program_.geometry(node);
    const auto made_of = region.pieces.find(node);
    const auto is_at_hand = [&](NodeId piece) {
      return program_.dtype(piece) == view.dtype &&
             (variables_.contains(piece) || region.frontier.contains(piece));
    };
    if (made_of == region.pieces.end() || !std::ranges::all_of(made_of->second, is_at_hand))
      return load_recorded(node);

    const std::vector<NodeId>& pieces = made_of->second;
    const Geometry& holder = program_.geometry(pieces[0]);
    if (pieces.size() == 1 && holder.numel() == view.numel()) {
      if (holder.offset == view.offset && holder.is_contiguous() && view.is_contiguous())
        return fmt::format("{}.reshape({})", expression(pieces[0]), python_list(view.shape));
      if (const auto order = as_permutation(holder, view))
        return fmt::format("{}.permute({})", expression(pieces[0]), python_list(*order));
    }
    Names parts;
    if (!covers(holder, view))
      parts.push_back(fmt::format("({}, {})", load_recorded(node), python_place(view)));
    for (const NodeId piece : pieces)
      parts.push_back(fmt::format("({}, {})", expression(piece), python_place(program_.geometry(piece))));
    return assign(node, "t", fmt::format("view_after({}, {})", python_list(parts), python_place(view)));
  }

  std::string literal(const Value& value, const std::function<std::string(const Tensor&)>& tensor) const {
    using enum ValueKind;
    Names items;
    switch (value.kind) {
      case kBool:
        return value.integer != 0 ? "True" : "False";
      case kInt:
        return std::to_string(value.integer);
      case kFloat:
        return python_float(value.real);
      case kComplex:
        return fmt::format("complex({}, {})", python_float(value.real), python_float(value.imaginary));
      case kString:
        return python_string(value.text);
      case kTensor:
        return tensor(value.tensor);
      case kList:
        for (const Value& item : value.items) items.push_back(literal(item, tensor));
        return python_list(items);
      default:
        return "None";
    }
  }

  std::string argument(const Step& step, size_t index) {
    const SchemaArgument& formal = step.schema->arguments[index];
    const Value& value = step.op->arguments[index];
    if (step.has_role(index, Arg::kDevice | Arg::kLayout | Arg::kPinned) && value.kind != ValueKind::kNone)
      return step.has_role(index, Arg::kDevice)   ? "DEVICE"
             : step.has_role(index, Arg::kLayout) ? "torch.strided"
                                                  : "False";
    if (const auto dtype = dtype_from_code(value.integer);
        dtype && step.has_role(index, Arg::kDType) && value.kind == ValueKind::kInt)
      return python_dtype(*dtype);
    auto operand = std::ranges::find(step.operands, index, &Operand::argument);
    return literal(value, [&](const Tensor& tensor) {
      if (operand == step.operands.end() || operand->argument != index) {
        return fmt::format("torch.zeros({}, dtype={}, device=DEVICE)", python_list(tensor.geometry.shape),
                           python_dtype(tensor.geometry.dtype));
      }
      return expression((operand++)->node) + (formal.written ? ".clone()" : "");
    });
  }

  void write_step(const Step& step) {
    const Schema& schema = *step.schema;
    const std::string name = short_name(schema);
    const auto is_opaque = [](const Value& value) {
      return value.kind == ValueKind::kOpaque && value.text != "Generator";
    };
    if (!step.is(Op::kReplayable) || step.is_random() || !is_identifier(name) ||
        std::ranges::any_of(step.op->arguments, is_opaque)) {
      body_ +=
          fmt::format("    # {} cannot be run again, so this is what it gave\n", python_string(schema.name));
      for (const NodeId output : step.outputs) load_recorded(output);
      return;
    }
    Names arguments;
    arguments.reserve(schema.arguments.size());
    for (size_t index = 0; index < schema.arguments.size(); ++index)
      arguments.push_back(
          fmt::format("{}: {}", python_string(schema.arguments[index].name), argument(step, index)));
    const std::string call =
        fmt::format("aten({}, {{{}}})",
                    python_string(name + "." + (schema.overload.empty() ? "default" : schema.overload)),
                    fmt::join(arguments, ", "));
    const std::string results = assign(step.result(), "t", call + (step.outputs.size() == 1 ? "[0]" : ""));
    if (step.outputs.size() == 1) return;
    for (size_t index = step.outputs.size(); index-- > 0;)
      variables_[step.outputs[index]] = fmt::format("{}[{}]", results, index);
  }

  const RegionSource& source_;
  const Program& program_;
  ScriptTensors& tensors_;
  std::map<NodeId, std::string> variables_;
  std::string body_;
};

}  // namespace

std::string python_string(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    literal += is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\x{:02x}", letter);
  }
  return literal + "\"";
}

std::string ScriptTensors::add(std::string_view name, const Array& values) {
  std::string& expression = expressions_[{content_hash(bytes_of(values)), values.dtype, values.shape}];
  if (!expression.empty()) return expression;
  files_.push_back({namer_.name_for(name) + ".npy", in_numpy_dtype(values)});
  expression = fmt::format("load({})", python_string(files_.back().name));
  if (files_.back().array.dtype != values.dtype)
    expression += fmt::format(".to({})", python_dtype(values.dtype));
  return expression;
}

std::string python_function(const RegionSource& source, ScriptTensors& tensors) {
  return FunctionWriter(source, tensors).write();
}

}  // namespace layerdiff
