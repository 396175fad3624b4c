#include "analyzer/graph/arguments.h"
#include "analyzer/graph/quantized_operators.h"
#include "analyzer/quantization/edits.h"

namespace layerdiff {
namespace {

bool is_float8(DType dtype) { return is_inexact(dtype) && info(dtype).size == 1; }

Grid float8_grid(DType dtype, int64_t elements) {
  Grid::Levels levels{INFINITY, 0, 0};
  for (int bits = 1; bits <= INT8_MAX; ++bits) {
    const auto stored = static_cast<std::byte>(bits);
    double value = 0;
    read_doubles(dtype, &stored, 1, &value);
    if (std::isfinite(value)) levels = {std::min(levels.step, value), -value, value};
  }
  return {Blocks::whole(elements), {levels}, std::max(info(dtype).mantissa_bits, 1)};
}

class ActivationUnrounder {
 public:
  ActivationUnrounder(const OpenedProgram& opened, const Program& other, Edits& edits)
      : program_(*opened.program),
        edits_(edits),
        other_rounds_(
            std::ranges::any_of(other.steps, [](const Step& step) { return step.is(Op::kRounds); })),
        other_has_float8_(
            std::ranges::any_of(other.steps, std::bind_front(casts_to_float8, std::cref(other)))) {
    for (const OpenedProgram::Kernel& kernel : opened.kernels) {
      const std::vector<StepId> steps = kernel.gives_levels ? opened.steps_of(kernel) : std::vector<StepId>();
      if (!steps.empty()) carry(program_.result(steps.back()));
    }
  }

  void visit(StepId id) {
    const Step& step = program_.steps[id];
    if (step.operands.empty() || edits_.removed.contains(id)) return;
    if (step.is(Op::kRounds) && !other_rounds_) return unround_by_hand(id);
    if (!other_has_float8_ && casts_to_float8(program_, step)) return unround_cast(id);
    if (const auto quantizer = step.is(Op::kDiscontinuous) || !step.is(Op::kReplayable)
                                   ? quantizer_arguments(*step.schema, *step.op)
                                   : std::nullopt)
      return unround_quantizer(id, *quantizer);
    if (!std::ranges::any_of(step.operands, [&](const Operand& in) { return is_levels(in.node); })) return;
    const bool is_narrow = !program_.is_float(step.result()) || is_float8(program_.dtype(step.result()));
    if (is_narrow &&
        (step.is(Op::kDiscontinuous | Op::kSelects) || program_.dtype(step.result()) == DType::kBool))
      return;
    if (step.is(Op::kCopies) && is_narrow && !step.is_in_place()) hand_on(id);
    if (is_narrow || step.is(Op::kCopies | Op::kClamps | Op::kAdd | Op::kSubtract)) carry(step.result());
  }

 private:
  bool is_levels(NodeId node) const { return levels_.contains(program_.snapshot_id(node)); }

  void carry(NodeId node) {
    levels_.insert(program_.snapshot_id(node));
    edits_.widen(program_, node);
  }

  void hand_on(StepId id) { edits_.copies[id] = program_.tensor(program_.steps[id].operands[0].node); }

  std::vector<double> numbers_of(const Value& value) const {
    if (const auto number = as_number(value)) return {*number};
    const auto values =
        value.kind == ValueKind::kTensor ? readable_values(program_, value.tensor) : std::nullopt;
    if (!values) return {};
    const Array numbers = to_doubles(*values);
    return {doubles(numbers).begin(), doubles(numbers).end()};
  }

  std::optional<Grid> grid_of(const QuantizerArguments& it, const Shape& shape) const {
    const auto scales = numbers_of(it.scale), lowest = numbers_of(it.lowest),
               highest = numbers_of(it.highest);
    const auto rank = std::ssize(shape), count = std::ssize(scales);
    if (count == 0 || lowest.empty() || highest.empty() || numel(shape) < count) return std::nullopt;
    const Blocks blocks = count == 1 ? Blocks::whole(numel(shape))
                          : it.axis && rank > 0
                              ? Blocks::along(shape, (*it.axis % rank + rank) % rank)
                              : Blocks{count, numel(shape) / count, 1, numel(shape) / count};
    return Grid::affine(blocks, scales, numbers_of(it.zero_point), lowest[0], highest[0]);
  }

