#include "engine/decoding/head_drafter.h"

#include <utility>

#include "engine/decoding/sequence.h"

namespace chaski::engine {
namespace {

using backend::Step;

class HeadDrafter final : public Drafter {
 public:
  HeadDrafter(RunStep run, int cache_groups, double cost)
      : run_(std::move(run)), cache_groups_(cache_groups), cost_(cost) {}

  double cost() const override { return cost_; }
  bool uses_cache() const override { return true; }

  std::vector<std::vector<TokenId>> guess(std::span<const DraftRequest> draft_requests) override {
    std::vector<std::vector<TokenId>> drafts(draft_requests.size());
    for (int length = 0;; ++length) {
      Step step{.cache_groups = cache_groups_, .is_draft = true};
      std::vector<std::vector<TokenId>*> growing;
      for (std::size_t index = 0; index < drafts.size(); ++index) {
        if (std::ssize(drafts[index]) < length || length >= draft_requests[index].most) continue;
        add_row(draft_requests[index], drafts[index], step);
        growing.push_back(&drafts[index]);
      }
      if (growing.empty()) return drafts;
      for (std::size_t row = 0; const backend::OutputResult& result : run_(step)) {
        if (!result.failed) growing[row]->push_back(result.score.token);
        ++row;
      }
    }
  }

 private:
  static void add_row(const DraftRequest& request, const std::vector<TokenId>& draft, Step& step) {
    const auto position = static_cast<int>(request.tokens.size() + draft.size()) - 1;
    const auto& [blocks, state, random_key] = request.cached;
    step.chunks.push_back({.first_row = step.rows(),
                           .rows = 1,
                           .position = position,
                           .first_block = static_cast<int>(step.blocks.size()),
                           .state = {state, state}});
    step.blocks.insert(step.blocks.end(), blocks.begin(), blocks.end());
    // With the draw that the model will get, it more often picks the same token.
    step.outputs.push_back(sampled_output(request.sampling, step.rows(), random_key, position + 1));
    step.tokens.push_back(draft.empty() ? request.tokens.back() : draft.back());
  }

  RunStep run_;
  int cache_groups_;
  double cost_;
};

}  // namespace

std::unique_ptr<Drafter> head_drafter(RunStep run, int cache_groups, double cost) {
  return std::make_unique<HeadDrafter>(std::move(run), cache_groups, cost);
}

}  // namespace chaski::engine
