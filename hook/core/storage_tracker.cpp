#include "hook/core/storage_tracker.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "hook/core/safe_memory.h"

namespace layerdiff {
namespace {

constexpr size_t kSampleLines = 16;
constexpr size_t kLineBytes = 64;
// Up to here, hashing everything costs little more than a sample's cache misses.
constexpr size_t kAlwaysHashedBytes = size_t{32} << 10;

uint64_t sample_of(Bytes piece) {
  if (piece.size() <= kAlwaysHashedBytes) return 0;
  std::array<std::byte, kSampleLines * kLineBytes> lines{};
  for (size_t line = 0; line < kSampleLines; ++line) {
    const size_t offset = (piece.size() - kLineBytes) * line / (kSampleLines - 1);
    std::memcpy(&lines[line * kLineBytes], &piece[offset], kLineBytes);
  }
  return checksum(lines);
}

struct PieceRange {
  explicit PieceRange(ByteRange bytes) : begin(bytes.begin / kPieceBytes), end(piece_count(bytes.end)) {}
  uint64_t begin, end;
};

Snapshot successor(SnapshotOrigin origin, SnapshotId base, PieceRange replaced) {
  Snapshot snapshot;
  snapshot.origin = origin;
  snapshot.base = base;
  snapshot.replaced_begin = replaced.begin;
  snapshot.replaced_end = replaced.end;
  return snapshot;
}

}  // namespace

StorageTracker::~StorageTracker() {
  for (const auto& [identity, state] : entries_) access_.release(identity);
}

StorageTracker::Entry& StorageTracker::entry(const LiveStorage& storage) {
  auto found = entries_.find(storage.identity);
  if (found == entries_.end()) {
    if (entries_.size() > 2 * entries_after_release_ + 256) release_expired();
    access_.hold_weakly(storage.identity);
    found = entries_.emplace(storage.identity, Entry{}).first;
    found->second.number = ++storage_count_;
    found->second.resizable = storage.resizable;
  }
  Entry& state = found->second;
  if (state.data != storage.data || state.bytes != storage.bytes) {
    state.data = storage.data;
    state.bytes = storage.bytes;
    state.snapshot = 0;
    state.pieces.assign(piece_count(storage.bytes), {});
  }
  state.escaped |= state.resizable && !storage.resizable;
  return state;
}

void StorageTracker::release_expired() {
  std::erase_if(entries_, [this](const auto& item) {
    if (!access_.expired(item.first)) return false;
    access_.release(item.first);
    return true;
  });
  entries_after_release_ = entries_.size();
}

void StorageTracker::start_snapshot(Entry& state, const LiveStorage& storage, Snapshot snapshot) {
  for (uint64_t index = snapshot.replaced_begin; index < snapshot.replaced_end; ++index)
    state.pieces[index] = {};
  snapshot.storage = state.number;
  snapshot.bytes = storage.bytes;
  snapshot.device = storage.on_host() ? "cpu" : view_of(access_.device_name(storage));
  snapshot.borrowed = storage.borrowed;
  writer_.add(std::move(snapshot));
  state.snapshot = ++snapshot_count_;
}

std::optional<Bytes> StorageTracker::fetch(const LiveStorage& storage, ByteRange range) {
  if (storage.data == nullptr) return std::nullopt;
  if (storage.on_host()) {
    const Bytes memory(storage.data + range.begin, range.size());
    if (storage.borrowed && !is_readable(memory)) return std::nullopt;
    return memory;
  }
  staging_.resize(std::max<size_t>(staging_.size(), range.size()));
  if (!access_.copy_from_device(storage, range, staging_.data())) return std::nullopt;
  return Bytes(staging_).first(range.size());
}

std::optional<Bytes> StorageTracker::fetch_piece(const LiveStorage& storage, uint64_t index) {
  return fetch(storage, {index * kPieceBytes, std::min(storage.bytes, (index + 1) * kPieceBytes)});
}

bool StorageTracker::has_changed(Entry& state, const LiveStorage& storage, uint64_t index,
                                 ReadContext context) {
  PieceState& piece = state.pieces[index];
  if (!piece.captured) return false;
  const bool seen_in_run = context.run != kNoRun && piece.checked_in_run == context.run && storage.resizable;
  const bool trusted = !state.escaped && (context.is_weight || state.facts.owner != 0 || seen_in_run);
  piece.checked_in_run = context.run;
  if (!storage.on_host() && (trusted || !piece.hash)) return false;  // a sample would cost a synchronisation
  const auto contents = fetch_piece(storage, index);
  if (!contents) return true;
  if (piece.hash && (!trusted || contents->size() <= kAlwaysHashedBytes)) {
    return content_hash(*contents) != *piece.hash;
  }
  return sample_of(*contents) != piece.sample;
}

void StorageTracker::capture(Entry& state, const LiveTensor& tensor, ByteRange range, int64_t run) {
  const PieceRange pieces(range);
  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    if (state.pieces[index].captured) continue;
    const auto contents = fetch_piece(tensor.storage, index);
    if (!contents) continue;
    const Hash hash = content_hash(*contents);
    writer_.store(hash, *contents, tensor.geometry.dtype);
    writer_.add(Piece{state.snapshot, static_cast<int64_t>(index), hash});
    state.pieces[index] = {true, hash, sample_of(*contents), run};
  }
}

