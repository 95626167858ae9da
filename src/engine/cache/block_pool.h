#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "chaski/token.h"

namespace chaski::engine {

/// The blocks of the KV cache, by number: who holds them, and which hold a known prefix.
///
/// A released block keeps its contents until every other block is in use. Numbers are handed out
/// from zero up, so memory that was never needed is never touched.
class BlockPool {
 public:
  /// Names all the tokens up to the end of some block. No name is used twice.
  using Prefix = std::uint64_t;
  static constexpr Prefix kEmptyPrefix = 0;

  struct Cached {
    int block;
    Prefix prefix;
  };

  /// The empty prefix, in a space of names that is apart for each salt and scope.
  static Prefix root(std::string_view salt, std::uint64_t scope);

  explicit BlockPool(int size) : size_(size) {}

  int used() const { return used_; }
  int available() const { return size_ - used_; }
  bool is_held(int block) const { return blocks_[block].holders > 0; }
  bool is_shared(int block) const { return blocks_[block].holders > 1; }

  /// Takes an empty block, or else the cached one that was released longest ago.
  int allocate();
  void hold(int block);
  void release(int block);

  /// The block that holds `tokens` after `before`.
  std::optional<Cached> find(Prefix before, std::span<const TokenId> tokens) const;

  /// Offers a full block for reuse, and returns the prefix that it ends.
  Prefix publish(int block, Prefix before, std::span<const TokenId> tokens);

 private:
  struct Block {
    int holders = 0;
    const std::string* key = nullptr;   ///< in `cached_`, if it is published
    std::list<int>::iterator in_queue;  ///< while it is published and not held
  };

  int size_;
  int used_ = 0;
  Prefix last_prefix_ = kEmptyPrefix;
  std::vector<Block> blocks_;
  std::vector<int> empty_;
  std::list<int> eviction_queue_;
  /// A key spells out the prefix and the tokens, so that equal hashes are not enough for a hit.
  std::unordered_map<std::string, Cached> cached_;
};

}  // namespace chaski::engine
