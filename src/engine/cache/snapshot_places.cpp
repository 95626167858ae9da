#include "engine/cache/snapshot_places.h"

#include <algorithm>

namespace chaski::engine {
namespace {

struct Candidate {
  SnapshotPlace place;
  int min_gain;
};

/// The end of the system prompt, and the start of the last message, which a user may edit.
void add_message_ends(std::span<const TokenId> prompt, std::span<const TokenId> end_tokens,
                      int min_gain, std::vector<Candidate>& candidates) {
  std::vector<int> ends;
  for (int position = 0; position < std::ssize(prompt); ++position) {
    if (std::ranges::count(end_tokens, prompt[position]) > 0) ends.push_back(position + 1);
  }
  if (!ends.empty()) candidates.push_back({{ends.front(), true}, min_gain});
  if (ends.size() > 2) candidates.push_back({{ends[ends.size() - 2]}, min_gain});
}

}  // namespace

std::vector<SnapshotPlace> snapshot_places(std::span<const TokenId> prompt, CachedPrefix cached,
                                           std::span<const TokenId> end_tokens, int block_size,
                                           const SnapshotSpacing& spacing) {
  const auto size = static_cast<int>(prompt.size());
  std::vector<Candidate> candidates = {
      {{std::min(cached.known, size), true}, spacing.at_a_branch},
      {{std::max(0, size - spacing.rewritten)}, spacing.at_the_end}};
  add_message_ends(prompt, end_tokens, spacing.at_a_message, candidates);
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
