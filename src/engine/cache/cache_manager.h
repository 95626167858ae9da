#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "engine/cache/block_pool.h"
#include "engine/cache/prefix_tree.h"
#include "engine/cache/state_pool.h"
#include "ops/cache_layout.h"

namespace chaski::engine {

/// The blocks of one sequence. Only a CacheManager changes it.
struct BlockTable {
  /// The blocks of the sequence that a cache group holds.
  struct Span {
    int first, end;
  };

  std::vector<int> blocks;  ///< as in Step::blocks
  std::vector<Span> spans;  ///< by group

  PrefixTree::Name root = 0;
  PrefixTree::Node* prefix = nullptr;  ///< of the published blocks
  int published = 0;
  int prompt_size = 0;
  int branch = 0;   ///< how many blocks it has in common with an earlier sequence
  StateHold state;  ///< in a model with recurrent layers

  bool empty() const { return spans.empty(); }
};

/// Gives sequences their blocks of the KV cache, and finds the blocks of prefixes that they share.
/// A group of layers with a window holds only the blocks that it can still see. In a model with
/// recurrent layers, a sequence also has a state, and a prefix is of use only up to a snapshot.
///
/// `computed` is always the count of a sequence's tokens that the steps so far cache. It may go
/// back after a rejected draft, which needs no call: the next step writes over the draft's slots.
class CacheManager {
 public:
  /// The start of a sequence that the cache holds.
  struct Match {
    PrefixTree::Name root;
    std::vector<PrefixTree::Node*> nodes;  ///< by block
    int branch =
        0;  ///< how far it would go if windows had kept all their blocks, and it had a snapshot
  };

  /// The pool has `blocks` for each group, and any group may take any of them. `states` is 0 for a
  /// model that has none.
  CacheManager(ops::CacheLayout layout, int blocks, int block_size, int states = 0,
               const SnapshotSpacing& spacing = {});
  CacheManager(const CacheManager&) = delete;
  CacheManager& operator=(const CacheManager&) = delete;

  int groups() const { return layout_.groups(); }
  /// As a mean over the groups, rounded up.
  int used_blocks() const;
  int used_states() const { return states_ ? states_->held() : 0; }
  int snapshots() const { return states_ ? states_->snapshots() : 0; }
  std::size_t known_prefixes() const { return tree_.size(); }

  /// It is valid until any block is allocated.
  Match match(PrefixTree::Name root, std::span<const TokenId> tokens);
  int tokens_of(const Match& match) const;
  /// Whether `start`, and then `extend` to `size` tokens, would find their blocks.
  bool can_start(const Match& match, int size) const;
  BlockTable start(const Match& match, int prompt_size, std::vector<SnapshotPlace> places = {});

  /// Gives up the blocks that windows hide from the next token on.
  void slide(BlockTable& table, int computed);
  bool can_extend(const BlockTable& table, int computed, int size) const;
  /// Gives a sequence of `size` tokens its blocks, in a group with a window only those for its next
  /// chunk. A shared block that it is about to write to is copied.
  void extend(BlockTable& table, int computed, int size,
              std::vector<backend::Step::BlockCopy>& copies);
  /// Takes free blocks for more tokens, up to `size`, and returns how many have blocks in all
  /// groups.
  int extend_into_free(BlockTable& table, int size);

  /// Offers the whole blocks of `tokens`, which are computed, for reuse.
  void publish(BlockTable& table, std::span<const TokenId> tokens);
  /// Gives the step's last chunk its state, once it is published. Its last `drafted` rows are a
  /// draft.
  void advance_state(BlockTable& table, int drafted, backend::Step& step);
  /// Another holder of the same blocks.
  BlockTable fork(const BlockTable& table);
  void release(BlockTable& table);

 private:
  /// What a published block holds.
  struct Content {
    PrefixTree::Node* node = nullptr;
    int group = 0;
    bool outlasts_window = false;  ///< it stays cached when a window slides past it
  };

  int first_needed(int group, int computed) const {
    return layout_.first_needed_block(group, computed, block_size_);
  }
  int end_needed(int group, int computed, int size) const;
  bool must_copy(const BlockTable& table, int group, int computed) const;
  bool may_be_matched(const BlockTable& table, int group, int index) const;
  int allocate();
  void append_block(BlockTable& table, int group);
  void unpublish(int block);
  void give_up(int block, bool keeps_contents);

  ops::CacheLayout layout_;
  int block_size_;
  BlockPool pool_;
  PrefixTree tree_;
  std::optional<StatePool> states_;
  std::vector<Content> contents_;  ///< by block
};

}  // namespace chaski::engine
