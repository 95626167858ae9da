#pragma once

#include <vector>

#include "backend/step.h"
#include "engine/cache/block_pool.h"
#include "engine/cache/prefix_tree.h"
#include "engine/cache/snapshot_places.h"

namespace chaski::engine {

/// The state of one sequence. Only a StatePool changes it.
struct StateHold {
  int slot = backend::Step::kNoState;
  /// What its next chunk starts from: a snapshot, another beam's state, or else `slot` itself.
  int source = backend::Step::kNoState;
  int absorbed = 0;  ///< how many tokens that state has taken in

  std::vector<SnapshotPlace> places;  ///< that it has yet to reach
  int last_snapshot = 0;              ///< its position
  // The one snapshot that follows the sequence as it grows.
  int rolling_slot = backend::Step::kNoState;
  PrefixTree::Name rolling_prefix = 0;
};

/// The slots for the states of a model with recurrent layers. A running sequence holds one. The
/// others keep snapshots, each of one prefix, until a sequence or a newer snapshot needs them.
class StatePool {
 public:
  /// `tree` must outlive this.
  StatePool(int slots, int block_size, int rolling_tokens, PrefixTree& tree)
      : block_size_(block_size), rolling_tokens_(rolling_tokens), pool_(slots), tree_(tree) {}

  int held() const { return pool_.used(); }
  int snapshots() const;
  bool has_free_slot() const { return pool_.available() > 0; }

  /// Needs a free slot. The last of `prefix`, if there is any, has a snapshot.
  StateHold start(std::span<PrefixTree::Node* const> prefix, std::vector<SnapshotPlace> places);
  /// Whether it would write to a state that other beams still need.
  bool must_move(const StateHold& hold) const { return pool_.is_shared(hold.slot); }
  /// Gives such a sequence a free slot of its own.
  void move(StateHold& hold);

  /// The published blocks of a sequence.
  struct Published {
    PrefixTree::Node* last;
    int blocks;
  };

  /// Gives the step's last chunk its state and its snapshots. Its last `drafted` rows are a draft.
  void advance(StateHold& hold, Published published, int drafted, backend::Step& step);

  /// For a copy of the hold. The sequence has run since it last got a slot.
  void share(const StateHold& hold) { pool_.hold(hold.slot); }
  void release(const StateHold& hold);

 private:
  enum class Kind {
    Rolling,  ///< its sequence replaces it with a later one
    Fixed,
    Shared  ///< see SnapshotPlace
  };

  /// What a slot keeps.
  struct Snapshot {
    PrefixTree::Node* node = nullptr;
    Kind kind = Kind::Fixed;
  };

  /// Returns the slot, or kNoState if the prefix has a snapshot already or no slot is free.
  int take_snapshot(Published published, int position, Kind kind,
                    std::vector<backend::Step::Snapshot>& taken);
  void roll_snapshot(StateHold& hold, Published published, int position,
                     std::vector<backend::Step::Snapshot>& taken);
  /// Makes it the last to be evicted.
  void refresh(int slot);
  int allocate();
  void forget(int slot);
  void give_up(int slot) { pool_.release(slot, contents_[slot].node != nullptr); }

  int block_size_;
  int rolling_tokens_;
  BlockPool pool_;
  PrefixTree& tree_;
  std::vector<Snapshot> contents_;  ///< by slot
};

}  // namespace chaski::engine
