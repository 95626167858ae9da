#include "engine/cache/block_pool.h"

#include "base/error.h"
#include "base/random.h"

namespace chaski::engine {
namespace {

std::string key_of(BlockPool::Prefix before, std::span<const TokenId> tokens) {
  std::string key(reinterpret_cast<const char*>(&before), sizeof before);
  return key.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
}

}  // namespace

BlockPool::Prefix BlockPool::root(std::string_view salt, std::uint64_t scope) {
  // Counting never reaches the top bit.
  return random_bits(std::hash<std::string_view>()(salt), scope) | Prefix{1} << 63;
}

int BlockPool::allocate() {
  ensure(available() > 0, "a block is available");
  int block = static_cast<int>(blocks_.size());
  if (!empty_.empty()) {
    block = empty_.back();
    empty_.pop_back();
  } else if (block < size_) {
    blocks_.emplace_back();
  } else {
    block = eviction_queue_.front();
    eviction_queue_.pop_front();
    cached_.erase(cached_.find(*blocks_[block].key));
  }
  blocks_[block] = {.holders = 1};
  ++used_;
  return block;
}

void BlockPool::hold(int block) {
  if (blocks_[block].holders++ > 0) return;
  eviction_queue_.erase(blocks_[block].in_queue);
  ++used_;
}

void BlockPool::release(int block) {
  ensure(is_held(block), "a released block was held");
  if (--blocks_[block].holders > 0) return;
  --used_;
  if (blocks_[block].key == nullptr) {
    empty_.push_back(block);
  } else {
    blocks_[block].in_queue = eviction_queue_.insert(eviction_queue_.end(), block);
  }
}

std::optional<BlockPool::Cached> BlockPool::find(Prefix before,
                                                 std::span<const TokenId> tokens) const {
  const auto found = cached_.find(key_of(before, tokens));
  if (found == cached_.end()) return std::nullopt;
  return found->second;
}

BlockPool::Prefix BlockPool::publish(int block, Prefix before, std::span<const TokenId> tokens) {
  const auto [entry, is_new] = cached_.try_emplace(key_of(before, tokens));
  if (is_new) {
    entry->second = {block, ++last_prefix_};
    blocks_[block].key = &entry->first;
  }
  return entry->second.prefix;
}

}  // namespace chaski::engine
