#include "engine/cache/state_pool.h"

#include <algorithm>
#include <utility>

namespace chaski::engine {
namespace {

using backend::Step;

// A rolling snapshot is the least likely to be used, so it leaves so many slots to the others.
constexpr int kSlotsBeforeRolling = 2;

}  // namespace

int StatePool::snapshots() const {
  return static_cast<int>(
      std::ranges::count_if(contents_, [](const Snapshot& own) { return own.node != nullptr; }));
}

StateHold StatePool::start(std::span<PrefixTree::Node* const> prefix,
                           std::vector<SnapshotPlace> places) {
  const int position = static_cast<int>(prefix.size()) * block_size_;
  StateHold hold{.absorbed = position, .places = std::move(places), .last_snapshot = position};
  for (const PrefixTree::Node* node : prefix) {
    if (node->snapshot >= 0 && contents_[node->snapshot].kind == Kind::Shared)
      refresh(node->snapshot);
  }
  if (!prefix.empty()) {
    hold.source = prefix.back()->snapshot;
    pool_.hold(hold.source);
    Kind& kind = contents_[hold.source].kind;
    if (kind == Kind::Rolling) kind = Kind::Fixed;
  }
  // If the snapshot had the only free slot, the sequence goes on in it.
  if (!has_free_slot()) forget(hold.source);
  hold.slot = has_free_slot() ? allocate() : hold.source;
  return hold;
}

void StatePool::move(StateHold& hold) {
  hold.slot = allocate();
}

void StatePool::advance(StateHold& hold, Published published, int drafted, Step& step) {
  Step::Chunk& chunk = step.chunks.back();
  const int absorbed = chunk.position + chunk.rows - drafted;
  const int reach = std::min(absorbed / block_size_, published.blocks) * block_size_;
  std::vector<Step::Snapshot> taken;
  for (; !hold.places.empty() && hold.places[0].position <= reach;
       hold.places.erase(hold.places.begin())) {
    const auto [position, is_shared] = hold.places[0];
    take_snapshot(published, position, is_shared ? Kind::Shared : Kind::Fixed, taken);
    hold.last_snapshot = position;
  }
  if (reach >= std::max(hold.absorbed, hold.last_snapshot + rolling_tokens_))
    roll_snapshot(hold, published, reach, taken);

  chunk.state = {.slot = hold.slot,
                 .source = hold.source,
                 .replayed = chunk.position - hold.absorbed,
                 .drafted = drafted,
                 .first_snapshot = static_cast<int>(step.snapshots.size()),
                 .snapshots = static_cast<int>(taken.size())};
  for (const Step::Snapshot& snapshot : taken) {
    step.snapshots.push_back(snapshot);
    give_up(snapshot.slot);
  }
  if (hold.source != hold.slot && hold.source != Step::kNoState) give_up(hold.source);
  hold.source = hold.slot;
  hold.absorbed = absorbed;
}

void StatePool::release(const StateHold& hold) {
  if (hold.source != hold.slot && hold.source != Step::kNoState) give_up(hold.source);
  give_up(hold.slot);
}

/// The slot stays held until the chunk has all its snapshots, so that they are in different slots.
int StatePool::take_snapshot(Published published, int position, Kind kind,
                             std::vector<Step::Snapshot>& taken) {
  PrefixTree::Node* node = published.last;
  for (int blocks = published.blocks; blocks > position / block_size_; --blocks)
    node = node->parent;
  if (node->snapshot >= 0) {
    contents_[node->snapshot].kind = std::max({contents_[node->snapshot].kind, kind, Kind::Fixed});
    refresh(node->snapshot);
    return Step::kNoState;
  }
  if (!has_free_slot()) return Step::kNoState;
  node->snapshot = allocate();
  contents_[node->snapshot] = {node, kind};
  PrefixTree::use(node);
  taken.push_back({position, node->snapshot});
  return node->snapshot;
}

void StatePool::roll_snapshot(StateHold& hold, Published published, int position,
                              std::vector<Step::Snapshot>& taken) {
  if (const int slot = std::exchange(hold.rolling_slot, Step::kNoState); slot != Step::kNoState) {
    const Snapshot& last = contents_[slot];
    if (last.node != nullptr && last.node->name == hold.rolling_prefix &&
        last.kind == Kind::Rolling) {
      pool_.hold(slot);
      forget(slot);
      give_up(slot);
    }
  }
  hold.last_snapshot = position;
  if (pool_.available() <= kSlotsBeforeRolling) return;
  hold.rolling_slot = take_snapshot(published, position, Kind::Rolling, taken);
  if (hold.rolling_slot != Step::kNoState)
    hold.rolling_prefix = contents_[hold.rolling_slot].node->name;
}

void StatePool::refresh(int slot) {
  pool_.hold(slot);
  give_up(slot);
}

int StatePool::allocate() {
  const int slot = pool_.allocate();
  if (slot == std::ssize(contents_)) contents_.emplace_back();
  forget(slot);
  return slot;
}

void StatePool::forget(int slot) {
  PrefixTree::Node* node = std::exchange(contents_[slot], {}).node;
  if (node == nullptr) return;
  node->snapshot = -1;
  tree_.drop(node);
}

}  // namespace chaski::engine
