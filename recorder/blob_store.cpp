#include "recorder/blob_store.h"

#include <algorithm>

#include "recorder/directory.h"
#include "recorder/parallel.h"

namespace layerdiff {
namespace {

constexpr uint64_t kCacheBytes = uint64_t{16} << 20;

}  // namespace

BlobStore::BlobStore(const ProcessTrace& trace)
    : trace_(trace), recent_(kCacheBytes), verified_(trace.blobs.size()) {}

void BlobStore::stand_in(const Hash& hash, Bytes contents) {
  if (!stand_ins_) stand_ins_ = File::temporary();
  const uint64_t begin = stand_ins_->size();
  stand_ins_->append(contents);
  stand_in_ranges_[hash] = {begin, begin + contents.size()};
}

bool BlobStore::is_borrowed(const Hash& hash) const {
  return lender_ != nullptr && !trace_.contents.contains(hash) && lender_->holds(hash);
}

bool BlobStore::holds(const Hash& hash) const {
  return trace_.blob(hash) != nullptr || trace_.contents.contains(hash) || stand_in_ranges_.contains(hash) ||
         is_borrowed(hash);
}

void BlobStore::read(const Hash& hash, std::span<std::byte> into) {
  if (is_borrowed(hash)) return lender_->read(hash, into);
  if (const auto range = stand_in_ranges_.find(hash); stand_ins_ && range != stand_in_ranges_.end()) {
    if (range->second.size() == into.size() && stand_ins_->read_at(range->second.begin, into)) return;
    fail("two blocks of unequal size have one hash");
  }
  visit_frame(hash, [&](const StoredFrame& frame) {
    if (frame.contents_bytes == into.size()) decompress(frame.codec, frame.payload, into);
    if (frame.contents_bytes != into.size() || content_hash(into) != hash) {
      throw DamagedTrace("a block is not the one that was recorded");
    }
  });
}

BlobStore::Contents BlobStore::read_and_keep(const Hash& hash, uint64_t size) {
  if (is_borrowed(hash)) return lender_->read_and_keep(hash, size);
  if (const auto kept = recent_.find(hash); kept && (*kept)->size() == size) return *kept;
  const auto contents = std::make_shared<std::vector<std::byte>>(size);
  read(hash, *contents);
  recent_.add(hash, contents, size);
  return contents;
}

bool BlobStore::known_finite(const Hash& hash, DType dtype) {
  if (is_borrowed(hash)) return lender_->known_finite(hash, dtype);
  if (stand_in_ranges_.contains(hash)) return false;
  const Verified frame = verified(hash);
  return layerdiff::known_finite(frame.codec, frame.opening, dtype);
}

void BlobStore::verify_all() {
  std::vector<const Blob*> blobs;
  blobs.reserve(trace_.blobs.size());
  for (const Blob& blob : trace_.blobs) blobs.push_back(&blob);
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
  const Blob* blob = trace_.blob(hash);
  if (blob == nullptr) fail("the values of a tensor never reached the disk");
  Verified seen{.is_known = true};
  try {
    const auto frame = read_stored_frame(chunk(blob->chunk), blob->offset);
    if (!frame) throw DamagedTrace("it is cut short");
    visit(*frame);
    seen.codec = frame->codec;
    std::copy_n(frame->payload.begin(), std::min(frame->payload.size(), seen.opening.size()),
                seen.opening.begin());
  } catch (const Error& error) {
    fail(chunk_path(trace_.directory, blob->chunk).string() + " is damaged: " + error.what());
  }
  const std::scoped_lock lock(mutex_);
  return verified_[blob - trace_.blobs.data()] = seen;
}

BlobStore::Verified BlobStore::verified(const Hash& hash) {
  if (const Blob* blob = trace_.blob(hash)) {
    const std::scoped_lock lock(mutex_);
    if (const Verified& known = verified_[blob - trace_.blobs.data()]; known.is_known) return known;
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
