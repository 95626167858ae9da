#pragma once

#include <list>
#include <vector>

namespace chaski::engine {

/// The blocks of the KV cache, by number, and how many sequences hold each.
///
/// Numbers are handed out from zero up, so memory that was never needed is never touched.
class BlockPool {
 public:
  explicit BlockPool(int size) : size_(size) {}

  int used() const { return used_; }
  int available() const { return size_ - used_; }
  bool is_held(int block) const { return blocks_[block].holders > 0; }
  bool is_shared(int block) const { return blocks_[block].holders > 1; }

  /// Takes an empty block, or else the cached one that was released longest ago.
  int allocate();
  /// The block is held, or was released with its contents kept.
  void hold(int block);
  /// With `keeps_contents`, a block that nothing holds is reused only once no other is left.
  void release(int block, bool keeps_contents);

 private:
  struct Block {
    int holders = 0;
    std::list<int>::iterator in_queue;  ///< while it keeps its contents and is not held
  };

  int size_;
  int used_ = 0;
  std::vector<Block> blocks_;
  std::vector<int> empty_;
  std::list<int> eviction_queue_;
};

}  // namespace chaski::engine
