#include "hook/core/storage_tracker.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "hook/core/pieces.h"
#include "hook/core/safe_memory.h"

namespace layerdiff {
namespace {

constexpr size_t kSampleLines = 16;
constexpr size_t kLineBytes = 64;
// Up to here, hashing everything costs little more than a sample's cache misses.
constexpr size_t kAlwaysHashedBytes = size_t{32} << 10;
// Nothing tells when a tensor that is recorded as its dense value dies.
constexpr uint64_t kStoragesUntilForgotten = 1024;
// What a weak reference keeps of a dead storage is small, but it splits the hole that the storage has left in
// the host's heap. So a sweep is also due after this many new bytes for each entry that it has to visit.
constexpr uint64_t kBytesPerSweptEntry = uint64_t{16} << 10;

uint64_t sample_of(Bytes piece) {
  if (piece.size() <= kAlwaysHashedBytes) return 0;
  std::array<std::byte, kSampleLines * kLineBytes> lines{};
  for (size_t line = 0; line < kSampleLines; ++line) {
    const size_t offset = (piece.size() - kLineBytes) * line / (kSampleLines - 1);
    std::memcpy(&lines[line * kLineBytes], &piece[offset], kLineBytes);
  }
  return checksum(lines);
}

std::optional<Bytes> host_bytes(const LiveStorage& storage, ByteRange range) {
  if (storage.data == nullptr) return std::nullopt;
  const Bytes memory(storage.data + range.begin, range.size());
  if (storage.borrowed && !is_readable(memory)) return std::nullopt;
  return memory;
}

bool is_small_part(const Geometry& region, const LiveStorage& storage) {
  const PieceRange pieces(region.span());
  const uint64_t touched = std::min(storage.bytes, (pieces.end - pieces.begin) * kPieceBytes);
  return region.dense_bytes() <= std::min(kPieceBytes, touched / 2);
}

bool is_on_device(const LiveStorage& storage) {
  return !storage.on_host() && storage.layout == nullptr && storage.data != nullptr;
}

}  // namespace

StorageTracker::~StorageTracker() {
  for (const auto& [identity, state] : entries_) {
    if (state.held) access_.release(identity);
  }
}

StorageTracker::Entry& StorageTracker::entry(const LiveStorage& storage) {
  const bool holds = storage.layout == nullptr;
  auto found = entries_.find(storage.identity);
  if (found == entries_.end() || (holds && !found->second.held)) {
    bytes_since_release_ += storage.bytes;
    if (entries_.size() > 2 * entries_after_release_ + 64 ||
        bytes_since_release_ > entries_.size() * kBytesPerSweptEntry) {
      release_expired();
    }
    found = entries_.insert_or_assign(storage.identity, Entry{}).first;
    if (holds) access_.hold_weakly(storage.identity);
    found->second.number = ++storage_count_;
    found->second.resizable = storage.resizable;
    found->second.held = holds;
  }
  Entry& state = found->second;
  if ((holds && state.data != storage.data) || state.bytes != storage.bytes) {
    state.data = storage.data;
    state.bytes = storage.bytes;
    state.snapshot = 0;
    state.pieces.assign(piece_count(storage.bytes), {});
  }
  state.escaped |= !holds || (state.resizable && !storage.resizable);
  state.last_used = storage_count_;
  return state;
}

void StorageTracker::release_expired() {
  std::erase_if(entries_, [this](const auto& item) {
    if (!item.second.held) return item.second.last_used + kStoragesUntilForgotten < storage_count_;
    if (!access_.expired(item.first)) return false;
    access_.release(item.first);
    return true;
  });
  entries_after_release_ = entries_.size();
  bytes_since_release_ = 0;
}

Snapshot StorageTracker::number_snapshot(Entry& state, const LiveStorage& storage, Snapshot snapshot) {
  for (uint64_t index = snapshot.replaced_begin; index < snapshot.replaced_end; ++index)
    state.pieces[index] = {};
  snapshot.storage = state.number;
  snapshot.bytes = storage.bytes;
  snapshot.device = storage.on_host() ? "cpu" : view_of(access_.device_name(storage));
  if (storage.layout != nullptr) snapshot.device += std::string(" (") + storage.layout + ")";
  snapshot.borrowed = storage.borrowed;
  state.snapshot = ++snapshot_count_;
  return snapshot;
}

void StorageTracker::start_snapshot(Entry& state, const LiveStorage& storage, Snapshot snapshot) {
  staging_.add(number_snapshot(state, storage, std::move(snapshot)));
}

bool StorageTracker::is_trusted(const Entry& state, const LiveStorage& storage, const PieceState& piece,
                                ReadContext context) const {
  const bool seen_in_run =
      context.run != kNoRun && piece.checked_in_run == context.run && storage.resizable && !unseen_kernels_;
  const bool is_owned = state.facts.owner != 0 && (storage.on_host() || !state.facts.holds_buffer);
  return !state.escaped && (context.is_weight || is_owned || seen_in_run);
}

bool StorageTracker::has_changed(Entry& state, const LiveStorage& storage, uint64_t index,
                                 ReadContext context) {
  PieceState& piece = state.pieces[index];
  if (!piece.captured) return false;
  const bool trusted = is_trusted(state, storage, piece, context);
  piece.checked_in_run = context.run;
  const auto contents = host_bytes(storage, piece_bytes(storage, index));
  if (!contents) return true;
  if (piece.hash && (!trusted || contents->size() <= kAlwaysHashedBytes)) {
    return content_hash(*contents) != *piece.hash;
  }
  return sample_of(*contents) != piece.sample;
}

void StorageTracker::check_contents(Entry& state, const LiveTensor& tensor, ReadContext context) {
  if (is_on_device(tensor.storage)) return recheck_on_device(state, tensor, context);
  const PieceRange pieces(tensor.geometry.span());
  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    if (has_changed(state, tensor.storage, index, context))
      return start_snapshot(state, tensor.storage,
                            successor(SnapshotOrigin::kHostWrite, state.snapshot, pieces));
  }
}

