#include "recorder/tensor_store.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <ranges>

#include "recorder/blob_store.h"
#include "recorder/memory.h"
#include "recorder/parallel.h"

namespace layerdiff {
namespace {

constexpr uint64_t kMaxTensorBytes = uint64_t{64} << 30;
// A few stored bytes can be expanded to any size.
constexpr uint64_t kMaxExpandedBytes = uint64_t{1} << 30;

[[noreturn]] void not_recorded() { throw DamagedTrace("the values of a tensor were not recorded"); }

ByteRange overlap(ByteRange a, ByteRange b) {
  const uint64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

ByteRange piece_range(uint64_t piece, uint64_t storage_bytes) {
  return {piece * kPieceBytes, std::min(storage_bytes, (piece + 1) * kPieceBytes)};
}

// Equal for geometries that list the same elements in the same order, from their first one on.
void append_traversal(const Geometry& geometry, std::vector<std::byte>& out) {
  const Geometry& listed =
      geometry.is_contiguous() ? Geometry::contiguous(geometry.dtype, {geometry.numel()}) : geometry;
  append_object(listed.dtype, out);
  for (size_t dim = 0; dim < listed.shape.size(); ++dim) {
    if (listed.shape[dim] != 1) append_object(std::array{listed.shape[dim], listed.strides[dim]}, out);
  }
  append_object(int64_t{-1}, out);
}

}  // namespace

TensorStore::TensorStore(const ProcessTrace& trace)
    : trace_(trace), blobs_(std::make_unique<BlobStore>(trace)) {}

TensorStore::~TensorStore() = default;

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
      recipe.patches.push_back(&stored);
    }
  }
  return std::nullopt;
}

std::optional<std::vector<TensorStore::Recipe>> TensorStore::recipes(const Tensor& tensor) const {
  const ByteRange span = tensor.geometry.span();
  if (span.size() > kMaxTensorBytes ||
      tensor.geometry.dense_bytes() > std::max(span.size(), kMaxExpandedBytes)) {
    return std::nullopt;
  }
  std::vector<Recipe> all;
  for (uint64_t piece = span.begin / kPieceBytes; piece < piece_count(span.end); ++piece) {
    auto found = recipe(tensor.snapshot, piece);
    if (!found) return std::nullopt;
    all.push_back(std::move(*found));
  }
  return all;
}

std::vector<Hash> TensorStore::blocks(const Tensor& tensor) const {
  std::vector<Hash> hashes;
  for (const Recipe& piece : recipes(tensor).value_or(std::vector<Recipe>())) {
    hashes.push_back(piece.hash);
    for (const StoredSnapshot* patched : piece.patches) hashes.push_back(patched->pieces.at(kPatchPiece));
  }
  return hashes;
}

bool TensorStore::has(const Tensor& tensor) const {
  const auto is_held = [&](const Hash& hash) { return blobs_->holds(hash); };
  return recipes(tensor).has_value() && (!trace_.is_sketch || std::ranges::all_of(blocks(tensor), is_held));
}

std::optional<Hash> TensorStore::storage_hash(const Tensor& tensor) const {
  const uint64_t bytes = trace_.snapshots[tensor.snapshot].bytes;
  if (tensor.geometry.span().size() != bytes || tensor.conjugated || tensor.negated) return std::nullopt;
  const auto pieces = recipes(tensor);
  if (!pieces) return std::nullopt;
  std::vector<std::byte> hashes;
  for (const Recipe& piece : *pieces) {
    if (!piece.patches.empty()) return std::nullopt;
    append_object(piece.hash, hashes);
  }
  return content_hash(hashes);
}

std::optional<Hash> TensorStore::fingerprint(const Tensor& tensor) const {
  const auto pieces = recipes(tensor);
  if (!pieces) return std::nullopt;
  const uint64_t begin = tensor.geometry.span().begin;
  std::vector<std::byte> facts;
  append_traversal(tensor.geometry, facts);
  append_object(std::array<uint64_t, 3>{begin % kPieceBytes, tensor.conjugated, tensor.negated}, facts);
  for (const Recipe& piece : *pieces) {
    append_object(piece.hash, facts);
    append_object(piece.patches.size(), facts);
    for (const StoredSnapshot* patched : piece.patches) {
      append_object(patched->pieces.at(kPatchPiece), facts);
      append_object(patched->patch.span().begin - begin, facts);
      append_traversal(patched->patch, facts);
    }
  }
  return content_hash(facts);
}

void TensorStore::read(const Tensor& tensor, std::byte* dense) const {
  const ByteRange span = tensor.geometry.span();
  if (span.size() == 0) return;
  if (!has(tensor)) not_recorded();
  if (tensor.geometry.is_contiguous()) return read_range(tensor.snapshot, span, dense);
  const auto strided = allocate_values(span.size());
  read_range(tensor.snapshot, span, strided.get());
  gather(tensor.geometry, strided.get(), dense);
}

void TensorStore::read_range(SnapshotId snapshot, ByteRange range, std::byte* into) const {
  const uint64_t first = range.begin / kPieceBytes;
  parallel_for(piece_count(range.end) - first, [&](size_t index) {
    const ByteRange part = overlap(piece_range(first + index, range.end), range);
    read_piece(snapshot, first + index, part, into + (part.begin - range.begin));
  });
}

void TensorStore::read_piece(SnapshotId snapshot, uint64_t piece, ByteRange range, std::byte* into) const {
  const auto found = recipe(snapshot, piece);
  if (!found || (trace_.is_sketch && !blobs_->holds(found->hash))) not_recorded();
  const ByteRange whole = piece_range(piece, trace_.snapshots[snapshot].bytes);
  if (range.size() == whole.size() && found->patches.empty())
    return blobs_->read(found->hash, {into, range.size()});
  std::memcpy(into, blobs_->read_and_keep(found->hash, whole.size())->data() + (range.begin - whole.begin),
              range.size());
  for (const StoredSnapshot* patched : found->patches | std::views::reverse) {
    if (overlap(patched->patch.span(), range).size() == 0) continue;
    const auto values = blobs_->read_and_keep(patched->pieces.at(kPatchPiece), patched->patch.dense_bytes());
    for_each_run(patched->patch, [&](uint64_t strided, uint64_t dense, uint64_t bytes) {
      const ByteRange part = overlap({strided, strided + bytes}, range);
      if (part.size() == 0) return;
      std::memcpy(into + (part.begin - range.begin), values->data() + dense + (part.begin - strided),
                  part.size());
    });
  }
}

bool TensorStore::known_finite(const Tensor& tensor) const {
  const auto pieces = recipes(tensor);
  if (!pieces || (trace_.is_sketch && !has(tensor))) not_recorded();
  const DType dtype = tensor.geometry.dtype;
  std::atomic<bool> finite = true;
  parallel_for(pieces->size(), [&](size_t index) {
    const Recipe& piece = (*pieces)[index];
    if (!blobs_->known_finite(piece.hash, dtype)) finite = false;
    for (const StoredSnapshot* patched : piece.patches) {
      if (!blobs_->known_finite(patched->pieces.at(kPatchPiece), dtype) || patched->patch.dtype != dtype)
        finite = false;
    }
  });
  return finite;
}

std::string TensorStore::damage() const { return blobs_->damage(); }

std::string TensorStore::find_damage() const {
  try {
    blobs_->verify_all();
  } catch (const DamagedTrace&) {  // NOLINT(bugprone-empty-catch): the blob store remembers it
  }
  return damage();
}

}  // namespace layerdiff
