#pragma once

#include <span>
#include <vector>

#include "ops/kinds.h"

namespace chaski::ops {

/// The size of one token's keys, or values, in one layer.
struct KvShape {
  int heads, head_size;
  IndexShape index;  ///< has no size unless attention is block-sparse

  /// For one token, apart from its keys and values.
  int index_bytes(CacheType type) const {
    return index.cached_floats() * size_of(index_type(type));
  }
  bool operator==(const KvShape&) const = default;
};

/// Layers of a group keep the same positions, so one block table serves them all. A block of the
/// pool has room in every store, and each layer of the group that holds it uses one store.
struct CachePlace {
  int group = 0;
  int store = 0;
};

/// Where each layer's keys and values are in the KV cache.
struct CacheLayout {
  struct Layer {
    KvShape shape;
    int window = kNoWindow;

    bool operator==(const Layer&) const = default;
  };

  CacheLayout() = default;
  /// Layers of one window and shape are cut into groups of one size, with the least padding.
  explicit CacheLayout(std::span<const Layer> layers);

  int groups() const { return static_cast<int>(windows.size()); }

  /// The first block that a group must hold once `computed` tokens are cached. It counts from the
  /// last whole block, where a prefix can be matched.
  int first_needed_block(int group, int computed, int block_size) const;
  /// The most blocks that a sequence must hold in a group: its window, and room for a prefill
  /// chunk.
  int max_blocks(int group, int block_size) const;
  /// The blocks that a sequence of so many tokens needs, as a mean over the groups, rounded up.
  int blocks_for(int tokens, int block_size) const;
  /// Likewise, the blocks behind its windows that a sequence leaves cached for later prompts.
  int blocks_behind_windows(int block_size) const;
  /// The longest sequence, up to `limit`, that needs no more than `blocks`.
  int tokens_in(int blocks, int block_size, int limit) const;

  std::vector<int> windows = {kNoWindow};  ///< by group
  std::vector<KvShape> stores;             ///< by store
  std::vector<CachePlace> places;          ///< by layer
};

}  // namespace chaski::ops
