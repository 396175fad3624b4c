// The part of StorageTracker for values that arrive later, from a device.
#include "hook/core/pieces.h"
#include "hook/core/storage_tracker.h"

namespace layerdiff {
namespace {

// LibTorch's strided copy takes 25 dimensions on a GPU.
constexpr size_t kMaxPatchDimensions = 16;

}  // namespace

// The program orders its streams for its own reads. A piece that was copied for one holds other elements too.
void StorageTracker::prepare_write(const LiveStorage& storage) {
  const auto found = storage.on_host() ? entries_.end() : entries_.find(storage.identity);
  if (found != entries_.end() && found->second.latest_copy) access_.order_after(*found->second.latest_copy);
}

Staging::LateHash StorageTracker::stage_piece(Entry& state, const LiveTensor& tensor, uint64_t index) {
  const ByteRange range = piece_bytes(tensor.storage, index);
  const Geometry bytes{
      DType::kUInt8, {static_cast<int64_t>(range.size())}, {1}, static_cast<int64_t>(range.begin)};
  return staging_.store(tensor.storage, bytes, tensor.geometry.dtype, state.latest_copy);
}

// Whether the values changed is known only when the copies land, so Staging decides about the snapshot.
void StorageTracker::recheck_on_device(Entry& state, const LiveTensor& tensor, ReadContext context) {
  const PieceRange pieces(tensor.geometry.span());
  bool in_doubt = false;
  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    PieceState& piece = state.pieces[index];
    in_doubt |= piece.captured && !is_trusted(state, tensor.storage, piece, context) &&
                (piece.late_hash || state.escaped || unseen_kernels_);
    piece.checked_in_run = context.run;
  }
  if (!in_doubt) return;

  std::vector<Staging::LateHash> hashes;
  std::vector<Staging::Recheck> rechecks;
  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    const PieceState& piece = state.pieces[index];
    hashes.push_back(stage_piece(state, tensor, index));
    if (piece.late_hash || (piece.captured && (state.escaped || unseen_kernels_))) {
      rechecks.push_back({piece.late_hash, hashes.back()});
    }
  }
  Snapshot snapshot =
      number_snapshot(state, tensor.storage, successor(SnapshotOrigin::kHostWrite, state.snapshot, pieces));
  staging_.add_if_changed(std::move(snapshot), state.snapshot, std::move(rechecks));
  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    state.pieces[index] = {true, std::nullopt, hashes[index - pieces.begin], 0, context.run};
    staging_.add_piece(state.snapshot, static_cast<int64_t>(index), state.pieces[index].late_hash);
  }
}

bool StorageTracker::patch_on_device(Entry& state, const LiveTensor& tensor, Snapshot snapshot) {
  const Geometry region = snapshot.patch;
  const PieceRange pieces(region.span());
  // A patched piece has no hash to check against.
  if (state.escaped || unseen_kernels_ || region.numel() == 0 || region.shape.size() > kMaxPatchDimensions) {
    return false;
  }
  const auto hash = staging_.store(tensor.storage, region, region.dtype, state.latest_copy);
  start_snapshot(state, tensor.storage, std::move(snapshot));
  staging_.add_piece(state.snapshot, kPatchPiece, hash);
  for (uint64_t index = pieces.begin; index < pieces.end; ++index) state.pieces[index].late_hash.reset();
  return true;
}

}  // namespace layerdiff