void StorageTracker::check_before_write(const LiveTensor& tensor, int64_t run) {
  if (tensor.storage.layout != nullptr || !is_small_part(tensor.geometry, tensor.storage)) return;
  Entry& state = entry(tensor.storage);
  if (!state.awaits_wait && state.in_flight.expired()) check_contents(state, tensor, {run});
}

void StorageTracker::capture(Entry& state, const LiveTensor& tensor, ByteRange range, int64_t run) {
  const PieceRange pieces(range);
  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    PieceState& piece = state.pieces[index];
    if (piece.captured) continue;
    if (is_on_device(tensor.storage)) {
      piece = {true, std::nullopt, stage_piece(state, tensor, index), 0, run};
      staging_.add_piece(state.snapshot, static_cast<int64_t>(index), piece.late_hash);
    } else if (const auto contents = host_bytes(tensor.storage, piece_bytes(tensor.storage, index))) {
      const Hash hash = content_hash(*contents);
      piece = {true, hash, nullptr, sample_of(*contents), run};
      writer_.store(hash, *contents, tensor.geometry.dtype);
      staging_.add(Piece{state.snapshot, static_cast<int64_t>(index), hash});
    }
  }
}

// Stores a small write into a large storage as just the elements written.
bool StorageTracker::patch(Entry& state, const LiveTensor& tensor, const Geometry& region) {
  if (state.snapshot == 0 || !is_small_part(region, tensor.storage)) return false;
  const PieceRange pieces(region.span());
  Snapshot snapshot = successor(SnapshotOrigin::kOperator, state.snapshot, PieceRange({}));
  snapshot.patched = true;
  snapshot.patch = region;

  if (is_on_device(tensor.storage)) return patch_on_device(state, tensor, std::move(snapshot));

  const auto strided = host_bytes(tensor.storage, region.span());
  if (!strided) return false;
  std::vector<std::byte> values(region.dense_bytes());
  gather(region, strided->data(), values.data());
  start_snapshot(state, tensor.storage, std::move(snapshot));
  const Hash hash = content_hash(values);
  writer_.store(hash, values, region.dtype);
  staging_.add(Piece{state.snapshot, kPatchPiece, hash});

  for (uint64_t index = pieces.begin; index < pieces.end; ++index) {
    PieceState& piece = state.pieces[index];
    piece.hash.reset();
    if (!piece.captured) continue;
    const Bytes contents = host_bytes(tensor.storage, piece_bytes(tensor.storage, index)).value_or(Bytes());
    piece.sample = sample_of(contents);
    if (state.escaped || !state.resizable || contents.size() <= kAlwaysHashedBytes) {
      piece.hash = content_hash(contents);
    }
  }
  return true;
}

