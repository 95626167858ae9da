#include "engine/scheduler.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include <gtest/gtest.h>

#include "base/random.h"
#include "base/units.h"

namespace chaski::engine {
namespace {

using backend::Step;

// So few that prompts often start alike.
constexpr int kVocabulary = 3;

TokenId token_after(std::span<const TokenId> tokens) {
  std::uint64_t hash = 0;
  for (const TokenId token : tokens) hash = random_bits(hash, token);
  return static_cast<TokenId>(hash % kVocabulary);
}

/// A model whose cache holds the tokens themselves, so any block that is wrong changes its answer.
class HashingModel {
 public:
  explicit HashingModel(const SchedulerLimits& limits)
      : block_size_(limits.block_size), cache_(limits.blocks * limits.block_size, -1) {}

  backend::StepResult run(const Step& step) {
    for (const Step::Chunk& chunk : step.chunks) {
      for (int row = 0; row < chunk.rows; ++row) {
        const TokenId token = step.tokens[chunk.first_row + row];
        slot(step, chunk, chunk.position + row) =
            token >= 0 ? token : last_.at(Step::carried(token)).score.token;
      }
    }
    last_.clear();
    for (const Step::Output& output : step.outputs) {
      const Step::Chunk& chunk = *std::prev(
          std::ranges::upper_bound(step.chunks, output.row, {}, &Step::Chunk::first_row));
      std::vector<TokenId> seen;
      for (int i = 0; i <= chunk.position + output.row - chunk.first_row; ++i) {
        seen.push_back(slot(step, chunk, i));
      }
      last_.push_back({{.token = token_after(seen)}});
    }
    return last_;
  }

 private:
  TokenId& slot(const Step& step, const Step::Chunk& chunk, int position) {
    const int block = step.blocks.at(chunk.first_block + position / block_size_);
    return cache_.at(block * block_size_ + position % block_size_);
  }

  int block_size_;
  std::vector<TokenId> cache_;
  backend::StepResult last_;
};

/// Random limits, with random requests that keep coming and are sometimes cancelled.
class Simulation {
 public:
  explicit Simulation(int seed)
      : random_(seed),
        limits_{between(1, 24), between(1, 6), between(1, 5), between(6, 20), between(0, 3) > 0},
        context_(std::min(30, limits_.blocks * limits_.block_size)),
        depth_(between(1, 2)),
        scheduler_(limits_, {.max_size = context_}),
        model_(limits_) {}

  EngineStats run() {
    for (now_ = 0; now_ < 400 || scheduler_.busy(); ++now_) {
      if (now_ < 400 && replies_.size() < 8) submit();
      if (between(0, 30) == 0 && !requests_.empty()) cancel();
      step();
      // Newcomers never stop coming, so one that they could overtake would wait for ever.
      const RequestId oldest = replies_.empty() ? requests_.size() : replies_.begin()->first.first;
      if (std::exchange(oldest_, oldest) != oldest) oldest_since_ = now_;
      if (now_ - oldest_since_ > 3 * (2 * context_ + 2)) {
        ADD_FAILURE() << "request " << oldest << " starves";
        break;
      }
    }
    EXPECT_TRUE(replies_.empty());
    EXPECT_EQ(scheduler_.stats().used_blocks, 0);
    return scheduler_.stats();
  }

 private:
  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  void submit() {
    Request request{std::vector<TokenId>(between(1, context_ - 1)),
                    {.n = between(0, 4) == 0 ? 3 : 1, .max_tokens = between(0, 20), .seed = 0}};
    for (TokenId& token : request.prompt) token = between(0, 9) == 0 ? between(1, 2) : 0;
    if (between(0, 4) == 0) request.sampling.prompt_logprobs = 0;
    if (between(0, 4) == 0) request.sampling.presence_penalty = 1;
    if (between(0, 4) == 0) request.sampling.stop_token_ids = {2};
    for (int choice = 0; choice < request.sampling.n; ++choice)
      replies_[{requests_.size(), choice}];
    scheduler_.add(requests_.size(), request);
    requests_.push_back(request);
  }

  void cancel() {
    const RequestId id = requests_.size() - between(1, std::min<int>(6, requests_.size()));
    cancelled_.insert(id);
    scheduler_.cancel(id);
  }

  void step() {
    while (scheduler_.steps_in_flight() < depth_) {
      const Step* step = scheduler_.schedule();
      if (step == nullptr) break;
      EXPECT_LE(step->rows(), limits_.step_rows);
      EXPECT_LE(scheduler_.stats().running, limits_.running);
      results_.push_back(model_.run(*step));
    }
    if (!results_.empty()) {
      scheduler_.commit(results_.front());
      results_.pop_front();
    }
    for (const auto& [id, choice, added] : scheduler_.take_events()) {
      Completion& reply = replies_.at({id, choice});
      reply.append(added);
      if (!reply.finish_reason) continue;
      check(id, choice, reply);
      replies_.erase({id, choice});
    }
  }

  void check(RequestId id, int choice, const Completion& reply) {
    const std::vector<TokenId>& prompt = requests_[id].prompt;
    const SamplingParams& sampling = requests_[id].sampling;
    std::vector<TokenId> tokens = prompt;
    for (const TokenId token : reply.token_ids) {
      ASSERT_EQ(token, token_after(tokens));
      tokens.push_back(token);
    }
    if (reply.finish_reason == FinishReason::Cancelled) {
      EXPECT_TRUE(cancelled_.contains(id));
      return;
    }
    if (reply.finish_reason == FinishReason::Length) {
      EXPECT_EQ(tokens.size(), std::min<int>(prompt.size() + *sampling.max_tokens, context_));
    }
    ASSERT_EQ(reply.prompt_scores.size(),
              sampling.prompt_logprobs && choice == 0 ? prompt.size() - 1 : 0);
    for (std::size_t i = 0; i < reply.prompt_scores.size(); ++i) {
      EXPECT_EQ(reply.prompt_scores[i].token, token_after(std::span(prompt).first(i + 1)));
    }
  }

  std::mt19937 random_;
  SchedulerLimits limits_;
  int context_;
  int depth_;
  Scheduler scheduler_;
  HashingModel model_;
  std::deque<backend::StepResult> results_;
  std::vector<Request> requests_;
  std::set<RequestId> cancelled_;
  std::map<std::pair<RequestId, int>, Completion> replies_;
  int now_ = 0;
  RequestId oldest_ = 0;
  int oldest_since_ = 0;
};

TEST(Scheduler, AnswersEveryRequestRightAndLeaksNoBlock) {
  std::uint64_t preemptions = 0;
  std::uint64_t hits = 0;
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const EngineStats stats = Simulation(seed).run();
    preemptions += stats.preemptions;
    hits += stats.prefix_hit_tokens;
  }
  EXPECT_GT(preemptions, 100);
  EXPECT_GT(hits, 100);
}

TEST(BlockPool, EvictsTheBlockReleasedLongestAgo) {
  BlockPool pool(2);
  const std::vector<TokenId> older = {1};
  const std::vector<TokenId> newer = {2};
  for (const auto& tokens : {older, newer}) {
    const int block = pool.allocate();
    pool.publish(block, BlockPool::kEmptyPrefix, tokens);
    pool.release(block);
  }
  pool.allocate();
  EXPECT_FALSE(pool.find(BlockPool::kEmptyPrefix, older));
  EXPECT_TRUE(pool.find(BlockPool::kEmptyPrefix, newer));
}

}  // namespace
}  // namespace chaski::engine
