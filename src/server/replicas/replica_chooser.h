#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "chaski/engine.h"
#include "engine/prepared_request.h"

namespace chaski::server {

/// Sends a request where it has the least work before it: the tokens of its prompt that are not
/// cached there, and the sequences that are there already. It never asks the engines, which are
/// busy, but remembers what it has sent to each. A wrong guess costs only time.
class ReplicaChooser {
 public:
  /// How many uncached tokens are as bad as one more sequence.
  static constexpr int kTokensPerSequence = 32;

  ReplicaChooser(int replicas, const EngineInfo& each);

  /// `sequences` has each replica's count.
  int choose(const engine::PreparedRequest& request, std::span<const int> sequences);
  void forget();

 private:
  /// Hashes of the latest prefixes. When `newer` is full, `older` is dropped.
  struct Sent {
    std::unordered_set<std::uint64_t> newer, older;
  };

  std::vector<std::uint64_t> prefixes_of(const engine::PreparedRequest& request) const;

  const EngineInfo each_;
  std::vector<Sent> sent_;
  int last_choice_;
};

}  // namespace chaski::server
