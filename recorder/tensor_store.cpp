#include "recorder/tensor_store.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/frame.h"

namespace layerdiff {
namespace {

constexpr uint64_t kCacheBytes = uint64_t{128} << 20;

ByteRange overlap(ByteRange a, ByteRange b) {
  const uint64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

ByteRange piece_range(uint64_t piece, uint64_t storage_bytes) {
  return {piece * kPieceBytes, std::min(storage_bytes, (piece + 1) * kPieceBytes)};
}

}  // namespace

std::optional<TensorStore::Recipe> TensorStore::recipe(SnapshotId snapshot, uint64_t piece) const {
  Recipe recipe;
  for (; snapshot != 0; snapshot = trace_.snapshots[snapshot].base) {
    const StoredSnapshot& stored = trace_.snapshots[snapshot];
    if (const auto own = stored.pieces.find(static_cast<int64_t>(piece)); own != stored.pieces.end()) {
      recipe.hash = own->second;
      return recipe;
    }
    if (piece >= stored.replaced_begin && piece < stored.replaced_end) break;
    if (stored.patched && overlap(stored.patch.span(), piece_range(piece, stored.bytes)).size() > 0) {
      if (!stored.pieces.contains(kPatchPiece)) break;
      recipe.patches.push_back(snapshot);
    }
  }
  return std::nullopt;
}

bool TensorStore::has(const Tensor& tensor) const {
  const ByteRange span = tensor.geometry.span();
  for (uint64_t piece = span.begin / kPieceBytes; piece < piece_count(span.end); ++piece) {
    if (!recipe(tensor.snapshot, piece)) return false;
  }
  return true;
}

std::optional<Hash> TensorStore::storage_hash(const Tensor& tensor) const {
  const uint64_t bytes = trace_.snapshots[tensor.snapshot].bytes;
  if (tensor.geometry.span().size() != bytes || tensor.conjugated || tensor.negated) return std::nullopt;
  std::vector<Hash> hashes;
  for (uint64_t piece = 0; piece < piece_count(bytes); ++piece) {
    const auto found = recipe(tensor.snapshot, piece);
    if (!found || !found->patches.empty()) return std::nullopt;
    hashes.push_back(found->hash);
  }
  return content_hash(std::as_bytes(std::span(hashes)));
}

void TensorStore::read(const Tensor& tensor, std::byte* dense) {
  const ByteRange span = tensor.geometry.span();
  if (span.size() == 0) return;
  if (tensor.geometry.is_contiguous()) return read_range(tensor.snapshot, span, dense);
  const auto strided = std::make_unique_for_overwrite<std::byte[]>(span.size());
  read_range(tensor.snapshot, span, strided.get());
  gather(tensor.geometry, strided.get(), dense);
}

void TensorStore::read_range(SnapshotId snapshot, ByteRange range, std::byte* into) {
  for (uint64_t piece = range.begin / kPieceBytes; piece < piece_count(range.end); ++piece) {
    const auto found = recipe(snapshot, piece);
    if (!found) throw DamagedTrace("the values of a tensor were not recorded");
    const ByteRange whole = piece_range(piece, trace_.snapshots[snapshot].bytes);
    const ByteRange wanted = overlap(whole, range);
    std::byte* const target = into + (wanted.begin - range.begin);
    std::memcpy(target, load(found->hash, whole.size())->data() + (wanted.begin - whole.begin),
                wanted.size());
    for (const SnapshotId patch : found->patches | std::views::reverse) {
      apply_patch(trace_.snapshots[patch], wanted, target);
    }
  }
}

void TensorStore::apply_patch(const StoredSnapshot& snapshot, ByteRange range, std::byte* into) {
  const Contents values = load(snapshot.pieces.at(kPatchPiece), snapshot.patch.dense_bytes());
  for_each_run(snapshot.patch, [&](uint64_t strided, uint64_t dense, uint64_t bytes) {
    const ByteRange part = overlap({strided, strided + bytes}, range);
    if (part.size() == 0) return;
    std::memcpy(into + (part.begin - range.begin), values->data() + dense + (part.begin - strided),
                part.size());
  });
}

TensorStore::Contents TensorStore::load(const Hash& hash, uint64_t expected_bytes) {
  if (const auto cached = recent_by_hash_.find(hash);
      cached != recent_by_hash_.end() && cached->second->second->size() == expected_bytes) {
    recent_.splice(recent_.begin(), recent_, cached->second);
    return cached->second->second;
  }
  const auto blob = trace_.blobs.find(hash);
  if (blob == trace_.blobs.end()) throw DamagedTrace("the values of a tensor never reached the disk");
  const auto path = chunk_path(trace_.directory, blob->second.chunk);
  Contents contents;
  try {
    auto chunk = chunks_.find(blob->second.chunk);
    if (chunk == chunks_.end()) chunk = chunks_.emplace(blob->second.chunk, File::open(path)).first;
    auto frame = read_frame(chunk->second, blob->second.offset);
    if (!frame) throw DamagedTrace("it is cut short");
    if (frame->contents.size() != expected_bytes || content_hash(frame->contents) != hash) {
      throw DamagedTrace("a block is not the one that was recorded");
    }
    contents = std::make_shared<const std::vector<std::byte>>(std::move(frame->contents));
  } catch (const Error& error) {
    throw DamagedTrace(path.string() + " is damaged: " + error.what());
  }

  recent_.emplace_front(hash, contents);
  recent_by_hash_[hash] = recent_.begin();
  for (recent_bytes_ += expected_bytes; recent_bytes_ > kCacheBytes; recent_.pop_back()) {
    recent_bytes_ -= recent_.back().second->size();
    recent_by_hash_.erase(recent_.back().first);
  }
  return contents;
}

}  // namespace layerdiff
