#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include <gtest/gtest.h>

#include "engine/decoding/head_drafter.h"
#include "engine/hashing_model.h"

namespace chaski::engine {
namespace {

/// Right about half the time.
class GuessingDrafter final : public Drafter {
 public:
  double cost() const override { return -1; }

  std::vector<std::vector<TokenId>> guess(std::span<const DraftRequest> draft_requests) override {
    std::vector<std::vector<TokenId>> drafts;
    for (const auto& [known, sampling, most, seed, cached] : draft_requests) {
      std::vector<TokenId> tokens(known.begin(), known.end());
      for (int i = 0; i < most; ++i)
        tokens.push_back(result_of({}, {}, logprobs_after(tokens, 0)).score.token);
      drafts.emplace_back(tokens.end() - most, tokens.end());
    }
    return drafts;
  }
};

/// With room for all, in blocks that are never shared while they are written, and with no drafts.
std::vector<Completion> replies_alone(const Request& request, int context) {
  const SchedulerLimits limits{1000, 10, 1, 1000, false};
  HashingModel model(limits);
  Scheduler scheduler(limits, {.max_size = context, .vocabulary = kVocabulary}, model.slots());
  scheduler.add(0, prepared(request));
  while (const Step* step = scheduler.schedule()) scheduler.commit(model.run(*step));
  std::vector<Completion> replies(request.sampling.n);
  for (const Event& event : scheduler.take_events()) replies[event.choice].append(event.added);
  return replies;
}

/// Random limits, with random requests that keep coming and are sometimes cancelled.
class Simulation {
 public:
  /// With several `connections`, requests come from two clients, and are paused now and then.
  explicit Simulation(int seed, int connections = 0, std::vector<int> windows = {ops::kNoWindow},
                      bool has_state = false)
      : connections_(connections),
        random_(seed),
        limits_{
            between(1, 24),
            between(1, 6),
            between(1, 5),
            between(6, 20),
            between(0, 3) > 0,
            between(1, 5),
            seed % 2 == 0 ? 0 : 1e9,
            layout_with(std::move(windows)),
            has_state ? between(1, 12) : 0,
            {.rewritten = 2, .at_the_end = 2, .at_a_branch = 3, .at_a_message = 4, .rolling = 4}},
        context_(limits_.cache.tokens_in(limits_.blocks, limits_.block_size, 30)),
        depth_(between(1, 2)),
        drafts_(between(0, 1) == 0),
        model_(limits_),
        scheduler_(limits_, {.max_size = context_, .vocabulary = kVocabulary}, model_.slots()) {
    // The head writes to the sequence's own blocks, and is right about half the time.
    const auto run_head = [this](const Step& step) {
      backend::StepResult result = model_.run(step);
      for (backend::OutputResult& output : result) output.score.token *= between(0, 1);
      return result;
    };
    if (has_state && limits_.cache.groups() == 1 && seed % 4 < 2)
      drafter_ = head_drafter(run_head, 1, -1);
  }

  const HashingModel& model() const { return model_; }

  EngineStats run() {
    for (now_ = 0; now_ < 400 || scheduler_.busy(); ++now_) {
      if (now_ < 400 && replies_.size() < 8) submit();
      if (between(0, 30) == 0 && !requests_.empty()) cancel();
      if (connections_ > 0) *is_paused_ = now_ < 400 && now_ % 50 < 10;
      step();
      // Newcomers never stop coming, so one that they could overtake would wait for ever.
      const RequestId oldest = replies_.empty() ? requests_.size() : replies_.begin()->first.first;
      if (std::exchange(oldest_, oldest) != oldest) oldest_since_ = now_;
      // Beams that do not fit together are computed again for each token.
      const int rounds = oldest < requests_.size() && requests_[oldest].sampling.beam_width > 1
                             ? 40 * context_
                             : 3;
      // With several connections, it shares the engine with up to eight other replies.
      if (now_ - oldest_since_ > rounds * (2 * context_ + 2) * (connections_ > 0 ? 8 : 1)) {
        ADD_FAILURE() << "request " << oldest << " starves";
        break;
      }
    }
    EXPECT_TRUE(replies_.empty());
    EXPECT_EQ(scheduler_.stats().used_blocks, 0);
    // A slot that no sequence holds is free, or keeps a snapshot that can be evicted.
    EXPECT_EQ(scheduler_.stats().used_states, 0);
    EXPECT_LE(scheduler_.stats().snapshots, limits_.states);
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
    request.sampling.logprobs = 0;
    if (between(0, 3) == 0) request.sampling.structured_output.regex = "(0[12]|[12]{2,3}){1,4}";
    if (between(0, 4) == 0 && request.sampling.max_tokens > 0)
      request.sampling.beam_width = between(3, 4);
    if (between(0, 1) == 0)
      request.adapter = std::make_shared<model::Adapter>(model::Adapter{1U + between(0, kSlots)});
    for (int choice = 0; choice < request.sampling.n; ++choice)
      replies_[{requests_.size(), choice}];
    PreparedRequest sent = prepared(request);
    if (connections_ > 0) {
      const std::uint64_t connection = between(1, connections_);
      sent.sender = {connection % 2, connection, connection % 2};
      if (connection == 1) sent.is_paused = is_paused_;
    }
    scheduler_.add(requests_.size(), std::move(sent));
    requests_.push_back(request);
  }

  void cancel() {
    const RequestId id = requests_.size() - between(1, std::min<int>(6, requests_.size()));
    cancelled_.insert(id);
    scheduler_.cancel(id);
  }

