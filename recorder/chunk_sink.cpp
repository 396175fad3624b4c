#include "recorder/chunk_sink.h"

#include "recorder/directory.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace {

constexpr uint64_t kChunkBytes = uint64_t{1} << 30;
constexpr uint64_t kBlobRecordBytes = 32;
// A frame's header, and a last frame with an End record.
constexpr uint64_t kSpareBytes = 256;

}  // namespace

ChunkSink::ChunkSink(std::filesystem::path process)
    : process_(std::move(process)), events_(File::create(events_path(process_))) {}

uint64_t ChunkSink::size_after(Bytes frames, std::span<const StoredItem> items, Bytes records) const {
  return total_bytes_ + frames.size() + items.size() * kBlobRecordBytes + records.size() + kSpareBytes;
}

void ChunkSink::write(Bytes frames, std::span<const StoredItem> items, Bytes records) {
  records_.clear();
  if (!items.empty()) {
    if (!chunk_ || chunk_bytes_ >= kChunkBytes) {
      chunk_ = File::create(chunk_path(process_, ++chunk_number_));
      chunk_bytes_ = 0;
    }
    chunk_->append(frames);
    for (const StoredItem& item : items) {
      append_record(Blob{item.hash, chunk_number_, chunk_bytes_}, records_);
      chunk_bytes_ += item.bytes;
    }
  }
  records_.insert(records_.end(), records.begin(), records.end());
  record_frame_.clear();
  append_frame(compressor_, records_, DType::kUInt8, record_frame_, ++record_frames_);
  events_.append(record_frame_);
  total_bytes_ += frames.size() + record_frame_.size();
}

}  // namespace layerdiff
