#include "recorder/chunk_sink.h"

#include "recorder/directory.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace {

constexpr uint64_t kChunkBytes = uint64_t{1} << 30;
constexpr size_t kFlushBytes = size_t{256} << 10;

}  // namespace

ChunkSink::ChunkSink(std::filesystem::path process)
    : process_(std::move(process)), events_(File::create(events_path(process_))) {}

void ChunkSink::write_contents(const Hash& hash, Bytes contents, DType dtype) {
  if (!chunk_ || chunk_bytes_ >= kChunkBytes) {
    flush_contents();
    chunk_ = File::create(chunk_path(process_, ++chunk_number_));
    chunk_bytes_ = 0;
  }
  append_record(Blob{hash, chunk_number_, chunk_bytes_}, unflushed_blobs_);
  const size_t before = unflushed_frames_.size();
  append_frame(compressor_, contents, dtype, unflushed_frames_);
  chunk_bytes_ += unflushed_frames_.size() - before;
  total_bytes_ += unflushed_frames_.size() - before;
  if (unflushed_frames_.size() >= kFlushBytes) flush_contents();
}

void ChunkSink::write_records(Bytes records) {
  flush_contents();
  std::vector<std::byte> frames;
  if (!unflushed_blobs_.empty()) append_frame(compressor_, unflushed_blobs_, DType::kUInt8, frames);
  unflushed_blobs_.clear();
  append_frame(compressor_, records, DType::kUInt8, frames);
  events_.append(frames);
  total_bytes_ += frames.size();
}

void ChunkSink::flush_contents() {
  if (chunk_) chunk_->append(unflushed_frames_);
  unflushed_frames_.clear();
}

}  // namespace layerdiff
