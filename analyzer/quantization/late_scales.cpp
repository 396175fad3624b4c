#include "analyzer/quantization/late_scales.h"

#include "analyzer/graph/arguments.h"
#include "analyzer/quantization/sources.h"

namespace layerdiff {
namespace {

std::optional<Array> stored_factors(const Program& program, NodeId node, int64_t features) {
  const Shape& shape = program.shape(node);
  const bool fits = program.numel(node) == 1 || (program.numel(node) == features && shape.back() == features);
  const auto values =
      fits && program.is_stored(node) && program.is_float(node) && !is_complex(program.dtype(node))
          ? readable_values(program, node)
          : std::nullopt;
  return values ? std::optional(to_doubles(*values)) : std::nullopt;
}

}  // namespace

std::vector<LateScale> late_scales(const Program& program, StepId id, const Operand& weight) {
  std::vector<LateScale> scales;
  if (!program.steps[id].is(Op::kProduct)) return scales;
  const int64_t features =
      program.shape(weight.node)[has_features_last(program, program.steps[id], weight) ? 1 : 0];
  for (std::vector path{id};
       path.size() <= kScaleDistance && program.steps[path.back()].children.size() == 1;) {
    const StepId next = program.steps[path.back()].children[0];
    const Step& step = program.steps[next];
    if (!step.is(Op::kMultiply)) break;
    for (const Operand& operand : step.operands) {
      const StepId origin = program.origin(operand.node);
      if (const auto factors = stored_factors(program, operand.node, features)) {
        scales.push_back({next, operand.node, *factors, path});
      } else if (origin != kNone && origin != path.back() && program.steps[origin].is(Op::kMultiply)) {
        for (const Operand& inner : program.steps[origin].operands) {
          if (const auto own = stored_factors(program, inner.node, features))
            scales.push_back({next, inner.node, *own, path, false});
        }
      }
    }
    if (const auto number = step.op->arguments.size() > 1 ? as_number(step.op->arguments[1]) : std::nullopt)
      scales.push_back({next, kNone,
                        mapped(make_zeros(DType::kFloat64, {1}), [&](double) { return number.value_or(1); }),
                        path});
    path.push_back(next);
  }
  std::ranges::stable_partition(scales, [](const LateScale& scale) { return numel(scale.factors) > 1; });
  return scales;
}

void take_out(const Program& program, const LateScale& scale, Edits& edits) {
  const Step& step = program.steps[scale.step];
  for (StepId id = scale.path[0]; id < scale.step; ++id) {
    if (std::ranges::count(scale.path, program.origin(program.result(id))) > 0)
      edits.in_other_units.insert(program.snapshot_id(program.result(id)));
  }
  const auto kept =
      std::ranges::find_if(step.operands, [&](const Operand& in) { return in.node != scale.node; });
  if (scale.is_direct && kept != step.operands.end()) {
    edits.copies[scale.step] = program.tensor(kept->node);
  } else if (scale.node != kNone) {
    edits.values[program.tensor(scale.node)] = [factors = scale.factors] {
      return mapped(factors, [](double) { return 1; });
    };
  }
}

}  // namespace layerdiff