  // Between the two halves of a pair, the tensor of levels then holds the values themselves.
  void unround_quantizer(StepId id, const QuantizerArguments& it) {
    const Step& step = program_.steps[id];
    const NodeId input = step.operands[0].node;
    const auto grid = grid_of(it, program_.shape(input));
    if (!grid || program_.numel(input) != program_.numel(step.result()) || (!it.rounds && !is_levels(input)))
      return;
    hand_on(id);
    const Tensor& result = program_.tensor(step.result());
    if (it.rounds) {
      const bool is_weight = step.operands[0].is_weight;
      edits_.roundings.push_back(
          {result, scheme_of(*grid, is_weight ? Scheme::kWeights : Scheme::kActivations), grid});
      if (it.scales_back) return;
      carry(step.result());
      grids_[id] = *grid;
    } else if (const auto written = grids_.find(program_.origin(input));
               written != grids_.end() && !is_same_grid(written->second, *grid)) {
      edits_.roundings.push_back({result,
                                  {},
                                  {},
                                  mistake::Quantizer{mistake::Quantizer::kMisread, false, 0, grid->levels[0],
                                                     written->second.levels[0]}});
    }
  }

  // Empty unless it is a clamp between two numbers.
  std::optional<Grid::Levels> bounds_of(StepId id) const {
    if (id == kNone || !program_.steps[id].is(Op::kClamps) || program_.steps[id].op->arguments.size() < 3)
      return std::nullopt;
    const auto low = as_number(plain_value(program_, program_.steps[id], 1)),
               high = as_number(plain_value(program_, program_.steps[id], 2));
    return low && high && *low < *high ? std::optional(Grid::Levels{1, *low, *high}) : std::nullopt;
  }

  // Pixels are rounded after a resize, and scaled only then.
  bool is_scaled(NodeId node) const {
    for (int left = kScaleDistance; left > 0 && program_.origin(node) != kNone; --left) {
      const Step& step = program_.steps[program_.origin(node)];
      if (!step.is(Op::kClamps | Op::kAdd | Op::kSubtract) || step.operands.empty())
        return step.is(Op::kMultiply | Op::kDivide);
      node = step.operands[0].node;
    }
    return false;
  }

  // It is quantisation if the levels are scaled back, and a plain round() is another operator.
  void unround_by_hand(StepId id) {
    const Step& step = program_.steps[id];
    StepId clamp =
        bounds_of(program_.origin(step.operands[0].node)) ? program_.origin(step.operands[0].node) : kNone;
    if (!step.follows_layer && !is_scaled(step.operands[0].node)) return;
    StepId last = id;
    for (int left = kScaleDistance;
         !program_.steps[last].is(Op::kMultiply | Op::kDivide | Op::kProduct | Op::kConvolution); --left) {
      if (left == 0 || program_.steps[last].children.empty() ||
          (last != id && !program_.steps[last].is(Op::kClamps | Op::kAdd | Op::kSubtract)))
        return;
      last = program_.steps[last].children[0];
      if (clamp == kNone && bounds_of(last)) clamp = last;
    }
    hand_on(id);
    carry(step.result());
    if (clamp != kNone) hand_on(clamp);
    const NodeId node = program_.result(clamp != kNone ? clamp : id);
    const Grid grid{Blocks::whole(program_.numel(node)), {bounds_of(clamp).value_or(Grid::Levels{1})}};
    edits_.roundings.push_back({program_.tensor(node), scheme_of(grid, Scheme::kActivations), grid});
  }

  void unround_cast(StepId id) {
    const Step& step = program_.steps[id];
    const Grid grid = float8_grid(program_.dtype(step.result()), program_.numel(step.result()));
    const StepId before = program_.origin(step.operands[0].node);
    if (const auto bounds = bounds_of(before);
        bounds && bounds->high == grid.levels[0].high && bounds->low == grid.levels[0].low)
      hand_on(before);
    hand_on(id);
    carry(step.result());
    edits_.roundings.push_back({program_.tensor(step.result()), scheme_of(grid, Scheme::kActivations), grid});
  }

  const Program& program_;
  Edits& edits_;
  const bool other_rounds_, other_has_float8_;  // so it is a part of the model
  std::set<SnapshotId> levels_;
  std::map<StepId, Grid> grids_;
};

}  // namespace

bool casts_to_float8(const Program& program, const Step& step) {
  return step.is(Op::kCopies) && !step.operands.empty() && is_float8(program.dtype(step.result())) &&
         info(program.dtype(step.operands[0].node)).size > 1;
}

void unround_activations(const OpenedProgram& opened, const Program& other, Edits& edits) {
  ActivationUnrounder unrounder(opened, other, edits);
  for (StepId id = 0; id < std::ssize(opened.program->steps); ++id) unrounder.visit(id);
}

}  // namespace layerdiff