  void step() {
    while (scheduler_.steps_in_flight() < depth_) {
      // As in the engine, a head runs only between steps.
      const bool may_draft = !drafter_->uses_cache() || scheduler_.steps_in_flight() == 0;
      if (drafts_ && may_draft && scheduler_.has_room_for_drafts())
        scheduler_.make_drafts(*drafter_);
      const Step* step = scheduler_.schedule();
      if (step == nullptr) break;
      EXPECT_LE(step->rows(), limits_.step_rows);
      EXPECT_LE(scheduler_.stats().running, 4 * (limits_.running + connections_));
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
    const Request& request = requests_[id];
    const SamplingParams& sampling = request.sampling;
    const auto assert_scores = [&](std::span<const TokenScore> scores,
                                   std::vector<TokenId> tokens) {
      for (const TokenScore& score : scores) {
        ASSERT_FLOAT_EQ(
            score.logprob,
            logprobs_after(tokens, request.adapter ? request.adapter->identity : 0)[score.token]);
        tokens.push_back(score.token);
      }
    };
    assert_scores(reply.scores, request.prompt);
    assert_scores(reply.prompt_scores, {request.prompt[0]});
    if (reply.finish_reason == FinishReason::Cancelled) {
      EXPECT_TRUE(cancelled_.contains(id));
      return;
    }
    const Completion alone = replies_alone(request, context_)[choice];
    EXPECT_EQ(reply.token_ids, alone.token_ids);
    EXPECT_EQ(reply.finish_reason, alone.finish_reason);
    EXPECT_EQ(reply.prompt_scores.size(),
              sampling.prompt_logprobs && choice == 0 ? request.prompt.size() - 1 : 0);
    if (reply.finish_reason == FinishReason::Length && sampling.beam_width == 1) {
      EXPECT_EQ(reply.token_ids.size(),
                std::min<int>(*sampling.max_tokens, context_ - request.prompt.size()));
    }
  }

  int connections_;
  std::shared_ptr<std::atomic<bool>> is_paused_ = std::make_shared<std::atomic<bool>>();
  std::mt19937 random_;
  SchedulerLimits limits_;
  int context_;
  int depth_;
  bool drafts_;
  std::unique_ptr<Drafter> drafter_ = std::make_unique<GuessingDrafter>();
  HashingModel model_;
  Scheduler scheduler_;
  std::deque<backend::StepResult> results_;
  std::vector<Request> requests_;
  std::set<RequestId> cancelled_;
  std::map<std::pair<RequestId, int>, Completion> replies_;
  int now_ = 0;
  RequestId oldest_ = 0;
  int oldest_since_ = 0;
};

using Windows = std::vector<int>;

/// Each of the scheduler's features is met many times.
void expect_right_answers(const std::vector<Windows>& models, bool has_state = false) {
  std::uint64_t preemptions = 0;
  std::uint64_t hits = 0;
  std::uint64_t copies = 0, right = 0, wrong = 0, snapshots = 0, replayed = 0;
  for (int seed = 0; seed < 120 && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation(seed, 0, models[seed % models.size()], has_state);
    const EngineStats stats = simulation.run();
    preemptions += stats.preemptions;
    hits += stats.prefix_hit_tokens;
    copies += simulation.model().copies;
    snapshots += simulation.model().snapshots;
    replayed += simulation.model().replayed;
    right += stats.accepted_draft_tokens;
    wrong += stats.draft_tokens - stats.accepted_draft_tokens;
  }
  for (const std::uint64_t count : {preemptions, hits, copies, right, wrong}) EXPECT_GT(count, 100);
  EXPECT_EQ(snapshots > 100 && replayed > 100, has_state);
}

TEST(Scheduler, AnswersEveryRequestRightAndLeaksNoBlock) {
  expect_right_answers({{ops::kNoWindow}});
}

TEST(Scheduler, WindowsKeepEveryBlockThatTheyCanSee) {
  expect_right_answers({{2}, {7}, {ops::kNoWindow, 3, 3}, {5, ops::kNoWindow}, {9, 2}});
}

TEST(Scheduler, StatesFollowTheirSequencesAndLeakNoSnapshot) {
  expect_right_answers(
      {{ops::kNoWindow}, {ops::kNoWindow}, {ops::kNoWindow, 3}, {ops::kNoWindow}, {6}}, true);
}

TEST(Scheduler, SharingBetweenSendersKeepsStatesRight) {
  for (int seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    EXPECT_GT(Simulation(seed, 4, {ops::kNoWindow}, true).run().steps, 0);
  }
}

TEST(Scheduler, SharingBetweenSendersChangesNoReply) {
  for (int seed = 0; seed < 80 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    EXPECT_GT(
        Simulation(seed, 4, seed % 3 == 0 ? Windows{4, ops::kNoWindow} : Windows{ops::kNoWindow})
            .run()
            .steps,
        0);
  }
}

TEST(Drafts, GrowWithHitsAndShrinkWithMissesAndLoad) {
  DraftRecord record;
  const int at_first = record.length_for(8, 1, 0);
  for (int i = 0; i < 3; ++i) record.count(4, 4);
  EXPECT_GT(record.length_for(8, 1, 0), at_first);
  EXPECT_LT(record.length_for(8, 5, 0), record.length_for(8, 1, 0));
  for (int i = 0; i < 30; ++i) record.count(1, 0);
  EXPECT_EQ(record.length_for(8, 2, 0), 0);
}

}  // namespace
}  // namespace chaski::engine
