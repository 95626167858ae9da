#include "server/replicas/replica_chooser.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/random.h"

namespace chaski::server {
namespace {

constexpr int kMaxRemembered = 1 << 18;

}  // namespace

ReplicaChooser::ReplicaChooser(int replicas, const EngineInfo& each)
    : each_(each), sent_(replicas), last_choice_(replicas - 1) {}

int ReplicaChooser::choose(const engine::PreparedRequest& request, std::span<const int> sequences) {
  const int replicas = static_cast<int>(sent_.size());
  if (replicas == 1) return 0;
  const std::vector<std::uint64_t> prefixes = prefixes_of(request);
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  // Equals take turns.
  for (int turn = 1, before = last_choice_; turn <= replicas; ++turn) {
    const int replica = (before + turn) % replicas;
    const Sent& sent = sent_[replica];
    const auto uncached = std::ranges::find_if(prefixes, [&](std::uint64_t prefix) {
      return !sent.newer.contains(prefix) && !sent.older.contains(prefix);
    });
    const std::int64_t work = (prefixes.end() - uncached) * each_.block_size +
                              std::int64_t{kTokensPerSequence} * sequences[replica];
    if (work >= least) continue;
    least = work;
    last_choice_ = replica;
  }

  Sent& sent = sent_[last_choice_];
  if (std::ssize(sent.newer) >= std::min(each_.cache_blocks / 2, kMaxRemembered))
    sent.older = std::exchange(sent.newer, {});
  sent.newer.insert(prefixes.begin(), prefixes.end());
  return last_choice_;
}

void ReplicaChooser::forget() {
  std::ranges::fill(sent_, Sent());
}

std::vector<std::uint64_t> ReplicaChooser::prefixes_of(
    const engine::PreparedRequest& request) const {
  std::vector<std::uint64_t> prefixes;
  if (!each_.prefix_caching) return prefixes;
  std::uint64_t hash = std::hash<std::string>()(request.cache_salt) ^ request.sender.cache_scope;
  for (int count = 0; const TokenId token : request.prompt) {
    hash = random_bits(hash, token);
    if (++count % each_.block_size == 0) prefixes.push_back(hash);
  }
  return prefixes;
}

}  // namespace chaski::server
