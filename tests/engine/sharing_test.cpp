#include <chrono>
#include <thread>

#include <gmock/gmock.h>

#include "engine/hashing_model.h"

namespace chaski::engine {
namespace {

constexpr int kContext = 2000;
constexpr int kLong = 1000;

class Sharing : public ::testing::Test {
 protected:
  void start(const SchedulerLimits& limits) {
    model_.emplace(limits);
    scheduler_.emplace(limits, SequenceRules{.max_size = kContext, .vocabulary = kVocabulary},
                       model_->slots());
  }

  RequestId add(Sender sender, Request request,
                std::shared_ptr<std::atomic<bool>> is_paused = nullptr) {
    if (request.prompt.empty()) request.prompt = {1, 2};
    PreparedRequest sent = prepared(request);
    sent.sender = sender;
    sent.is_paused = std::move(is_paused);
    scheduler_->add(next_, std::move(sent));
    return next_++;
  }

  static Request reply_of(int tokens, int n = 1, int priority = 0) {
    return {.sampling = {.n = n, .max_tokens = tokens}, .priority = priority};
  }

  void run(int steps) {
    for (int count = 0; count < steps; ++count) {
      if (const Step* step = scheduler_->schedule()) scheduler_->commit(model_->run(*step));
      for (const auto& [id, choice, added] : scheduler_->take_events()) {
        tokens_[id] += static_cast<int>(added.token_ids.size());
        cached_[id] += added.cached_tokens;
        if (added.finish_reason) finished_.push_back(id);
      }
    }
  }

  std::optional<HashingModel> model_;
  std::optional<Scheduler> scheduler_;
  RequestId next_ = 0;
  std::map<RequestId, int> tokens_, cached_;
  std::vector<RequestId> finished_;
};

using ::testing::Contains;
using ::testing::ElementsAre;

TEST_F(Sharing, ARequestWithEverySlotOrRowOrBlockGivesOneUp) {
  for (const SchedulerLimits& limits :
       {SchedulerLimits{64, 8, 4, 4000, true}, {8, 64, 4, 4000, true}, {64, 64, 250, 8, true}}) {
    start(limits);
    add({1, 1}, reply_of(kLong, 32));
    run(40);
    const RequestId newcomer = add({1, 2}, reply_of(3));
    run(8);
    EXPECT_THAT(finished_, Contains(newcomer)) << limits.step_rows << " " << limits.blocks;
  }
}

TEST_F(Sharing, TwoLargeRequestsGetHalfOfTheSlotsEach) {
  start({64, 8, 4, 4000, true});
  const RequestId first = add({1, 1}, reply_of(kLong, 32));
  run(5);
  const RequestId second = add({1, 2}, reply_of(kLong, 32));
  run(20);
  tokens_.clear();
  run(10);
  EXPECT_EQ(tokens_[first], 40);
  EXPECT_EQ(tokens_[second], 40);
}

TEST_F(Sharing, AClientGainsNothingByOpeningManyConnections) {
  start({64, 4, 4, 4000, true});
  for (std::uint64_t connection = 1; connection < 20; ++connection)
    add({1, connection}, reply_of(kLong));
  run(5);
  const RequestId other = add({2, 99}, reply_of(3));
  run(6);
  EXPECT_THAT(finished_, ElementsAre(other));
}

TEST_F(Sharing, ASlotChangesHandsOnlyOnceItsTimeSliceIsOver) {
  for (const double seconds : {1e9, 0.0}) {
    start({64, 1, 4, 4000, true, 0, seconds});
    add({1, 1}, {.prompt = {1}, .sampling = {.max_tokens = kLong}});
    run(5);
    const RequestId newcomer = add({1, 2}, {.prompt = {2}, .sampling = {.max_tokens = 1}});
    run(3);
    EXPECT_EQ(tokens_[newcomer], seconds == 0 ? 1 : 0);
  }
}

TEST_F(Sharing, AResumedSequenceWritesATokenBeforeItsSliceEnds) {
  start({8, 1, 4, 4000, false, 0, 0});
  for (const std::uint64_t connection : {1, 2})
    add({1, connection}, {.prompt = std::vector<TokenId>(12, 1), .sampling = {.max_tokens = 30}});
  for (int step = 0; step < 500 && finished_.size() < 2; ++step) {
    run(1);
    // A slow model: a slice would be over after any chunk of a prompt.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  EXPECT_EQ(finished_.size(), 2);
}

TEST_F(Sharing, AShortPromptPassesALongOne) {
  start({16, 8, 4, 4000, true});
  add({1, 1}, {.prompt = std::vector<TokenId>(kLong, 1), .sampling = {.max_tokens = 1}});
  run(2);
  const RequestId shorter =
      add({1, 2}, {.prompt = std::vector<TokenId>(10, 2), .sampling = {.max_tokens = 3}});
  run(6);
  EXPECT_THAT(finished_, ElementsAre(shorter));
}

TEST_F(Sharing, ARequestIsOvertakenOnlySoOften) {
  start({64, 1, 4, 4000, true});
  add({}, reply_of(2, 1, -1));
  const RequestId patient = add({}, reply_of(2));
  for (int step = 0; step < 30; ++step) {
    add({}, reply_of(2, 1, -1));
    run(1);
  }
  EXPECT_THAT(finished_, Contains(patient));
  EXPECT_NE(finished_.at(1), patient);
}

TEST_F(Sharing, RequestsThatComeTogetherKeepTheOrderOfTheirPriorities) {
  start({64, 1, 4, 4000, true});
  for (int priority = 20; priority > 0; --priority) add({}, reply_of(1, 1, priority));
  run(20);
  EXPECT_EQ(finished_.size(), 20);
  EXPECT_TRUE(std::ranges::is_sorted(finished_, std::greater()));
}

TEST_F(Sharing, APausedRequestStopsAndGivesUpItsSlot) {
  start({64, 1, 4, 4000, true});
  const auto is_paused = std::make_shared<std::atomic<bool>>();
  const RequestId slow = add({1, 1}, reply_of(10), is_paused);
  run(4);
  *is_paused = true;
  const RequestId other = add({1, 2}, reply_of(3));
  run(20);
  EXPECT_EQ(tokens_[slow], 4);
  *is_paused = false;
  run(6);
  EXPECT_THAT(finished_, ElementsAre(other, slow));
}

TEST_F(Sharing, APrefixIsCachedForItsOwnScopeAlone) {
  start({64, 4, 4, 4000, true});
  for (const std::uint64_t scope : {7, 8, 7}) {
    add({1, 1, scope}, {.prompt = std::vector<TokenId>(9, 1), .sampling = {.max_tokens = 1}});
    run(1);
  }
  EXPECT_THAT(cached_, ElementsAre(std::pair(0, 0), std::pair(1, 0), std::pair(2, 8)));
}

TEST(Shares, CostlyRulesSitOutUntilTheModelHasHadAsMuchTime) {
  Shares shares;
  const std::shared_ptr<Share> cheap = shares.of({1, 1}), costly = shares.of({1, 2});
  shares.begin_step();
  cheap->add_running(1);
  shares.count_mask_time(*costly, 1e6);
  shares.count_mask_time(*cheap, 0);
  shares.begin_step();
  EXPECT_TRUE(shares.is_throttled(*costly));
  EXPECT_FALSE(shares.is_throttled(*cheap));
  EXPECT_LT(Shares::order_of(*cheap), Shares::order_of(*costly));
  // The cheap one no longer runs, so nobody is held up.
  shares.begin_step();
  EXPECT_FALSE(shares.is_throttled(*costly));
}

}  // namespace
}  // namespace chaski::engine
