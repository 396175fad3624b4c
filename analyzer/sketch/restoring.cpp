// Runs a sketch's steps again, and keeps each result that its digest bears out.
#include <ranges>

#include "analyzer/judge/precision.h"
#include "analyzer/judge/replay.h"
#include "analyzer/sketch/sketch.h"
#include "analyzer/tensor/digest.h"
#include "recorder/blob_store.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

bool is_borne_out(const Digest& digest, const Array& values, double allowed) {
  if (content_hash(bytes_of(values)) == digest.elements) return true;
  const auto metrics = estimate(digest, digest.tensor.geometry, values);
  return metrics && metrics->deviation <= allowed;
}

// False unless all its results now have values.
bool compute_again(const Program& sketch, StepId id, double allowed, LazyEngine& engine) {
  const Step& step = sketch.steps[id];
  const auto has_values = [&](NodeId node) { return sketch.has_values(node); };
  const RecordedReplay replay(sketch, {id}, engine);
  if (!replay.has_inputs()) return false;
  StepResults results;
  for (const NodeId output : step.outputs) {
    if (has_values(output)) continue;
    const auto outcome = replay.run(output, {}, results);
    const Array* exact = std::get_if<Array>(&outcome);
    const Tensor& tensor = sketch.tensor(output);
    const Digest* digest = find_digest(sketch.store(), tensor);
    const auto values = exact != nullptr ? narrowed(*exact, tensor.geometry.dtype) : std::nullopt;
    if (digest == nullptr || !values || numel(*values) != tensor.geometry.numel() ||
        !is_borne_out(*digest, *values, allowed))
      continue;
    supply(sketch, tensor.snapshot,
           {{with_signs_flipped(*values, tensor.conjugated, tensor.negated), tensor.geometry}});
  }
  return std::ranges::all_of(step.outputs, has_values);
}

}  // namespace

void supply(const Program& sketch, SnapshotId snapshot, const std::vector<std::pair<Array, Geometry>>& known,
            const std::vector<Geometry>& lacking) {
  const StoredSnapshot& stored = sketch.trace.snapshots[snapshot];
  const TensorStore& store = sketch.store();
  BlobStore& blobs = store.blobs();
  ByteRange span = known.at(0).second.span();
  for (const auto& [values, geometry] : known) {
    span = {std::min(span.begin, geometry.span().begin), std::max(span.end, geometry.span().end)};
    const auto patch = stored.pieces.find(kPatchPiece);
    if (patch != stored.pieces.end() && !blobs.holds(patch->second) && covers(geometry, stored.patch))
      blobs.stand_in(patch->second, bytes_of(project(values, geometry, stored.patch)));
  }
  span = {span.begin / kPieceBytes * kPieceBytes,
          std::min(stored.bytes, piece_count(span.end) * kPieceBytes)};
  const auto first = stored.pieces.lower_bound(static_cast<int64_t>(span.begin / kPieceBytes)),
             last = stored.pieces.lower_bound(static_cast<int64_t>(piece_count(span.end)));
  if (first == last) return;

  // What an earlier snapshot had there stays. Where none is held, the memory was not initialised.
  const Array bytes = make_zeros(DType::kUInt8, {static_cast<int64_t>(span.size())});
  const Tensor before{stored.base, {DType::kUInt8, bytes.shape, {1}, static_cast<int64_t>(span.begin)}};
  if (stored.base != 0 && store.has(before)) store.read(before, bytes.data.get());
  for (const auto& [values, geometry] : known)
    scatter(geometry, values.data.get(), bytes.data.get() + (geometry.span().begin - span.begin));
  for (const auto& [index, hash] : std::ranges::subrange(first, last)) {
    const uint64_t begin = index * kPieceBytes, end = std::min(span.end, begin + kPieceBytes);
    const auto touches = [&](const Geometry& other) {
      return other.span().begin < end && begin < other.span().end;
    };
    if (!blobs.holds(hash) && std::ranges::none_of(lacking, touches))
      blobs.stand_in(hash, bytes_of(bytes).subspan(begin - span.begin, end - begin));
  }
}

size_t restore_values(const Program& sketch, const Program& candidate, LazyEngine& engine) {
  sketch.store().blobs().borrow_from(candidate.store().blobs());
  find_weights(sketch, candidate);
  size_t computed = 0;
  Precision precision;
  std::set<SnapshotId> lost;
  for (const StepId id :
       compared_steps(sketch, [&](const Operand& in) { return !sketch.has_values(in.node); })) {
    const Step& step = sketch.steps[id];
    precision = coarser(precision, precision_of(sketch, step, Tf32::kByDefault));
    if (std::ranges::all_of(step.outputs, [&](NodeId node) { return sketch.has_values(node); })) continue;
    // A piece that is written in parts is known only if all of them are.
    const auto rests_on_lost = [&](NodeId node) { return lost.contains(sketch.snapshot(node).base); };
    if (std::ranges::none_of(step.outputs, rests_on_lost) &&
        compute_again(sketch, id, kRestoredShare * output_allowance(precision), engine)) {
      ++computed;
    } else {
      for (const NodeId output : step.outputs) lost.insert(sketch.snapshot_id(output));
    }
  }
  return computed;
}

}  // namespace layerdiff
