#pragma once

#include <span>
#include <vector>

#include "chaski/token.h"

// Where a sequence's state is worth a snapshot. A later prompt can start only from a snapshot, so
// they are taken where conversations part.
namespace chaski::engine {

struct SnapshotPlace {
  int position;  ///< a whole number of blocks
  /// Other conversations may start here, so it stays as long as any prompt passes it.
  bool is_shared = false;

  bool operator==(const SnapshotPlace&) const = default;
};

/// What the cache has of a sequence as it starts, in tokens.
struct CachedPrefix {
  int reused;  ///< that it need not compute
  int known;   ///< that it has in common with an earlier sequence
};

/// In rising order, and all after the reused tokens. A message ends with one of `end_tokens`.
std::vector<SnapshotPlace> snapshot_places(std::span<const TokenId> prompt, CachedPrefix cached,
                                           std::span<const TokenId> end_tokens, int block_size);

}  // namespace chaski::engine
