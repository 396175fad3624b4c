#include <algorithm>

#include "analyzer/contract/entries.h"

namespace layerdiff {
namespace {

NodeId activation_of(const Program& program, StepId id) {
  const Step& step = program.steps[id];
  const auto matrix = matrix_of(program, step);
  const auto found = std::ranges::find_if(step.operands, [&](const Operand& operand) {
    const bool is_table = step.is(Op::kLookup) && program.is_float(operand.node);
    return !operand.is_weight && !is_table &&
           !(matrix && matrix->node == operand.node && step.operands.size() > 1);
  });
  return found == step.operands.end() ? step.result() : found->node;
}

NodeId first_input(const Program& program, StepId id) {
  const auto run = program.runs.find(program.steps[id].run());
  return run == program.runs.end() || run->second.inputs.empty() ? activation_of(program, id)
                                                                 : run->second.inputs[0].node;
}

}  // namespace

NodeId RunInputs::of_run(size_t run) const {
  const RunPair& pair = model_.runs[run];
  return (pair.entries_correspond ? activation_of : first_input)(pair_.reference, pair.reference_entry);
}

NodeId RunInputs::of_start(size_t start) const {
  return (model_.runs[0].entries_correspond ? activation_of : first_input)(pair_.candidate,
                                                                           model_.starts[start]);
}

bool RunInputs::are_same(size_t run, size_t start) const {
  const NodeId wanted = of_run(run);
  const auto is_same = [&](NodeId offered) {
    if (pair_.dissimilarity(wanted, offered) > kSameInput) return false;
    return pair_.deviation(wanted, offered) <= kSameInput ||
           (squeezed(pair_.reference.shape(wanted)) != squeezed(pair_.candidate.shape(offered)) &&
            pair_.dissimilarity(wanted, offered) < kRearrangedInput);
  };
  return is_same(of_start(start)) ||
         std::ranges::any_of(pair_.candidate.steps[model_.starts[start]].operands,
                             [&](const Operand& other) { return !other.is_weight && is_same(other.node); });
}

std::optional<Part> RunInputs::part(size_t run, size_t start, int64_t expected) const {
  const int64_t wanted = pair_.reference.numel(of_run(run)), offered = pair_.candidate.numel(of_start(start));
  if (wanted == offered || std::min(wanted, offered) == 0) return std::nullopt;
  auto whole = readable_values(pair_.reference, of_run(run)),
       some = readable_values(pair_.candidate, of_start(start));
  if (!whole || !some) return std::nullopt;
  if (wanted < offered) std::swap(whole, some);
  const int64_t total = squeezed(whole->shape)[0], row = numel(*whole) / total, count = numel(*some) / row;
  const auto lies_at = [&](int64_t first) {
    const Geometry rows{whole->dtype, {count * row}, {1}, first * row};
    return first >= 0 && first + count <= total &&
           deviation(project(*whole, Geometry::contiguous(whole->dtype, whole->shape), rows), *some) <=
               kSameInput;
  };
  if (numel(*some) % row != 0) return std::nullopt;
  if (expected < 0) expected = total - count;
  if (lies_at(expected)) return Part{wanted > offered, expected, count, total};
  for (int64_t first = 0; first < total && is_batch(run, start); ++first) {
    if (lies_at(first)) return Part{wanted > offered, first, count, total};
  }
  return std::nullopt;
}

bool RunInputs::is_batch(size_t run, size_t start) const {
  const Geometry &a = pair_.reference.geometry(of_run(run)), &b = pair_.candidate.geometry(of_start(start));
  const Geometry& larger = a.numel() > b.numel() ? a : b;
  return larger.shape.size() >= (is_inexact(larger.dtype) ? 3 : 2) && larger.shape[0] > 1;
}

bool looks_like_warm_up(const Program& program, NodeId node) {
  for (int depth = 0; depth < kWarmUpSearchDepth && program.origin(node) != kNone; ++depth) {
    const Step& step = program.steps[program.origin(node)];
    if (step.operands.empty()) return true;  // zeros, ones or noise
    const NodeId operand = activation_of(program, program.origin(node));
    if (program.origin(operand) == program.origin(node)) break;
    node = operand;
  }
  const auto values = readable_values(program, node);
  if (!values || numel(*values) < 2) return false;
  const Array numbers = to_doubles(*values);
  return std::ranges::min(doubles(numbers)) == std::ranges::max(doubles(numbers));
}

}  // namespace layerdiff
