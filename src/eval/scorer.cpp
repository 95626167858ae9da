#include "eval/scorer.h"

#include <algorithm>

#include "base/error.h"

namespace chaski::eval {
namespace {

constexpr std::size_t kMaxKeptTokens = 1 << 22;

}  // namespace

std::vector<std::vector<float>> Scorer::score(std::span<const std::vector<TokenId>> texts,
                                              const std::function<void(int)>& on_step) try {
  if (logprobs_.size() > kMaxKeptTokens) forget();
  std::vector<std::vector<int>> paths;
  std::vector<Request> requests;
  std::vector<std::span<const int>> unscored;
  for (const std::vector<TokenId>& text : texts) {
    const auto first_new = static_cast<int>(logprobs_.size());
    const std::span<const int> path = paths.emplace_back(path_of(text));
    const auto known = static_cast<int>(std::ranges::lower_bound(path, first_new) - path.begin());
    const int from = std::max(known, 1);
    if (from >= std::ssize(text)) continue;
    requests.push_back(
        {text, {.max_tokens = 0, .prompt_logprobs = 0, .prompt_logprobs_from = from}});
    unscored.push_back(path.subspan(from));
  }

  for (auto nodes = unscored.begin(); const auto& replies : engine_.generate(requests, on_step)) {
    if (!replies[0].error.empty()) fail("{}", replies[0].error);
    for (auto score = replies[0].prompt_scores.begin(); const int node : *nodes++)
      logprobs_[node] = score++->logprob;
  }

  std::vector<std::vector<float>> scores;
  for (const std::vector<int>& path : paths) {
    std::vector<float>& own = scores.emplace_back();
    for (std::size_t i = 1; i < path.size(); ++i) own.push_back(logprobs_[path[i]]);
  }
  return scores;
} catch (...) {
  forget();  // Some nodes have no score.
  throw;
}

std::vector<int> Scorer::path_of(std::span<const TokenId> text) {
  std::vector<int> path;
  for (std::uint64_t parent = 0; const TokenId token : text) {
    const auto [child, is_new] =
        children_.try_emplace(parent << 32 | static_cast<std::uint32_t>(token), logprobs_.size());
    if (is_new) logprobs_.push_back(0);
    parent = path.emplace_back(child->second);
  }
  return path;
}

void Scorer::forget() {
  children_.clear();
  logprobs_.resize(1);
}

}  // namespace chaski::eval
