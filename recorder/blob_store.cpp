#include "recorder/blob_store.h"

#include <algorithm>

#include "recorder/directory.h"
#include "recorder/parallel.h"

namespace layerdiff {
namespace {

constexpr uint64_t kCacheBytes = uint64_t{16} << 20;

}  // namespace

BlobStore::BlobStore(const ProcessTrace& trace) : trace_(trace), recent_(kCacheBytes) {}

void BlobStore::read(const Hash& hash, std::span<std::byte> into) {
  visit_frame(hash, [&](const StoredFrame& frame) {
    if (frame.contents_bytes == into.size()) decompress(frame.codec, frame.payload, into);
    if (frame.contents_bytes != into.size() || content_hash(into) != hash) {
      throw DamagedTrace("a block is not the one that was recorded");
    }
  });
}

BlobStore::Contents BlobStore::read_and_keep(const Hash& hash, uint64_t size) {
  if (const auto kept = recent_.find(hash); kept && (*kept)->size() == size) return *kept;
  const auto contents = std::make_shared<std::vector<std::byte>>(size);
  read(hash, *contents);
  recent_.add(hash, contents, size);
  return contents;
}

bool BlobStore::known_finite(const Hash& hash, DType dtype) {
  const Verified frame = verified(hash);
  return layerdiff::known_finite(frame.codec, frame.opening, dtype);
}

void BlobStore::verify_all() {
  std::vector<const Blob*> blobs;
  blobs.reserve(trace_.blobs.size());
  for (const auto& [hash, blob] : trace_.blobs) blobs.push_back(&blob);
  std::ranges::sort(blobs, {}, [](const Blob* blob) { return std::pair(blob->chunk, blob->offset); });
  parallel_for(blobs.size(), [&](size_t index) { verified(blobs[index]->hash); });
}

std::string BlobStore::damage() const {
  const std::scoped_lock lock(mutex_);
  return damage_;
}

BlobStore::Verified BlobStore::visit_frame(const Hash& hash,
                                           const std::function<void(const StoredFrame&)>& visit) {
  if (const auto held = trace_.contents.find(hash); held != trace_.contents.end()) {
    visit({Codec::kRaw, static_cast<uint32_t>(held->second.size()), held->second});
    return {};
  }
  const auto blob = trace_.blobs.find(hash);
  if (blob == trace_.blobs.end()) fail("the values of a tensor never reached the disk");
  Verified seen;
  try {
    const auto frame = read_stored_frame(chunk(blob->second.chunk), blob->second.offset);
    if (!frame) throw DamagedTrace("it is cut short");
    visit(*frame);
    seen.codec = frame->codec;
    std::copy_n(frame->payload.begin(), std::min(frame->payload.size(), seen.opening.size()),
                seen.opening.begin());
  } catch (const Error& error) {
    fail(chunk_path(trace_.directory, blob->second.chunk).string() + " is damaged: " + error.what());
  }
  const std::scoped_lock lock(mutex_);
  return verified_[hash] = seen;
}

BlobStore::Verified BlobStore::verified(const Hash& hash) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = verified_.find(hash); known != verified_.end()) return known->second;
  }
  return visit_frame(hash, [](const StoredFrame&) {});
}

const File& BlobStore::chunk(uint32_t number) {
  const std::scoped_lock lock(mutex_);
  if (const auto open = chunks_.find(number); open != chunks_.end()) return open->second;
  return chunks_.emplace(number, open_chunk(chunk_path(trace_.directory, number))).first->second;
}

void BlobStore::fail(const std::string& message) {
  const std::scoped_lock lock(mutex_);
  if (damage_.empty()) damage_ = message;
  throw DamagedTrace(message);
}

}  // namespace layerdiff