// Stores a small write into a large storage as just the elements written.
bool StorageTracker::patch(Entry& state, const LiveTensor& tensor, const Geometry& region) {
  const PieceRange pieces(region.span());
  const uint64_t touched = std::min(state.bytes, (pieces.end - pieces.begin) * kPieceBytes);
  if (state.snapshot == 0 || region.dense_bytes() > std::min(kPieceBytes, touched / 2)) return false;
  const auto strided = fetch(tensor.storage, region.span());
  if (!strided) return false;
  std::vector<std::byte> values(region.dense_bytes());
  gather(region, strided->data(), values.data());

  Snapshot snapshot = successor(SnapshotOrigin::kOperator, state.snapshot, PieceRange({}));
  snapshot.patched = true;
  snapshot.patch = region;
  start_snapshot(state, tensor.storage, std::move(snapshot));
  const Hash hash = content_hash(values);
  writer_.store(hash, values, region.dtype);
  writer_.add(Piece{state.snapshot, kPatchPiece, hash});

  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    PieceState& piece = state.pieces[index];
    piece.hash.reset();
    if (!piece.captured || !tensor.storage.on_host()) continue;
    const Bytes contents = fetch_piece(tensor.storage, index).value_or(Bytes());
    piece.sample = sample_of(contents);
    if (state.escaped || !state.resizable || contents.size() <= kAlwaysHashedBytes) {
      piece.hash = content_hash(contents);
    }
  }
  return true;
}

Tensor StorageTracker::refer(const LiveTensor& tensor) {
  Entry& state = entry(tensor.storage);
  if (state.snapshot == 0) start_snapshot(state, tensor.storage, {});
  return {state.snapshot, tensor.geometry, tensor.conjugated, tensor.negated};
}

Tensor StorageTracker::read(const LiveTensor& tensor, ReadContext context) {
  Tensor recorded = refer(tensor);
  Entry& state = entry(tensor.storage);
  const ByteRange span = tensor.geometry.span();
  const PieceRange pieces(span);
  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    if (!has_changed(state, tensor.storage, index, context)) continue;
    start_snapshot(state, tensor.storage, successor(SnapshotOrigin::kHostWrite, state.snapshot, pieces));
    break;
  }
  capture(state, tensor, span, context.run);
  recorded.snapshot = state.snapshot;
  return recorded;
}

Tensor StorageTracker::wrote(const LiveTensor& tensor, const Geometry& region, bool capture_values,
                             int64_t run) {
  Entry& state = entry(tensor.storage);
  if (!capture_values || !patch(state, tensor, region)) {
    const bool whole = region.dense_bytes() == state.bytes && region.span().size() == state.bytes;
    start_snapshot(
        state, tensor.storage,
        successor(SnapshotOrigin::kOperator, whole ? 0 : state.snapshot, PieceRange(region.span())));
    if (capture_values) capture(state, tensor, region.span(), run);
  }
  return {state.snapshot, tensor.geometry, tensor.conjugated, tensor.negated};
}

void StorageTracker::forget_contents(const LiveStorage& storage) {
  if (!entries_.contains(storage.identity)) return;
  Entry& state = entry(storage);
  state.snapshot = 0;
  std::ranges::fill(state.pieces, PieceState{});
}

// A pointer taken only to fill a new tensor, as weight loaders do, is no reason to distrust it for good.
void StorageTracker::pointer_escaped(const LiveStorage& storage) {
  if (!entries_.contains(storage.identity)) return;
  Entry& state = entry(storage);
  state.escaped |= std::ranges::any_of(state.pieces, &PieceState::captured);
}

}  // namespace layerdiff
