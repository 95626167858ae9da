#include "server/response_store.h"

#include <iterator>

namespace chaski::server {

void ResponseStore::keep(const Key& key, Stored stored) {
  constexpr std::uint64_t kRecordBytes = 512;
  const std::uint64_t limit = budget_.capacity() / 8;
  const std::uint64_t bytes = kRecordBytes + stored.input.capacity() + stored.response.capacity();
  if (bytes > limit) return;
  const auto entry = std::make_shared<Entry>(key, std::move(stored), budget_);
  const std::lock_guard lock(mutex_);
  while (bytes_ + bytes > limit || !entry->memory.try_cover(bytes)) {
    if (entries_.empty()) return;
    drop(std::prev(entries_.end()));
  }
  by_key_[key] = entries_.insert(entries_.begin(), entry);
  bytes_ += bytes;
}

std::shared_ptr<const ResponseStore::Stored> ResponseStore::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return {entries_.front(), &entries_.front()->stored};
}

void ResponseStore::erase(const Key& key) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) drop(found->second);
}

void ResponseStore::drop(Entries::iterator entry) {
  bytes_ -= (*entry)->memory.bytes();
  by_key_.erase((*entry)->key);
  entries_.erase(entry);
}

}  // namespace chaski::server
