#include <algorithm>

#include "analyzer/contract/entries.h"
#include "analyzer/tensor/relation.h"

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

// One batch of tokens, of which the two sides take more and fewer at a time.
bool are_sequences(const Geometry& a, const Geometry& b) {
  return !is_inexact(a.dtype) && a.shape.size() == 2 && b.shape.size() == 2 && a.shape[0] == b.shape[0] &&
         a.shape[0] > 1;
}

NodeId first_input(const Program& program, StepId id) {
  const Run* run = program.run_of(id);
  return run == nullptr || run->inputs.empty() ? activation_of(program, id) : run->inputs[0].node;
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

bool RunInputs::are_related(size_t run, size_t start) const {
  const auto wanted = readable_values(pair_.reference, of_run(run)),
             got = readable_values(pair_.candidate, of_start(start));
  // A sketch may know no more of it than how far it is.
  if (!wanted || !got || !comparable(*wanted, *got))
    return pair_.deviation(of_run(run), of_start(start)) < kRecognisable;
  const Array first = to_doubles(*wanted), second = to_doubles(*got);
  LineFit fit;
  for (size_t i = 0; i < doubles(first).size(); ++i) fit.add(doubles(first)[i], doubles(second)[i]);
  return fit.unexplained_squares() < kUnrelatedShare * fit.total_squares() ||
         distance(moments(first), moments(second)) < kRearrangedInput;
}

std::optional<Part> RunInputs::part(size_t run, size_t start, int64_t expected) const {
  const int64_t wanted = pair_.reference.numel(of_run(run)), offered = pair_.candidate.numel(of_start(start));
  if (wanted == offered || std::min(wanted, offered) == 0) return std::nullopt;
  auto whole = readable_values(pair_.reference, of_run(run)),
       some = readable_values(pair_.candidate, of_start(start));
  if (!whole || !some) return std::nullopt;
  if (wanted < offered) std::swap(whole, some);
  if (are_sequences(pair_.reference.geometry(of_run(run)), pair_.candidate.geometry(of_start(start)))) {
    whole = permuted(*whole, std::array<size_t, 2>{1, 0});
    some = permuted(*some, std::array<size_t, 2>{1, 0});
  }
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

std::optional<Part> RunInputs::fit(size_t run, size_t start) const {
  const Shape &wanted = pair_.reference.shape(of_run(run)), &offered = pair_.candidate.shape(of_start(start));
  const bool of_reference = numel(wanted) > numel(offered);
  const Shape &larger = of_reference ? wanted : offered, &smaller = of_reference ? offered : wanted;
  if (numel(wanted) == numel(offered) || numel(smaller) == 0 || larger.size() < 2) return std::nullopt;
  Shape rows = larger;
  rows[0] = numel(smaller) / (numel(larger) / larger[0]);
  if (squeezed(rows) != squeezed(smaller)) return std::nullopt;
  return Part{of_reference, 0, rows[0], larger[0]};
}

bool RunInputs::is_batch(size_t run, size_t start) const {
  const Geometry &a = pair_.reference.geometry(of_run(run)), &b = pair_.candidate.geometry(of_start(start));
  const Geometry& larger = a.numel() > b.numel() ? a : b;
  if (larger.shape.size() < 2 || larger.shape[0] < 2 || are_sequences(a, b)) return false;
  // Some rows of a matrix may as well be a sequence that was cut short.
  return !is_inexact(larger.dtype) || larger.shape.size() > 2 || is_partial_ ||
         fit(run, start).value_or(Part()).count == 1;
}

InputKind input_kind(const Program& program, NodeId node) {
  for (int depth = 0; depth < kWarmUpSearchDepth && program.origin(node) != kNone; ++depth) {
    const StepId origin = program.origin(node);
    const Step& step = program.steps[origin];
    if (step.is(Op::kRandom) && !step.follows_layer) return InputKind::kDrawn;
    if (step.operands.empty()) break;
    // One model may be warmed up on what another made of its warm-up.
    const NodeId operand = step.follows_layer ? first_input(program, origin) : activation_of(program, origin);
    if (program.origin(operand) == origin) break;
    node = operand;
  }
  // The start of a data set tells as much as all of it.
  Tensor start = in_storage_order(program.tensor(node)).value_or(program.tensor(node));
  if (Shape& shape = start.geometry.shape; shape.size() == 1) shape[0] = std::min(shape[0], kSliceElements);
  const auto values = readable_values(program, start);
  if (!values || numel(*values) < 2) return InputKind::kData;
  const Array numbers = to_doubles(*values);
  return std::ranges::min(doubles(numbers)) == std::ranges::max(doubles(numbers)) ? InputKind::kConstant
                                                                                  : InputKind::kData;
}

}  // namespace layerdiff
