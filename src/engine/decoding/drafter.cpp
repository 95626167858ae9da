#include "engine/decoding/drafter.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace chaski::engine {
namespace {

constexpr int kShortestMatch = 2, kLongestMatch = 8;
// Of a step of one row, while the weights' bandwidth bounds it.
constexpr double kRowCost = 0.14;
constexpr double kMemory = 0.8;

std::vector<TokenId> continuation_of(std::span<const TokenId> tokens, int most) {
  const int size = static_cast<int>(tokens.size());
  int longest = kShortestMatch - 1, next = 0;
  for (int end = size - 1; end > longest && longest < kLongestMatch; --end) {
    int length = 0;
    while (length < std::min(end, kLongestMatch) &&
           tokens[end - 1 - length] == tokens[size - 1 - length])
      ++length;
    if (length > longest) std::tie(longest, next) = std::pair(length, end);
  }
  if (next == 0) return {};
  // A short match is weak evidence.
  std::vector<TokenId> draft(longest == kLongestMatch ? most : std::min(most, 2 * longest - 3));
  for (std::size_t i = 0; i < draft.size(); ++i) draft[i] = tokens[next + i % (size - next)];
  return draft;
}

class NgramDrafter final : public Drafter {
 public:
  double cost() const override { return 0; }

  std::vector<std::vector<TokenId>> guess(std::span<const DraftRequest> draft_requests) override {
    std::vector<std::vector<TokenId>> drafts(draft_requests.size());
    std::ranges::transform(draft_requests, drafts.begin(), [](const DraftRequest& draft_request) {
      return continuation_of(draft_request.tokens, draft_request.most);
    });
    return drafts;
  }
};

}  // namespace

std::unique_ptr<Drafter> ngram_drafter() {
  return std::make_unique<NgramDrafter>();
}

int DraftRecord::length_for(int most, int sequences, double cost) {
  const double chance = (hits_ + 1) / (tries_ + 2);
  int length = 0;
  while (length < most && std::pow(chance, length + 1) > cost + kRowCost * sequences) ++length;
  if (length > 0) return length;
  // With no drafts it would learn nothing, so it forgets its misses, and then tries one.
  hits_ *= kMemory;
  tries_ *= kMemory;
  if (tries_ > 0.05 || most == 0) return 0;
  return 1;
}

void DraftRecord::count(int drafted, int accepted) {
  hits_ = kMemory * hits_ + accepted;
  tries_ = kMemory * tries_ + std::min(drafted, accepted + 1);
}

}  // namespace chaski::engine
