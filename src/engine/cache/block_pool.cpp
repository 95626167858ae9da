#include "engine/cache/block_pool.h"

#include "base/error.h"

namespace chaski::engine {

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

void BlockPool::release(int block, bool keeps_contents) {
  ensure(is_held(block), "a released block was held");
  if (--blocks_[block].holders > 0) return;
  --used_;
  if (!keeps_contents) {
    empty_.push_back(block);
  } else {
    blocks_[block].in_queue = eviction_queue_.insert(eviction_queue_.end(), block);
  }
}

}  // namespace chaski::engine
