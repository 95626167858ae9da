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

/// In tokens. A snapshot takes as much memory as thousands of tokens of KV cache, so each kind must
/// save at least so many. With blocks of 16, these keep what a prompt computes again below 64.
struct SnapshotSpacing {
  /// What a template may rewrite at the end of a prompt, such as the tokens that open reasoning.
  int rewritten = 16;
  int at_the_end = 32;
  int at_a_branch = 48;
  int at_a_message = 256;
  /// One snapshot follows a sequence as it grows, for a preemption or a prompt that repeats the
  /// reply.
  int rolling = 64;
};

/// What the cache has of a sequence as it starts, in tokens.
struct CachedPrefix {
  int reused;  ///< that it need not compute
  int known;   ///< that it has in common with an earlier sequence
};

/// In rising order, and all after the reused tokens. A message ends with one of `end_tokens`.
std::vector<SnapshotPlace> snapshot_places(std::span<const TokenId> prompt, CachedPrefix cached,
                                           std::span<const TokenId> end_tokens, int block_size,
                                           const SnapshotSpacing& spacing = {});

}  // namespace chaski::engine