Tensor StorageTracker::record_dense_value(const LiveTensor& tensor, bool was_written, int64_t run) {
  const std::unique_ptr<HostMemory> memory = access_.dense_value(tensor.storage);
  LiveTensor dense = tensor;
  if (memory) dense.storage.data = memory->data();
  Entry& state = entry(tensor.storage);
  bool is_new = was_written || state.snapshot == 0;
  for (uint64_t index = 0; index < state.pieces.size() && !is_new; ++index) {
    is_new = !state.pieces[index].captured || has_changed(state, dense.storage, index, {run});
  }
  const ByteRange whole{0, state.bytes};
  if (is_new) {
    const SnapshotOrigin origin = was_written ? SnapshotOrigin::kOperator : SnapshotOrigin::kFirstSeen;
    start_snapshot(state, tensor.storage, successor(origin, 0, PieceRange(whole)));
    if (auto it = access_.quantization(tensor.storage)) {
      staging_.add(Quantization{{state.snapshot, tensor.geometry},
                                it->lowest,
                                it->highest,
                                it->axis,
                                std::move(it->scales),
                                std::move(it->zero_points)});
    }
  }
  capture(state, dense, whole, run);
  return {state.snapshot, tensor.geometry};
}

Tensor StorageTracker::refer(const LiveTensor& tensor) {
  Entry& state = entry(tensor.storage);
  if (state.snapshot == 0) start_snapshot(state, tensor.storage, {});
  return {state.snapshot, tensor.geometry, tensor.conjugated, tensor.negated};
}

Tensor StorageTracker::store(const Geometry& geometry, Bytes values) {
  Entry state{.number = ++storage_count_, .bytes = values.size()};
  state.pieces.resize(piece_count(values.size()));
  const LiveTensor tensor{nullptr, {nullptr, values.data(), values.size()}, geometry};
  start_snapshot(state, tensor.storage, {});
  capture(state, tensor, {0, values.size()}, kNoRun);
  return {state.snapshot, geometry};
}

Tensor StorageTracker::read(const LiveTensor& tensor, ReadContext context) {
  if (tensor.storage.layout != nullptr) return record_dense_value(tensor, false, context.run);
  Entry& state = entry(tensor.storage);
  if (state.snapshot == 0) start_snapshot(state, tensor.storage, {});
  if (state.awaits_wait || !state.in_flight.expired()) {
    if (!context.by_operator) return refer(tensor);
    // The program knows that this tensor is ready. Its neighbours in the same pieces may not be.
    state.escaped |= tensor.geometry.dense_bytes() < state.bytes;
    state.awaits_wait = false;
    state.in_flight.reset();
  }
  check_contents(state, tensor, context);
  capture(state, tensor, tensor.geometry.span(), context.run);
  return {state.snapshot, tensor.geometry, tensor.conjugated, tensor.negated};
}

Tensor StorageTracker::wrote(const LiveTensor& tensor, const Geometry& region, bool capture_values,
                             int64_t run) {
  if (tensor.storage.layout != nullptr && capture_values) return record_dense_value(tensor, true, run);
  Entry& state = entry(tensor.storage);
  if (!capture_values || !patch(state, tensor, region)) {
    const ByteRange span = region.span();
    const bool whole = span.size() == state.bytes && region.dense_bytes() == state.bytes;
    start_snapshot(state, tensor.storage,
                   successor(SnapshotOrigin::kOperator, whole ? 0 : state.snapshot, PieceRange(span)));
    if (capture_values) capture(state, tensor, span, run);
    // Its pieces may hold a part that a collective is still writing.
    state.escaped |= capture_values && !whole && !state.in_flight.expired();
  }
  return {state.snapshot, tensor.geometry, tensor.conjugated, tensor.negated};
}

void StorageTracker::expect_values(const LiveStorage& storage, std::weak_ptr<const void> work,
                                   bool needs_wait) {
  Entry& state = entry(storage);
  state.escaped |= !state.in_flight.expired();  // two at once: only the later one is followed
  state.in_flight = std::move(work);
  state.awaits_wait = needs_wait;
}

// Parameters are spared, since they would be hashed or copied at every read.
void StorageTracker::expect_silent_writes(const LiveStorage& storage) {
  Entry& state = entry(storage);
  state.escaped |= state.facts.owner == 0 || state.facts.holds_buffer;
}

void StorageTracker::Entry::forget_contents() {
  snapshot = 0;
  std::ranges::fill(pieces, PieceState{});
}

void StorageTracker::forget_contents(const LiveStorage& storage) {
  if (knows(storage.identity)) entry(storage).forget_contents();
}

void StorageTracker::forget_all_contents() {
  for (auto& [identity, state] : entries_) state.forget_contents();
}

// A pointer taken only to fill a new tensor, as weight loaders do, is no reason to distrust it for good.
void StorageTracker::pointer_escaped(const LiveStorage& storage) {
  if (!knows(storage.identity)) return;
  Entry& state = entry(storage);
  state.escaped |= std::ranges::any_of(state.pieces, &PieceState::captured);
}

}  // namespace layerdiff
