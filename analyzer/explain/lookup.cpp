// The candidate takes other rows out of a table: other tokens, or other positions.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/contract/generation.h"
#include "analyzer/explain/explanation.h"
#include "analyzer/tensor/relation.h"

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

Explanation other_tokens(const Suspect& suspect, const Array& wanted, const Array& got, std::string proof) {
  const Metrics metrics = measure(wanted, got);
  const auto offset = numel(wanted) > 1 ? constant_offset(wanted, got) : std::nullopt;
  const bool is_generated = suspect.trial.alignment.run_pairs[suspect.trial.link.run_pair].forks;
  return {
      .cause = "input-values",
      .message =
          is_generated
              ? fmt::format("your program goes on with token {:g}, and the reference with {:g}",
                            metrics.worst_candidate, metrics.worst_reference)
              : fmt::format("the token at {} is {:g} here and {:g} in the reference{}",
                            to_string(metrics.worst_index), metrics.worst_candidate, metrics.worst_reference,
                            offset ? fmt::format("; each is off by {:+g}", *offset) : ""),
      .proof = std::move(proof),
      .fix = is_generated
                 ? "choose the next token as the reference does: the same position, penalties and sampling"
                 : "use the reference's tokenizer",
      .signature = "input-values",
      .spreads = true,
      .at_input = true};
}

}  // namespace

std::optional<Explanation> wrong_token(Suspect& suspect) {
  Trial& trial = suspect.trial;
  const RunPair& run_pair = trial.alignment.run_pairs[trial.link.run_pair];
  if (trial.wanted() == nullptr || trial.got() == nullptr || !comparable(*trial.wanted(), *trial.got()))
    return std::nullopt;
  if (run_pair.forks && !is_inexact(trial.wanted()->dtype))
    return other_tokens(suspect, *trial.wanted(), *trial.got(),
                        "the steps before agree, and the tokens do not");

  const StepId id = suspect.reference.origin(trial.link.reference);
  if (id == kNone || !suspect.candidate.is_stored(trial.link.candidate) ||
      trial.alignment.matching.candidate_of(id) != kNone)
    return std::nullopt;
  const Step& step = suspect.reference.steps[id];
  if (!step.is(Op::kEmbedding) || step.operands.size() != 2) return std::nullopt;
  const NodeId node = step.operands[1].node;
  const auto table = trial.reference_value(step.operands[0].node), wanted = trial.reference_value(node);
  const auto got =
      table && wanted && numel(*table) > 0 ? find_rows(*table, *trial.got(), wanted->shape) : std::nullopt;
  const auto residual = got ? trial.reference_reproduces({.values = {{node, *got}}}) : std::nullopt;
  if (!residual || !wanted || !got) return std::nullopt;
  if (id == token_lookup(suspect.reference, *run_pair.run))
    return other_tokens(suspect, *wanted, *got, reproduced("with your tokens", *residual));
  const double first = doubles(to_doubles(*wanted))[0];
  const auto offset = constant_offset(*wanted, *got);
  if (!offset) return std::nullopt;
  return shifted_positions(first, *offset, reproduced("with your positions", *residual));
}

}  // namespace layerdiff
