#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "recorder/hash.h"

namespace layerdiff {

// Keeps the values that were used last, within a number of bytes. Any thread may use it.
template <typename T>
class RecentCache {
 public:
  explicit RecentCache(uint64_t capacity) : capacity_(capacity) {}

  std::optional<T> find(const Hash& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void add(const Hash& key, T value, uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    bytes += kBookkeepingBytes;
    if (bytes > capacity_ || by_key_.contains(key)) return;
    entries_.push_front({key, std::move(value), bytes});
    by_key_[key] = entries_.begin();
    for (bytes_ += bytes; bytes_ > capacity_; entries_.pop_back()) {
      bytes_ -= entries_.back().bytes;
      by_key_.erase(entries_.back().key);
    }
  }

 private:
  static constexpr uint64_t kBookkeepingBytes = 256;

  struct Entry {
    Hash key;
    T value;
    uint64_t bytes;
  };

  const uint64_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // most recently used first
  std::unordered_map<Hash, typename std::list<Entry>::iterator> by_key_;
  uint64_t bytes_ = 0;
};

}  // namespace layerdiff
