#include "engine/cache/snapshot_places.h"

#include <algorithm>

namespace chaski::engine {
namespace {

// A template may rewrite so many tokens at the end of a prompt, such as those that open reasoning.
constexpr int kRewrittenTokens = 16;

// A snapshot takes as much memory as thousands of tokens of KV cache, so it must save at least so
// many. The first two keep the tokens that a prompt computes again below 64.
constexpr int kMinGainAtTheEnd = 32;
constexpr int kMinGainAtABranch = 48;
constexpr int kMinGainAtAMessage = 256;

struct Candidate {
  SnapshotPlace place;
  int min_gain;
};

/// The end of the system prompt, and the start of the last message, which a user may edit.
void add_message_ends(std::span<const TokenId> prompt, std::span<const TokenId> end_tokens,
                      std::vector<Candidate>& candidates) {
  std::vector<int> ends;
  for (int position = 0; position < std::ssize(prompt); ++position) {
    if (std::ranges::count(end_tokens, prompt[position]) > 0) ends.push_back(position + 1);
  }
  if (!ends.empty()) candidates.push_back({{ends.front(), true}, kMinGainAtAMessage});
  if (ends.size() > 2) candidates.push_back({{ends[ends.size() - 2]}, kMinGainAtAMessage});
}

}  // namespace

std::vector<SnapshotPlace> snapshot_places(std::span<const TokenId> prompt, CachedPrefix cached,
                                           std::span<const TokenId> end_tokens, int block_size) {
  const auto size = static_cast<int>(prompt.size());
  std::vector<Candidate> candidates = {{{std::min(cached.known, size), true}, kMinGainAtABranch},
                                       {{std::max(0, size - kRewrittenTokens)}, kMinGainAtTheEnd}};
  add_message_ends(prompt, end_tokens, candidates);
  std::ranges::stable_sort(candidates, {}, [](const Candidate& own) { return own.place.position; });

  std::vector<SnapshotPlace> places;
  for (auto [place, min_gain] : candidates) {
    place.position -= place.position % block_size;
    const int before = places.empty() ? cached.reused : places.back().position;
    if (place.position - before >= min_gain) places.push_back(place);
  }
  return places;
}

}  // namespace chaski::engine
