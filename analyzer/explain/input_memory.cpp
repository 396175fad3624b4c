// Mistakes with from_blob. Each is proved by running the candidate's own pre-processing on the bytes as they
// were meant.
#include <algorithm>

#include "analyzer/explain/input.h"

namespace layerdiff {
namespace {

// For integers, which have no NaN: an element that the wrapped range was too short to hold.
constexpr int64_t kAbsent = -0x5eed5eed;

// The contents when from_blob was called.
std::optional<Array> as_wrapped(const Program& program, NodeId leaf) {
  Tensor tensor = program.tensor(leaf);
  const StoredSnapshot& used = program.snapshot(leaf);
  const auto wrap = std::ranges::find_if(program.accesses, [&](const Access& access) {
    const StoredSnapshot& wrapped = program.snapshot(access.node);
    return access.record->kind == AccessKind::kWrap && wrapped.storage == used.storage &&
           wrapped.bytes == used.bytes;
  });
  if (wrap == program.accesses.end() || program.snapshot_id(wrap->node) == tensor.snapshot ||
      !program.has_values(wrap->node)) {
    return std::nullopt;
  }
  tensor.snapshot = program.snapshot_id(wrap->node);
  return widened(program.values(tensor));
}

// The leaf, had its storage been declared with the dtype `real`.
std::optional<Array> reinterpreted(const Program& program, NodeId leaf, DType real) {
  const Geometry& geometry = program.geometry(leaf);
  const auto bytes = static_cast<int64_t>(program.snapshot(leaf).bytes);
  const auto declared = bytes / static_cast<int64_t>(info(geometry.dtype).size);
  const int64_t available = std::min(declared, bytes / static_cast<int64_t>(info(real).size));
  const bool is_whole_buffer = geometry.numel() == declared && program.has_values(leaf);
  if (real == geometry.dtype || is_complex(geometry.dtype) || !is_whole_buffer) return std::nullopt;
  const Array stored =
      to_doubles(program.values({program.snapshot_id(leaf), Geometry::contiguous(real, {available})}));
  Array storage = make_array(DType::kFloat64, {declared});
  std::fill(std::ranges::copy(doubles(stored), doubles(storage).begin()).out, doubles(storage).end(), NAN);
  if (!is_inexact(geometry.dtype)) {
    const Array integers = make_array(DType::kInt64, {declared});
    std::ranges::transform(
        doubles(storage), reinterpret_cast<int64_t*>(integers.data.get()),
        [](double value) { return std::abs(value) < 0x1p53 ? static_cast<int64_t>(value) : kAbsent; });
    storage = integers;
  }
  return project(storage, Geometry::contiguous(geometry.dtype, {declared}), geometry);
}

bool reproduces_reference(FaultyInput& input, NodeId leaf, const Array& values, bool at_any_scale) {
  const auto result = input.suspect.candidate_with({.values = {{leaf, values}}});
  if (!result || numel(*result) != numel(input.wanted)) return false;
  const Array got = mapped(*result, [](double value) { return value == kAbsent ? NAN : value; });
  const Metrics metrics = measure(input.wanted, got);
  if (metrics.rel_l2 <= input.allowed && 2 * metrics.tally.candidate_nan <= numel(got) + 1) return true;
  return at_any_scale && !input.is_integer && is_transformed_copy(input.wanted, got, input.allowed);
}

}  // namespace

std::optional<Explanation> stale_memory(FaultyInput& input) {
  const Program& candidate = input.suspect.candidate;
  for (const NodeId leaf : input.suspect.regions.candidate.leaves) {
    const auto wrapped = as_wrapped(candidate, leaf);
    if (!wrapped || !reproduces_reference(input, leaf, *wrapped, false)) continue;
    return Explanation{Cause::kStaleMemory, mistake::StaleMemory{}, Proof{Proof::kRepaired}};
  }
  return std::nullopt;
}

std::optional<Explanation> wrong_input_dtype(FaultyInput& input) {
  using enum DType;
  const Program& candidate = input.suspect.candidate;
  for (const NodeId leaf : input.suspect.regions.candidate.leaves) {
    if (is_scalar_constant(candidate, leaf) || candidate.numel(leaf) < kFewestPoints) continue;
    for (const DType real :
         {kFloat64, kUInt8, kFloat32, kInt32, kInt64, kFloat16, kBFloat16, kInt16, kUInt16, kInt8}) {
      const auto values = reinterpreted(candidate, leaf, real);
      if (!values || !reproduces_reference(input, leaf, *values, true)) continue;
      return Explanation{Cause::kInputDType, mistake::InputDType{real, candidate.dtype(leaf)},
                         Proof{Proof::kRepaired}};
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
