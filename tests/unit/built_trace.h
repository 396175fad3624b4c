#pragma once

#include <algorithm>

#include "recorder/tensor_store.h"
#include "recorder/writer.h"
#include "tests/unit/scratch.h"

namespace layerdiff {

// Writes storages as the hook would, without LibTorch.
class TraceBuilder {
 public:
  explicit TraceBuilder(const std::filesystem::path& trace) : writer(trace, "id", {}) {}

  SnapshotId add_storage(Bytes contents, DType dtype) {
    writer.add(Snapshot{.bytes = contents.size()});
    ++last_;
    for (uint64_t piece = 0; piece < piece_count(contents.size()); ++piece) {
      const Bytes rest = contents.subspan(piece * kPieceBytes);
      add_piece(static_cast<int64_t>(piece), rest.first(std::min(rest.size(), kPieceBytes)), dtype);
    }
    return last_;
  }

  SnapshotId add_patch(SnapshotId base, uint64_t storage_bytes, const Geometry& region, Bytes values) {
    writer.add(Snapshot{.bytes = storage_bytes, .base = base, .patched = true, .patch = region});
    ++last_;
    add_piece(kPatchPiece, values, region.dtype);
    return last_;
  }

  Tensor add_floats(const std::vector<float>& values) {
    return {add_storage(std::as_bytes(std::span(values)), DType::kFloat32),
            Geometry::contiguous(DType::kFloat32, {std::ssize(values)})};
  }

  TraceWriter writer;

 private:
  void add_piece(int64_t index, Bytes contents, DType dtype) {
    const Hash hash = content_hash(contents);
    writer.store(hash, contents, dtype);
    writer.add(Piece{last_, index, hash});
  }

  SnapshotId last_ = 0;
};

class StoreTest : public TraceTest {
 protected:
  const TensorStore& open() {
    builder.writer.finish();
    process = read_back();
    return store_.emplace(process);
  }

  TraceBuilder builder{trace()};
  ProcessTrace process;

 private:
  std::optional<TensorStore> store_;
};

}  // namespace layerdiff
