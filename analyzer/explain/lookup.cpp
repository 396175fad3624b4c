// The candidate takes other rows out of a table: other tokens, or other positions.
#include <algorithm>

#include "analyzer/contract/generation.h"
#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

// The place of each of the rows in the table.
std::optional<Array> find_rows(const Array& table, const Array& rows, const Shape& shape) {
  const int64_t width = table.shape.back();
  if (width == 0 || numel(rows) != numel(shape) * width || rows.dtype != DType::kFloat64 ||
      table.dtype != rows.dtype)
    return std::nullopt;
  Array indices = make_array(DType::kInt64, shape);
  auto* const found = reinterpret_cast<int64_t*>(indices.data.get());
  const auto all = doubles(table);
  for (int64_t i = 0; i < numel(shape); ++i) {
    const auto row = doubles(rows).subspan(i * width, width);
    for (found[i] = 0; !std::ranges::equal(row, all.subspan(found[i] * width, width));) {
      if (++found[i] * width == std::ssize(all)) return std::nullopt;
    }
  }
  return indices;
}

Explanation other_tokens(const Suspect& suspect, const Array& wanted, const Array& got,
                         std::optional<Proof> proof) {
  const Metrics metrics = measure(wanted, got);
  const auto offset = numel(wanted) > 1 ? constant_offset(wanted, got) : std::nullopt;
  const bool is_generated = suspect.run_pair.forks;
  const mistake::InputValues tokens{
      is_generated ? mistake::InputValues::kNextToken : mistake::InputValues::kToken, metrics.worst, offset};
  return {.cause = Cause::kInputValues, .what = tokens, .proof = proof, .at_input = true, .spreads = true};
}

// Position ids that are shifted.
std::optional<Explanation> shifted_indices(Suspect& suspect) {
  const bool counts = suspect.reference_steps.size() == 1 &&
                      suspect.reference.steps[suspect.reference_steps[0]].is(Op::kCounts);
  const StepId origin = suspect.reference.origin(suspect.link.reference);
  const bool is_chosen = origin != kNone && suspect.reference.steps[origin].follows_layer;  // by the model
  if ((is_inexact(suspect.wanted()->dtype) && !counts) || is_chosen ||
      suspect.link.role == LinkRole::kAfterwards)
    return std::nullopt;
  const auto offset = constant_offset(*suspect.wanted(), *suspect.got());
  if (!offset) return std::nullopt;
  return shifted_positions(doubles(to_doubles(*suspect.wanted()))[0], *offset, Proof());
}

// The same table or tensor, sliced from another place.
std::optional<Explanation> shifted_slice(Suspect& suspect, NodeId wanted, NodeId got, StepId reader) {
  Tensor moved = suspect.reference.tensor(wanted);
  const int64_t shift = suspect.candidate.geometry(got).offset - moved.geometry.offset;
  moved.geometry.offset += shift;
  if (shift == 0 || !moved.geometry.fits(suspect.reference.snapshot(wanted).bytes)) return std::nullopt;

  const NodeId node = suspect.reference.view(moved);
  const auto held = suspect.regions.reference.frontier.find(wanted);
  std::optional<Array> values = readable_values(suspect.reference, node);
  std::optional<std::pair<Shape, Shape>> starts;
  if (held != suspect.regions.reference.frontier.end()) {
    const Link& holder = suspect.links[held->second];
    const Geometry& whole = suspect.reference.geometry(holder.reference);
    values = readable_values(suspect.candidate, holder.candidate);
    if (!values || holder.misshapen || !covers(whole, moved.geometry)) return std::nullopt;
    values = project(*values, whole, moved.geometry);
    const int64_t start = moved.geometry.offset - whole.offset;
    if (whole.is_contiguous()) starts = {index_of(start - shift, whole.shape), index_of(start, whole.shape)};
  }
  const auto proof =
      values ? suspect.reference_reproduces({.values = {{wanted, widened(*values)}}}) : std::nullopt;
  if (!proof) return std::nullopt;

  int64_t row = 1;
  for (const int64_t stride : moved.geometry.strides) {
    if (stride > row && shift % stride == 0 && stride <= moved.geometry.shape.back()) row = stride;
  }
  return Explanation{Cause::kArgument, mistake::ShiftedSlice{shift / row, row > 1, starts}, proof, reader};
}

}  // namespace

std::optional<Explanation> wrong_token(Suspect& suspect) {
  if (suspect.wanted() == nullptr || suspect.got() == nullptr ||
      !comparable(*suspect.wanted(), *suspect.got()))
    return std::nullopt;
  if (suspect.run_pair.forks && !is_inexact(suspect.wanted()->dtype))
    return other_tokens(suspect, *suspect.wanted(), *suspect.got(), std::nullopt);

  const StepId id = suspect.reference.origin(suspect.link.reference);
  if (id == kNone || !suspect.candidate.is_stored(suspect.link.candidate) ||
      suspect.matching.candidate_of(id) != kNone)
    return std::nullopt;
  const Step& step = suspect.reference.steps[id];
  if (!step.is(Op::kEmbedding) || step.operands.size() != 2) return std::nullopt;
  const NodeId node = step.operands[1].node;
  const auto table = suspect.reference_value(step.operands[0].node), wanted = suspect.reference_value(node);
  const auto got =
      table && wanted && numel(*table) > 0 ? find_rows(*table, *suspect.got(), wanted->shape) : std::nullopt;
  const auto proof = got ? suspect.reference_reproduces({.values = {{node, *got}}}) : std::nullopt;
  if (!proof || !wanted || !got) return std::nullopt;
  if (id == token_lookup(suspect.reference, *suspect.run_pair.run))
    return other_tokens(suspect, *wanted, *got, proof);
  const double first = doubles(to_doubles(*wanted))[0];
  const auto offset = constant_offset(*wanted, *got);
  if (!offset) return std::nullopt;
  return shifted_positions(first, *offset, *proof);
}

Explanation shifted_positions(double first, double offset, Proof proof) {
  return spreading({Cause::kArgument, mistake::ShiftedPositions{first, offset}, proof});
}

std::optional<Explanation> position_offset(Suspect& suspect) {
  if (suspect.wanted() == nullptr || suspect.got() == nullptr) return std::nullopt;
  if (auto explanation = shifted_indices(suspect)) return explanation;
  if (suspect.regions.reference.steps.empty() && suspect.regions.candidate.steps.empty()) {
    return shifted_slice(suspect, suspect.link.reference, suspect.link.candidate, kNone);
  }
  for (const auto& [step, other] : suspect.pairs) {
    for (const Operand& weight : suspect.reference.steps[step].operands) {
      const Operand* counterpart =
          weight.is_weight ? counterpart_weight(suspect.pair, suspect.matching, step, weight, other).first
                           : nullptr;
      if (counterpart == nullptr) continue;
      const Parameter* table = suspect.reference.parameter(weight.node);
      if (table == nullptr || table->tensor.geometry.numel() == suspect.reference.numel(weight.node))
        continue;
      if (auto explanation = shifted_slice(suspect, weight.node, counterpart->node, step)) return explanation;
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
