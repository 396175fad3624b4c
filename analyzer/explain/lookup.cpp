// The candidate takes other rows out of a table: other tokens, or other positions.

#include <algorithm>

#include "analyzer/contract/generation.h"
#include "analyzer/explain/hypotheses.h"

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

Explanation other_tokens(const Suspect& suspect, const Array& wanted, const Array& got, Proof proof) {
  const Metrics metrics = measure(wanted, got);
  const auto offset = numel(wanted) > 1 ? constant_offset(wanted, got) : std::nullopt;
  const bool is_generated = suspect.run_pair.forks;
  const mistake::InputValues tokens{
      is_generated ? mistake::InputValues::kNextToken : mistake::InputValues::kToken, metrics.worst, offset};
  return {.cause = Cause::kInputValues, .what = tokens, .proof = proof, .spreads = true, .at_input = true};
}

}  // namespace

std::optional<Explanation> wrong_token(Suspect& suspect) {
  if (suspect.wanted() == nullptr || suspect.got() == nullptr ||
      !comparable(*suspect.wanted(), *suspect.got()))
    return std::nullopt;
  if (suspect.run_pair.forks && !is_inexact(suspect.wanted()->dtype))
    return other_tokens(suspect, *suspect.wanted(), *suspect.got(), Proof());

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
    return other_tokens(suspect, *wanted, *got, *proof);
  const double first = doubles(to_doubles(*wanted))[0];
  const auto offset = constant_offset(*wanted, *got);
  if (!offset) return std::nullopt;
  return shifted_positions(first, *offset, *proof);
}

}  // namespace layerdiff
